//! Schedule, Reconcile, Release and Diagnose.

use std::sync::Arc;

use berth_engine::{Cluster, Command, Context, Input, Job};
use berth_manifest::OBJECT_BYTES;
use berth_memory::{Footprint, Part};
use berth_proto::v1;
use berth_runtime::{CallContext, CallOrder, ClusterCall, Encoded, OwnedCluster, blocking, profiles, wall_clock};
use berth_store::Store;
use berth_wire as wire;
use prost::Message;

use super::objects::queue_names;
use super::read::Idempotent;
use super::write::{Work, Write, WriteCall, expands, parse_each};
use super::{closed, pod_group};
use crate::error::{Error, Result};
use crate::limits::counted;

impl Write for v1::ScheduleRequest {
    /// A `ScheduleResponse`.
    type Reply = Encoded;
    const NAME: &str = "Schedule";
    const ORDER: CallOrder = CallOrder::AfterBacklog;

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        if self.dry_run { "" } else { &self.request_id }
    }

    fn creates_cluster(&self) -> bool {
        !self.dry_run
    }

    fn manifests(&mut self) -> &mut [v1::Manifest] {
        &mut self.manifests
    }

    fn input(&self, footprint: &Footprint) -> Result<Input> {
        Ok(wire::read_schedule(self, footprint)?.0.input)
    }

    fn expands(&self) -> bool {
        self.array.is_some() || expands(&self.manifests, &self.gangs)
    }

    fn plan(&self, footprint: &Footprint) -> Result<Work<Self::Reply>> {
        let submission = wire::Submission::of(self, footprint)?;
        let (is_dry_run, queues) = (self.dry_run, queue_names(&submission.read.input));
        Ok(Box::new(move |cx| {
            let nodes = submission.read.has_daemon_sets().then(|| cx.cluster().nodes("").map(|it| it.node).collect());
            let nodes: Vec<_> = nodes.unwrap_or_default();
            let (schedule, mut reply) = submission.on_nodes(&nodes, cx.footprint())?;
            if let Err(refusal) = cx.accepts_work() {
                // A cordoned or stale cluster still answers if every pod is placed already: that takes no room.
                let stands = |pod: &berth_engine::Pod| {
                    let stored = cx.cluster().pod(&pod.key).filter(|stored| stored.state.placement().is_some());
                    stored
                        .is_some_and(|stored| pod.uid.is_empty() || [pod.uid.as_str(), ""].contains(&&*stored.pod.uid))
                };
                if !schedule.input.pods.iter().filter(|pod| pod.is_pending()).all(stands) {
                    return Err(refusal.into());
                }
            }
            let (cluster, now, command) = (cx.name(), cx.now(), Command::Schedule(schedule));
            reply.cluster = cluster.into();
            let mut encoded = match is_dry_run {
                true => {
                    let decisions = wire::dry_run_answers(cluster, cx.preview(&command)?, now);
                    v1::ScheduleResponse { decisions, ..reply }.encode_to_vec()
                }
                false => wire::encode_answers(cx.execute(command)?, now, &reply),
            };
            // Messages that follow each other are read as one.
            let warnings = cx.cluster().doubts_about(&queues).into_iter().collect();
            encoded.extend(v1::ScheduleResponse { warnings, ..Default::default() }.encode_to_vec());
            Ok(Encoded(encoded.into()))
        }))
    }
}

/// Answers a dry run for a cluster that does not exist. It stores nothing, not even the cluster that a real run creates.
pub(crate) async fn dry_run_in_new_cluster(
    store: &Store,
    cluster: String,
    footprint: Footprint,
    call: Arc<WriteCall<v1::ScheduleRequest>>,
) -> Result<v1::ScheduleResponse> {
    let global = store.profiles(None, None, 1).await?;
    let config = profiles::config(store, global.first().map_or(0, |profile| profile.version)).await?;
    blocking(move || {
        let (schedule, reply) = wire::Submission::of(call.request(), &footprint)?.on_nodes(&[], &footprint)?;
        let context = Context::new(&config, wall_clock(), 1);
        let effects = Cluster::default().preview(&Command::Schedule(schedule), &context);
        let decisions = wire::dry_run_answers(&cluster, effects.map_err(berth_runtime::Error::Engine)?, context.now);
        Ok(v1::ScheduleResponse { decisions, cluster, ..reply })
    })
    .await?
}

impl Write for v1::ReconcileRequest {
    type Reply = v1::ReconcileResponse;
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

    fn as_command(&self, input: Input) -> Command {
        Command::Reconcile { group: None, observed: input.pods, removed: Vec::new() }
    }

    fn manifests(&mut self) -> &mut [v1::Manifest] {
        &mut self.observed
    }

    fn input(&self, footprint: &Footprint) -> Result<Input> {
        Ok(wire::read_reports(&self.observed, footprint)?.input)
    }

    fn expands(&self) -> bool {
        expands(&self.observed, &[])
    }

    fn plan(&self, footprint: &Footprint) -> Result<Work<Self::Reply>> {
        let group = (!self.group.is_empty()).then(|| wire::parse_key("group", &self.group)).transpose()?;
        let removed = parse_each("removed", &self.removed, wire::parse_pod_removal)?;
        let wire::Read { input, mut warnings, .. } = wire::read_reports(&self.observed, footprint)?;
        if let Some(first) = input.objects.first() {
            let (count, first) = (input.objects.len(), first.reference());
            warnings.push(format!("skipped {count} that are not pods, such as {first}: use Apply to store them"));
        }
        let command = Command::Reconcile { group: group.clone(), observed: input.pods, removed };
        let sync_id = self.sync_id.clone();
        Ok(Box::new(move |cx| {
            cx.follows_sync(&sync_id)?;
            if let Some(missing) = group.as_ref().filter(|group| cx.cluster().group(group).is_none()) {
                return Err(Error::not_found("PodGroup", missing));
            }
            cx.execute(command)?;
            let pod_group = group.map(|group| pod_group::describe(cx, &group)).transpose()?;
            Ok(v1::ReconcileResponse { pod_group, warnings })
        }))
    }
}

impl Write for v1::ReleaseRequest {
    type Reply = v1::ReleaseResponse;
    const NAME: &str = "Release";

    fn cluster(&mut self) -> &mut String {
        &mut self.cluster
    }

    fn request_id(&self) -> &str {
        &self.request_id
    }

    fn plan(&self, _: &Footprint) -> Result<Work<Self::Reply>> {
        const LONGEST: usize = berth_manifest::limits::MAX_TEXT;
        let pods = parse_each("pods", &self.pods, wire::parse_pod_removal)?;
        let groups = parse_each("groups", &self.groups, |field, group| wire::parse_key(field, group))?;
        let nodes = parse_each("avoid_nodes", &self.avoid_nodes, |field, node| {
            berth_manifest::validate_name(node)
                .map(|()| node.into())
                .map_err(|problem| wire::Invalid::new(field, problem))
        })?;
        if self.cause.len() > LONGEST || self.cause.contains('\0') {
            return Err(Error::invalid("cause", format!("must be at most {LONGEST} bytes, without NUL")));
        }
        let command = match self.requeue {
            true if !groups.is_empty() => Err(Error::invalid("groups", "cannot be requeued; name their pods")),
            true if nodes.is_empty() => Ok(Command::Requeue { pods, cause: self.cause.clone() }),
            true => Ok(Command::RequeueAvoiding { pods, cause: self.cause.clone(), nodes }),
            false if !nodes.is_empty() => Err(Error::invalid("avoid_nodes", "counts only with requeue")),
            false if !self.cause.is_empty() => Err(Error::invalid("cause", "is recorded only with requeue")),
            false => Ok(Command::Release { pods, groups }),
        }?;
        let sync_id = self.sync_id.clone();
        Ok(Box::new(move |cx| {
            cx.follows_sync(&sync_id)?;
            let (cluster, now, footprint) = (cx.name(), cx.now(), cx.footprint().clone());
            let recorded = cx.execute(command)?.decisions.iter();
            // One group's name can release any number of pods, and giving up room is never refused.
            footprint.force(Part::Reply, 2 * OBJECT_BYTES * recorded.len());
            Ok(v1::ReleaseResponse { decisions: recorded.map(|it| wire::decision(cluster, it, Some(now))).collect() })
        }))
    }
}

impl Idempotent for v1::DiagnoseRequest {
    type Reply = v1::DiagnoseResponse;
    const NAME: &str = "Diagnose";

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Self::Reply> {
        let job = wire::parse_job("job", &self.job)?;
        let (job, mut diagnosis) = owned.run(move |cx| diagnose(cx, job)).await?;
        if self.with_estimate {
            diagnosis.estimate = Some(wire::start_estimate(&owned.name, owned.forecast_backlog().await?.get(&job)));
        }
        counted(v1::DiagnoseResponse { diagnosis: Some(diagnosis) }, owned.caller.footprint())
    }
}

/// Also gives the job, since a member stands for its gang.
fn diagnose(cx: &mut CallContext, mut job: Job) -> Result<(Job, v1::Diagnosis)> {
    if let Job::Pod(key) = &job
        && let Some(record) = cx.cluster().pod(key)
    {
        job = Job::of(&record.pod);
    }
    let found = cx.ask(|cluster, context| cluster.diagnose(&job, context));
    let mut diagnosis = wire::diagnosis(&job, &found.ok_or_else(|| Error::not_found("waiting job", &job))?);
    closed::restate(cx.closed(), diagnosis.reason, &mut diagnosis.message);
    diagnosis.advice.splice(..0, cx.closed().map(closed::sentence));
    Ok((job, diagnosis))
}
