//! Takes a request's jobs out of their cluster and back into the fleet queue, in one commit.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use berth_engine::{Cluster, Command, Job, Pod, PodRecord, Reason, Schedule};
use berth_runtime::{CallContext, Caller, ClusterCall, OwnedCluster, Replicas};
use berth_store::{Claim, Enqueue, FleetClaim, Head, Queued, Standing, Terms, Token};
use berth_wire as wire;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::fleet::Fleet;
use crate::offer::is_live;
use crate::payload::json_payload;
use crate::rows::Rows;
use crate::survey::{Progress, survey};

const POLL: Duration = Duration::from_secs(1);

/// Recalls what cannot start in a cluster that is cordoned or stale. Never completes.
pub async fn run_recall(fleet: &Fleet, replicas: &Replicas) {
    let mut seen = HashMap::new();
    loop {
        tokio::time::sleep(POLL).await;
        if replicas.is_first()
            && let Err(error) = recall_from_closed(fleet, &mut seen).await
        {
            tracing::debug!(%error, "could not look for jobs to recall");
        }
    }
}

/// `seen` has each closed cluster as it was when all its requests were last looked at.
async fn recall_from_closed(fleet: &Fleet, seen: &mut HashMap<String, (Head, bool)>) -> Result<()> {
    if !fleet.database.store.has_sent_requests().await? {
        return Ok(());
    }
    let before = std::mem::take(seen);
    for row in fleet.rows.clusters().await?.iter().filter(|row| row.cordoned || row.stale) {
        let state = (row.head, row.stale);
        if before.get(&row.name) == Some(&state) || recall_from(fleet, &row.name, row.stale).await.is_ok() {
            seen.insert(row.name.clone(), state);
        }
    }
    Ok(())
}

async fn recall_from(fleet: &Fleet, cluster: &str, is_stale: bool) -> Result<()> {
    let requests = fleet.database.store.requests_in(cluster).await?;
    let progress = survey(fleet, cluster, requests.iter().map(|request| request.jobs.clone()).collect()).await?;
    for (request, progress) in requests.iter().zip(progress) {
        if may_recall(progress, &request.terms, is_stale) {
            recall(fleet, cluster, request.token).await?;
        }
    }
    Ok(())
}

fn may_recall(progress: Progress, terms: &Terms, is_stale: bool) -> bool {
    matches!(progress, Progress::Waits | Progress::Nominated)
        || (progress == Progress::Started && is_stale && terms.move_if_stale)
}

/// Returns whether the request is back in the fleet queue. It stays if its jobs have started, or it has been replaced.
pub(crate) async fn recall(fleet: &Fleet, cluster: &str, token: Token) -> Result<bool> {
    let call = RecallCall { rows: fleet.rows.clone(), request: Recall(token) };
    match fleet.router.call(cluster, &Caller::system(), call).await {
        Err(Error::Runtime(error)) if error.is_lost_claim() => Ok(false),
        recalled => Ok(recalled?.0),
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Recall(Token);

#[derive(Serialize, Deserialize)]
pub(crate) struct Recalled(bool);

json_payload!(Recall, Recalled);

pub(crate) struct RecallCall {
    pub(crate) rows: Arc<Rows>,
    pub(crate) request: Recall,
}

impl ClusterCall for RecallCall {
    type Request = Recall;
    type Reply = Recalled;
    type Error = Error;
    const NAME: &str = "Recall";

    fn request(&self) -> &Recall {
        &self.request
    }

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Recalled> {
        let Recall(token) = self.request;
        let stored = owned.database.query(owned.database.store.queued_schedule(token)).await?;
        let Some((request, schedule)) = stored else { return Ok(Recalled(false)) };
        let jobs = request.jobs.iter().map(|job| wire::parse_job("job", job)).collect::<Result<Vec<_>, _>>()?;
        let _alone = self.rows.lock(request.jobs.first().cloned().unwrap_or_default()).await;
        let (tokens, _) = self.rows.jobs(&jobs).await?;
        // A job that has ended may have lost its row already.
        if tokens.iter().any(|(_, current)| current.is_some_and(|current| current != token)) {
            return Ok(Recalled(false));
        }
        let take_back = move |cx: &mut CallContext| {
            if !may_recall(Progress::of_all(cx.cluster(), &jobs), &request.terms, cx.is_stale()) {
                return Ok(Recalled(false));
            }
            let is_left = |job: &Job| Progress::of(cx.cluster(), job) >= Progress::Waits;
            let (jobs, tokens): (Vec<_>, _) = jobs.into_iter().zip(tokens).filter(|(job, _)| is_left(job)).unzip();
            let enqueue = Some(Box::new(as_it_stands(cx.name(), cx.cluster(), &jobs, request, schedule)));
            cx.execute(Command::Recall(jobs))?;
            cx.claim(Claim::Fleet(FleetClaim { jobs: tokens, enqueue, limits: Vec::new() }));
            Ok(Recalled(true))
        };
        owned.run(take_back).await
    }

    /// The claim lets only one attempt succeed.
    fn is_repeatable(&self) -> bool {
        true
    }
}

/// The request for these jobs, with the members that have joined them and the priority that they have been given.
fn as_it_stands(name: &str, cluster: &Cluster, jobs: &[Job], request: Queued, mut schedule: Schedule) -> Enqueue {
    let records: Vec<&PodRecord> = jobs.iter().flat_map(|job| cluster.pods_of(job)).filter(|it| is_live(it)).collect();
    let (pods, left) = (&mut schedule.input.pods, HashSet::<&Job>::from_iter(jobs));
    pods.retain(|pod| left.contains(&Job::of(pod)));
    let offered: HashSet<_> = pods.iter().map(|pod| pod.key.clone()).collect();
    let joined = records.iter().map(|record| &record.pod).filter(|pod| !offered.contains(&pod.key));
    pods.extend(joined.map(|pod| Pod { key: pod.key.clone(), spec: pod.spec.clone(), ..Pod::default() }));

    let priority = records.iter().map(|record| record.priority).max().unwrap_or(request.priority);
    if priority != request.priority {
        set_priority(&mut schedule, priority);
    }
    let (pods, message) = (schedule.input.pods.len() as u32, format!("It was recalled from the cluster {name}."));
    let terms = Terms { pods, reason: Reason::Recalled, message, ..request.terms };
    Enqueue { standing: Standing::Waiting, priority, since: request.since, terms, schedule }
}

/// Pods that shared a spec still do.
pub(crate) fn set_priority(schedule: &mut Schedule, priority: i32) {
    berth_wire::change_specs(&mut schedule.input.pods, |spec| spec.priority = Some(priority));
}
