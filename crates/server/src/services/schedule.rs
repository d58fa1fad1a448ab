//! `SchedulerService`.

use std::sync::Arc;

use berth_engine::{Cluster, Command, Context, Effects, Job, Key, Schedule, Time};
use berth_proto::v1;
use berth_proto::v1::scheduler_service_server::SchedulerService;
use futures::stream::BoxStream;
use tonic::{Code, Request, Response, Status};

use super::write::parse_each;
use super::{Planned, Read, Reply, Services, Write, pod_group, watch};
use crate::access::Caller;
use crate::app::{App, blocking};
use crate::convert;
use crate::worker::{Turn, wall_clock};
use crate::{fleet, profiles, status};

#[tonic::async_trait]
impl SchedulerService for Services {
    async fn schedule(&self, request: Request<v1::ScheduleRequest>) -> Reply<v1::ScheduleResponse> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        if request.clusters.is_some() {
            return Box::pin(fleet::schedule(&self.0, &caller, request)).await.map(Response::new);
        }
        let is_dry_run = request.dry_run;
        let (cluster, call) = Planned::new(request)?;
        let call = Arc::new(call);
        match self.0.call_shared(&cluster, &caller, call.clone()).await {
            Err(error) if is_dry_run && error.code() == Code::NotFound => {
                try_in_new_cluster(&self.0, cluster, call).await
            }
            result => result,
        }
        .map(Response::new)
    }

    async fn reconcile(&self, request: Request<v1::ReconcileRequest>) -> Reply<v1::ReconcileResponse> {
        self.write(request).await
    }

    async fn release(&self, request: Request<v1::ReleaseRequest>) -> Reply<v1::ReleaseResponse> {
        self.write(request).await
    }

    async fn estimate(&self, request: Request<v1::EstimateRequest>) -> Reply<v1::EstimateResponse> {
        fleet::estimate(&self.0, &Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn diagnose(&self, request: Request<v1::DiagnoseRequest>) -> Reply<v1::DiagnoseResponse> {
        self.route(request, |request| &request.cluster).await
    }

    type WatchPlacementsStream = BoxStream<'static, Result<v1::WatchPlacementsResponse, Status>>;

    async fn watch_placements(
        &self,
        request: Request<v1::WatchPlacementsRequest>,
    ) -> Reply<Self::WatchPlacementsStream> {
        watch::watch(&self.0, &Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }
}

impl Write for v1::ScheduleRequest {
    type Reply = v1::ScheduleResponse;
    type Plan = (Schedule, Vec<String>);
    const NAME: &str = "Schedule";

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        if self.dry_run { "" } else { &self.request_id }
    }

    fn creates_cluster(&self) -> bool {
        !self.dry_run
    }

    fn expands(&self) -> bool {
        expands(&self.manifests, &self.gangs)
    }

    fn plan(&self) -> Result<Self::Plan, Status> {
        Ok(convert::read_schedule(self)?)
    }

    fn apply(&self, (schedule, warnings): Self::Plan, turn: &mut Turn) -> Result<Self::Reply, Status> {
        if let Err(refusal) = turn.accepts_work() {
            // Asking again for a placement that stands is not new work.
            let stands = |pod: &berth_engine::Pod| {
                let stored = turn.cluster().pod(&pod.key).filter(|stored| stored.state.placement().is_some());
                stored.is_some_and(|stored| pod.uid.is_empty() || [pod.uid.as_str(), ""].contains(&&*stored.pod.uid))
            };
            if !schedule.input.pods.iter().filter(|pod| pod.is_pending()).all(stands) {
                return Err(refusal);
            }
        }
        let (cluster, now, command) = (turn.name(), turn.now(), Command::Schedule(schedule));
        let decisions = match self.dry_run {
            true => turn.ask(|model, context| dry_run(cluster, model, &command, context))?,
            false => answers(cluster, turn.execute(command)?, now),
        };
        Ok(v1::ScheduleResponse { decisions, warnings, cluster: cluster.into(), ..Default::default() })
    }
}

/// Whether a short request may stand for many pods, or for much text by way of YAML aliases.
pub(super) fn expands(manifests: &[v1::Manifest], gangs: &[v1::Gang]) -> bool {
    let multiplies = |text: &[u8]| {
        let mentions = |word: &[u8]| text.windows(word.len()).any(|window| window == word);
        text.contains(&b'*') || text.contains(&0) || mentions(b"template")
    };
    manifests.iter().any(|manifest| multiplies(&manifest.content))
        || gangs.iter().flat_map(|gang| &gang.pod_sets).any(|set| set.count > 64 || !set.template.is_empty())
}

/// A Schedule command's answers, as its caller gets them.
pub(crate) fn answers(cluster: &str, effects: &Effects, now: Time) -> Vec<v1::Decision> {
    let answer = |(answer, decision): (&berth_engine::Answer, _)| {
        convert::decision(cluster, decision, matches!(answer, berth_engine::Answer::Recorded(_)).then_some(now))
    };
    effects.answers.iter().zip(effects.answered()).map(answer).collect()
}

pub(crate) fn dry_run(
    name: &str,
    cluster: &mut Cluster,
    command: &Command,
    context: &Context,
) -> Result<Vec<v1::Decision>, Status> {
    let mut effects = cluster.preview(command, context).map_err(status::from_engine)?;
    effects.decisions.iter_mut().for_each(|decision| decision.id = None);
    Ok(answers(name, &effects, context.now))
}

/// A dry run stores nothing, not even the cluster that a real one would create.
async fn try_in_new_cluster(
    app: &App,
    cluster: String,
    call: Arc<Planned<v1::ScheduleRequest>>,
) -> Result<v1::ScheduleResponse, Status> {
    let (schedule, warnings) = call.take_plan().await?;
    let global = app.store.profiles(None, None, 1).await.map_err(status::from_store)?;
    let config = profiles::config(&app.store, global.first().map_or(0, |profile| profile.version)).await?;
    blocking(move || {
        let context = Context::new(&config, wall_clock(), 1);
        let decisions = dry_run(&cluster, &mut Cluster::default(), &Command::Schedule(schedule), &context)?;
        Ok(v1::ScheduleResponse { decisions, warnings, cluster, ..Default::default() })
    })
    .await?
}

impl Write for v1::ReconcileRequest {
    type Reply = v1::ReconcileResponse;
    type Plan = (Option<Key>, Command, Vec<String>);
    const NAME: &str = "Reconcile";

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        &self.request_id
    }

    fn creates_cluster(&self) -> bool {
        self.group.is_empty() && self.sync_id.is_empty() && !self.observed.is_empty()
    }

    fn expands(&self) -> bool {
        expands(&self.observed, &[])
    }

    fn plan(&self) -> Result<Self::Plan, Status> {
        let group = (!self.group.is_empty()).then(|| convert::parse_key("group", &self.group)).transpose()?;
        let removed = parse_each("removed", &self.removed, convert::parse_pod_removal)?;
        let convert::Read { input, mut warnings, .. } = convert::read_reports(&self.observed)?;
        if let Some(first) = input.objects.first() {
            let (count, first) = (input.objects.len(), first.reference());
            warnings.push(format!("skipped {count} that are not pods, such as {first}: use Apply to store them"));
        }
        Ok((group.clone(), Command::Reconcile { group, observed: input.pods, removed }, warnings))
    }

    fn apply(&self, (group, command, warnings): Self::Plan, turn: &mut Turn) -> Result<Self::Reply, Status> {
        turn.follows_sync(&self.sync_id)?;
        if let Some(missing) = group.as_ref().filter(|group| turn.cluster().group(group).is_none()) {
            return Err(status::not_found("PodGroup", missing));
        }
        turn.execute(command)?;
        let pod_group = group.map(|group| pod_group::describe(turn, &group)).transpose()?;
        Ok(v1::ReconcileResponse { pod_group, warnings })
    }
}

impl Write for v1::ReleaseRequest {
    type Reply = v1::ReleaseResponse;
    type Plan = Command;
    const NAME: &str = "Release";

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        &self.request_id
    }

    fn plan(&self) -> Result<Command, Status> {
        const LONGEST: usize = berth_manifest::limits::MAX_TEXT;
        let pods = parse_each("pods", &self.pods, convert::parse_pod_removal)?;
        let groups = parse_each("groups", &self.groups, |field, group| convert::parse_key(field, group))?;
        if self.cause.len() > LONGEST || self.cause.contains('\0') {
            return Err(status::invalid("cause", format!("must be at most {LONGEST} bytes, without NUL")));
        }
        match self.requeue {
            true if !groups.is_empty() => Err(status::invalid("groups", "cannot be requeued; name their pods")),
            true => Ok(Command::Requeue { pods, cause: self.cause.clone() }),
            false if !self.cause.is_empty() => Err(status::invalid("cause", "is recorded only with requeue")),
            false => Ok(Command::Release { pods, groups }),
        }
    }

    fn apply(&self, command: Command, turn: &mut Turn) -> Result<Self::Reply, Status> {
        turn.follows_sync(&self.sync_id)?;
        let (cluster, now) = (turn.name(), turn.now());
        let recorded = turn.execute(command)?.decisions.iter();
        Ok(v1::ReleaseResponse { decisions: recorded.map(|it| convert::decision(cluster, it, Some(now))).collect() })
    }
}

impl Read for v1::DiagnoseRequest {
    type Reply = v1::DiagnoseResponse;
    const NAME: &str = "Diagnose";

    fn read(&self, turn: &mut Turn) -> Result<Self::Reply, Status> {
        let mut job = convert::parse_job("job", &self.job)?;
        if let Job::Pod(key) = &job
            && let Some(record) = turn.cluster().pod(key)
        {
            job = Job::of(&record.pod);
        }
        let found = turn.ask(|cluster, context| cluster.diagnose(&job, context));
        let mut diagnosis = convert::diagnosis(&job, &found.ok_or_else(|| status::not_found("waiting job", &job))?);
        if let Err(closed) = turn.accepts_work() {
            diagnosis.advice.insert(0, format!("The {}.", closed.message()));
        }
        Ok(v1::DiagnoseResponse { diagnosis: Some(diagnosis) })
    }
}
