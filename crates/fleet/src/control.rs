//! Reports on a job, or cancels, suspends, resumes or reprioritises it, wherever it is.

use std::sync::Arc;

use berth_engine::{Command, Progress as Report, Reason, Target, Verb};
use berth_proto::v1;
use berth_runtime::requests::{Begun, Digests};
use berth_runtime::{CallContext, Caller, ClusterCall, OwnedCluster};
use berth_store::{Claim, Enqueue, FleetClaim, Queued, Standing, Token};
use berth_wire as wire;
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::choice::{self, Choice, check_queues, covers};
use crate::error::{Error, Result};
use crate::fleet::Fleet;
use crate::payload::json_payload;
use crate::recall::{recall, set_priority};
use crate::rows::Rows;
use crate::survey::{Progress, Survey, Surveyed, survey};

/// How often a call starts again because its job has moved.
const ROUNDS: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub enum Action {
    Report(#[serde(with = "berth_store::format")] Report),
    Control(#[serde(with = "berth_store::format")] Target, #[serde(with = "berth_store::format")] Verb),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct JobCall {
    /// Empty for wherever the job is.
    pub cluster: String,
    pub request_id: String,
    pub digest: [u8; 32],
    pub action: Action,
}

/// It is stored under its request id.
#[derive(Serialize, Deserialize, prost::Message)]
pub struct JobReply {
    #[prost(string, tag = 1)]
    pub cluster: String,
    #[prost(message, repeated, tag = 2)]
    pub decisions: Vec<v1::Decision>,
    #[prost(bool, tag = 3)]
    pub in_fleet_queue: bool,
}

impl JobCall {
    fn target(&self) -> Target {
        match &self.action {
            Action::Report(report) => Target::Job(report.job.clone()),
            Action::Control(target, _) => target.clone(),
        }
    }

    /// The fleet queue lists and orders a held request by its own row, so a verb that changes the row is applied there.
    fn recalls_held(&self) -> bool {
        matches!(self.action, Action::Control(_, Verb::Suspend | Verb::Reprioritise(_)))
    }

    fn digests(&self) -> Option<Digests> {
        (!self.request_id.is_empty()).then_some(Digests { without_file_names: self.digest, whole: self.digest })
    }
}

pub async fn act_on_job(fleet: &Fleet, caller: &Caller, call: JobCall) -> Result<JobReply> {
    wire::check_text("request_id", &call.request_id)?;
    let name = call.target().to_string();
    // Release 0.1 could cancel in the fleet queue, so that goes on during an upgrade.
    let is_cancel = matches!(call.action, Action::Control(_, Verb::Cancel));
    if fleet.router.stands_by() && is_cancel && cancel(fleet, caller, &name).await? {
        return Ok(JobReply { in_fleet_queue: true, ..JobReply::default() });
    }
    fleet.router.require_upgrade("a call of JobService")?;

    for _ in 0..ROUNDS {
        if let Some(digests) = call.digests()
            && let Some(first) = fleet.requests.lookup::<JobReply>(&call.request_id, digests).await?
        {
            let hidden = || Error::RequestIdHidden { caller: caller.name().into() };
            return Some(first).filter(|first| caller.may(&first.cluster)).ok_or_else(hidden);
        }
        let requests = queued_requests(fleet, caller, &call).await?;
        if recall_held(fleet, caller, &call, &requests).await? {
            continue;
        }
        let waiting = requests.into_iter().find(|request| request.cluster.is_none());
        let (cluster, queued) = locate(fleet, caller, &call, waiting).await?;
        let request = Control { call: call.clone(), queued };
        match fleet.router.call(&cluster, caller, ControlCall { rows: fleet.rows.clone(), request }).await {
            Ok(Controlled(Some(reply))) => return Ok(reply),
            Ok(Controlled(None)) if call.cluster.is_empty() || queued.is_some() => {}
            Ok(Controlled(None)) => return Err(not_found(&name, &cluster)),
            Err(Error::Runtime(error)) if error.is_lost_claim() => {}
            Err(error) => return Err(error),
        }
    }
    Err(Error::Contended(name))
}

fn not_found(job: &str, cluster: &str) -> Error {
    Error::JobNotFound(format!("the cluster {cluster} does not have {job}"))
}

/// The requests in the fleet queue that the call is about, and that the caller may see.
async fn queued_requests(fleet: &Fleet, caller: &Caller, call: &JobCall) -> Result<Vec<Queued>> {
    let store = &fleet.database.store;
    let mut requests = match call.target() {
        Target::Array(array) => store.queued_array(&array.to_string()).await?,
        job => match fleet.database.query(store.job_rows(&[&job.to_string()])).await?.pop() {
            Some(row) if row.cluster.is_none() || call.recalls_held() => store.queued(&[row.token]).await?,
            _ => Vec::new(),
        },
    };
    requests.retain(|request| covers(caller, &request.terms));
    Ok(requests)
}

/// Returns whether any is back in the fleet queue, under a new token.
async fn recall_held(fleet: &Fleet, caller: &Caller, call: &JobCall, requests: &[Queued]) -> Result<bool> {
    let (Action::Control(target, verb), true) = (&call.action, call.recalls_held()) else { return Ok(false) };
    // One job of a held array is changed alone, in its cluster.
    let is_whole = |request: &Queued| matches!(target, Target::Array(_)) || request.jobs.len() == 1;
    let is_meant = |cluster: &&str| caller.may(cluster) && ["", cluster].contains(&call.cluster.as_str());
    let mut is_any_back = false;
    for request in requests.iter().filter(|it| is_whole(it) && *verb != Verb::Reprioritise(it.priority)) {
        if let Some(cluster) = request.cluster.as_deref().filter(is_meant) {
            check_queues(caller, request)?;
            is_any_back |= recall(fleet, cluster, request.token).await?;
        }
    }
    Ok(is_any_back)
}

/// The cluster that has the job. For a job in the fleet queue, one that records the call, and the job's request.
async fn locate(
    fleet: &Fleet,
    caller: &Caller,
    call: &JobCall,
    waiting: Option<Queued>,
) -> Result<(String, Option<Token>)> {
    let name = call.target().to_string();
    if !call.cluster.is_empty() {
        let cluster = wire::cluster_name(&call.cluster)?;
        caller.check(cluster)?;
        if waiting.is_none() || survey(fleet, cluster, vec![vec![name.clone()]]).await?[0] > Progress::Inactive {
            return Ok((cluster.into(), None));
        }
    }
    if let Some(request) = waiting {
        check_queues(caller, &request)?;
        return Ok((recorder(fleet, caller, &request).await?, Some(request.token)));
    }

    let mut clusters = fleet.cluster_names().await?;
    clusters.retain(|cluster| caller.may(cluster));
    let mut found = Vec::new();
    for (cluster, answer) in fleet.ask_each(clusters, caller, Survey(vec![vec![name.clone()]])).await {
        let Surveyed(progress) = answer?;
        found.extend(
            progress
                .into_iter()
                .filter(|it| *it > Progress::Unknown)
                .map(|it| (it > Progress::Inactive, cluster.clone())),
        );
    }
    // An earlier copy may still be stopping in another cluster.
    let is_any_active = found.iter().any(|(is_active, _)| *is_active);
    found.retain(|(is_active, _)| *is_active == is_any_active);
    match &found[..] {
        [] => Err(Error::JobNotFound(format!("{name} is in no cluster, and does not wait in the fleet queue"))),
        [(_, cluster)] => Ok((cluster.clone(), None)),
        [(_, one), (_, other), ..] => {
            Err(Error::JobIsAmbiguous(format!("both {one} and {other} have {name}; name the cluster")))
        }
    }
}

/// The fleet queue has no history of its own.
async fn recorder(fleet: &Fleet, caller: &Caller, request: &Queued) -> Result<String> {
    let rows = fleet.rows.clusters().await?;
    let chosen = Choice::parse(&choice::of_terms(&request.terms), caller)?.candidates(&rows, caller);
    let chosen = chosen.into_iter().filter(|candidate| candidate.exists()).map(|candidate| candidate.name);
    let others = rows.iter().map(|row| row.name.clone()).filter(|name| caller.may(name));
    chosen.chain(others).next().ok_or(Error::NoClusterMatches)
}

/// Takes the request that has this job out of the fleet queue, and records nothing. Returns whether the caller could
/// see one.
pub async fn cancel(fleet: &Fleet, caller: &Caller, job: &str) -> Result<bool> {
    let store = &fleet.database.store;
    // Starts again when the request is replaced between the read and the write.
    for _ in 0..ROUNDS {
        let Some(row) = store.job_rows(&[job]).await?.pop() else { return Ok(false) };
        match store.queued(&[row.token]).await?.pop() {
            None if row.cluster.is_some() => return Ok(false),
            None => {}
            Some(request) if !covers(caller, &request.terms) => return Ok(false),
            Some(request) => {
                check_queues(caller, &request)?;
                match &request.cluster {
                    None if store.dequeue(&request).await? => return Ok(true),
                    Some(cluster) if !recall(fleet, cluster, request.token).await? => {
                        store.mark_sent(request.token).await?
                    }
                    _ => {}
                }
            }
        }
    }
    Err(Error::Contended(job.into()))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Control {
    call: JobCall,
    /// The job's request, if that waits in the fleet queue.
    queued: Option<Token>,
}

/// `None` if the job is not where it was looked for.
#[derive(Serialize, Deserialize)]
pub(crate) struct Controlled(Option<JobReply>);

json_payload!(Control, Controlled);

pub(crate) struct ControlCall {
    pub(crate) rows: Arc<Rows>,
    pub(crate) request: Control,
}

impl ClusterCall for ControlCall {
    type Request = Control;
    type Reply = Controlled;
    type Error = Error;
    const NAME: &str = "Control";

    fn request(&self) -> &Control {
        &self.request
    }

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Controlled> {
        let Control { call, queued } = &self.request;
        let ticket = match call.digests() {
            Some(digests) => match owned.requests.begin(&call.request_id, digests).await? {
                Begun::Answered(first) => return Ok(Controlled(Some(first))),
                Begun::New(ticket) => Some(ticket),
            },
            None => None,
        };
        let (mut stored, mut _alone) = (None, None);
        if let Some(token) = *queued {
            let Some((request, schedule)) = owned.database.store.queued_schedule(token).await? else {
                return Ok(Controlled(None));
            };
            _alone = Some(self.rows.lock(request.jobs.first().cloned().unwrap_or_default()).await);
            if owned.database.store.queued(&[token]).await?.is_empty() {
                return Ok(Controlled(None));
            }
            stored = Some((request, schedule));
        }
        let act = move |cx: &mut CallContext| {
            let (call, in_fleet_queue) = (&self.request.call, stored.is_some());
            let command = match (&call.action, stored) {
                (Action::Control(_, verb), Some((request, schedule))) => change_request(cx, *verb, request, schedule)?,
                (Action::Report(report), Some(_)) => {
                    let problem = "waits in the fleet queue, so it cannot have run".into();
                    return Err(berth_engine::Error::WrongState { object: report.job.reference(), problem }.into());
                }
                _ if Progress::of_all(cx.cluster(), &cx.cluster().jobs_of(&call.target())) == Progress::Unknown => {
                    return Ok(Controlled(None));
                }
                (Action::Report(report), None) => Command::Report(report.clone()),
                (Action::Control(target, verb), None) => Command::Control { target: target.clone(), verb: *verb },
            };
            let (cluster, now, footprint) = (cx.name(), cx.now(), cx.footprint().clone());
            let recorded = &cx.execute(command)?.decisions;
            // One name can stand for any number of pods, and stopping them is never refused.
            footprint.force(berth_memory::Part::Reply, 2 * berth_manifest::OBJECT_BYTES * recorded.len());
            let decisions = recorded.iter().map(|decision| wire::decision(cluster, decision, Some(now))).collect();
            let reply = JobReply { cluster: cluster.into(), decisions, in_fleet_queue };
            ticket.into_iter().for_each(|ticket| cx.remember(ticket, reply.encode_to_vec().into()));
            Ok(Controlled(Some(reply)))
        };
        owned.run(act).await
    }

    fn is_repeatable(&self) -> bool {
        !self.request.call.request_id.is_empty()
    }
}

/// Claims a waiting request as the verb leaves it, and gives the command that records that.
fn change_request(
    cx: &mut CallContext,
    verb: Verb,
    request: Queued,
    mut schedule: berth_engine::Schedule,
) -> Result<Command> {
    let Queued { token, jobs: names, mut priority, since, mut terms, mut standing, .. } = request;
    let mut jobs = names.iter().map(|job| wire::parse_job("job", job)).collect::<Result<Vec<_>, _>>()?;
    let before = (standing, priority);
    match verb {
        Verb::Cancel => {}
        Verb::Suspend => {
            (standing, terms.reason, terms.message) = (Standing::Suspended, Reason::Suspended, Verb::SUSPENDED.into())
        }
        Verb::Resume => (standing, terms.reason, terms.message) = (Standing::Waiting, Reason::None, String::new()),
        Verb::Reprioritise(new) => {
            priority = new;
            set_priority(&mut schedule, new);
        }
    }
    if verb != Verb::Cancel && (standing, priority) == before {
        jobs.clear();
    } else {
        // Without a request, the rows say that the jobs came here. That is how it looks once jobs have ended.
        let enqueue = (verb != Verb::Cancel).then(|| Box::new(Enqueue { standing, priority, since, terms, schedule }));
        let jobs = names.into_iter().map(|job| (job, Some(token))).collect();
        cx.claim(Claim::Fleet(FleetClaim { jobs, enqueue, limits: Vec::new() }));
    }
    Ok(Command::RecordFleetVerb { jobs, verb })
}
