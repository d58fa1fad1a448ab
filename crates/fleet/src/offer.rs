//! A request as it is offered to clusters, and what one cluster makes of it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use berth_engine::{
    AfterEviction, Cluster, Command, IfUnplaced, Job, Key, Kind, Name, Object, ObjectRef, Outcome, PODS, Pod,
    PodRecord, PodState, Reason, Schedule, Withholding,
};
use berth_runtime::{CallContext, CallOrder, ClusterCall, OwnedCluster};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::limits::Demand;
use crate::payload::json_payload;

#[derive(Serialize, Deserialize)]
pub(crate) struct Offer {
    /// A Schedule that is withdrawn unless it fits. Every cluster tries this one value.
    #[serde(with = "berth_store::format")]
    trial: Command,
    /// Whether pods that get no room wait.
    pub(crate) queues: bool,
    /// Its gangs and lone pods, in the request's order. Never empty.
    #[serde(with = "berth_store::format")]
    pub(crate) jobs: Vec<Job>,
    /// What its pods ask for, by which a cluster's load is measured.
    resources: BTreeSet<Name>,
}

/// What a trial of an offer gave.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Fit {
    /// The cluster already has some of the offer's jobs.
    #[serde(rename = "Holds")]
    HasJob,
    Room {
        load: Load,
        victims: usize,
        #[serde(default)]
        demand: Demand,
    },
    NoRoom {
        load: Load,
        #[serde(with = "berth_store::format")]
        reason: Reason,
        message: Name,
        /// Another offer of the same shape could fit if its pods had other labels.
        #[serde(default = "as_in_doubt")]
        is_particular: bool,
        #[serde(default)]
        demand: Demand,
        /// How long a job waits there before room is held for it. `None` if none ever is.
        #[serde(default)]
        hold_after: Option<Duration>,
    },
}

impl Fit {
    pub(crate) fn demand(&self) -> Option<&Demand> {
        match self {
            Self::Room { demand, .. } | Self::NoRoom { demand, .. } => Some(demand),
            Self::HasJob => None,
        }
    }
}

/// Version 0.1 does not say.
fn as_in_doubt() -> bool {
    true
}

/// The share that is requested of the cluster's fullest resource, among those that the offer asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Load {
    pub(crate) resource: Name,
    pub(crate) share: f64,
}

impl Offer {
    pub(crate) fn new(schedule: Schedule) -> Result<Self> {
        let input = &schedule.input;
        if let Some(node) = input.objects.iter().find(|object| matches!(object, Object::Node(_))) {
            return Err(Error::invalid(
                "manifests",
                format!("{} belongs to one cluster; apply it there", node.reference()),
            ));
        }
        if let Some(pod) = input.pods.iter().find(|pod| !pod.is_pending()) {
            return Err(Error::invalid(
                "manifests",
                format!("Pod {} has a node or has ended; report it to its cluster", pod.key),
            ));
        }
        let mut seen = HashSet::new();
        let jobs: Vec<_> = input.pods.iter().map(Job::of).filter(|job| seen.insert(job.clone())).collect();
        if jobs.is_empty() {
            return Err(Error::invalid("manifests", "there is no pod to find a cluster for"));
        }
        let requests = input.pods.iter().flat_map(|pod| {
            pod.spec.containers.iter().map(|container| &container.requests).chain([&pod.spec.requests])
        });
        let asked = requests.flat_map(|requests| requests.iter()).filter(|(_, amount)| **amount > 0);
        let mut resources: BTreeSet<_> = asked.map(|(name, _)| name.clone()).collect();
        resources.extend(input.pods.iter().filter_map(|pod| Some(pod.spec.gpu_fraction.as_ref()?.resource.clone())));
        if resources.is_empty() {
            resources.insert(PODS.into());
        }
        let queues = schedule.if_unplaced == IfUnplaced::Queue;
        let trial = Command::Schedule(Schedule { if_unplaced: IfUnplaced::Withdraw, ..schedule });
        Ok(Self { trial, queues, jobs, resources })
    }

    pub(crate) fn schedule(&self) -> &Schedule {
        match &self.trial {
            Command::Schedule(schedule) => schedule,
            _ => unreachable!("`new` makes it a Schedule"),
        }
    }

    pub(crate) fn with(&self, if_unplaced: IfUnplaced) -> Schedule {
        Schedule { if_unplaced, ..self.schedule().clone() }
    }

    pub(crate) fn array(&self) -> Option<Key> {
        self.schedule().input.pods.first()?.array()
    }

    /// Whether a placement of it can lapse.
    pub(crate) fn has_time_limit(&self) -> bool {
        let has_limit = |it: &Object| matches!(it, Object::PodGroup(group) if group.schedule_timeout_seconds.is_some());
        self.schedule().reservation_seconds.is_some() || self.schedule().input.objects.iter().any(has_limit)
    }

    pub(crate) fn try_in(&self, cx: &mut CallContext) -> Result<Fit> {
        if self.jobs.iter().any(|job| has_job(cx.cluster(), job)) {
            return Ok(Fit::HasJob);
        }
        let load = self.load(cx.cluster());
        if let Some(job) = self.jobs.iter().find(|job| cx.cluster().pods_of(job).into_iter().any(is_being_cancelled)) {
            let message = format!("An earlier copy of {job} has yet to stop.").into();
            let (demand, hold_after) = Default::default();
            return Ok(Fit::NoRoom {
                load,
                reason: Reason::NotPending,
                message,
                is_particular: true,
                demand,
                hold_after,
            });
        }
        let effects = cx.preview_with(&self.trial, 0)?;
        let demand = Demand::of(cx, &self.schedule().input)?;
        if effects.answered().any(|answer| answer.outcome != Outcome::Unschedulable) {
            let victims = effects.answered().flat_map(|answer| &answer.victims).collect::<HashSet<_>>().len();
            let waits = effects.answered().any(|answer| answer.outcome == Outcome::Nominated);
            return Ok(Fit::Room { load, victims: victims.max(waits.into()), demand });
        }
        let obstacle = effects.answered().find(|answer| answer.reason != Reason::Withdrawn);
        let (reason, message) = obstacle.map(|answer| (answer.reason, answer.message.clone())).unwrap_or_default();
        let hold_after = cx.config().queue().hold_after;
        Ok(Fit::NoRoom { load, reason, message, is_particular: effects.is_particular, demand, hold_after })
    }

    fn load(&self, cluster: &Cluster) -> Load {
        let (requested, allocatable) = (cluster.requested(), cluster.allocatable());
        let loads = self.resources.iter().map(|resource| {
            let (requested, allocatable) = (requested.amount(resource), allocatable.amount(resource));
            let share = if allocatable > 0 { requested as f64 / allocatable as f64 } else { 1.0 };
            Load { resource: resource.clone(), share }
        });
        loads.max_by(|a, b| a.share.total_cmp(&b.share)).unwrap_or_default()
    }

    /// The highest of its pods', with classes as the offer or else `cluster` defines them.
    pub(crate) fn priority(&self, cluster: &Cluster) -> i32 {
        let input = &self.schedule().input;
        let of_class = |name: &Name| {
            let class = ObjectRef { kind: Kind::PriorityClass, key: Key::global(name.clone()) };
            match input.objects.iter().find(|object| object.reference() == class).or(cluster.object(&class)) {
                Some(Object::PriorityClass(class)) => Some(class.value),
                _ => None,
            }
        };
        let priorities =
            input.pods.iter().map(|pod| pod.spec.priority.or_else(|| of_class(pod.spec.priority_class.as_ref()?)));
        priorities.map(Option::unwrap_or_default).max().unwrap_or(0)
    }
}

/// Whether any of the job's pods has room in the cluster, or waits for room there.
pub(crate) fn has_job(cluster: &Cluster, job: &Job) -> bool {
    cluster.pods_of(job).into_iter().any(is_live)
}

pub(crate) fn is_live(record: &PodRecord) -> bool {
    !matches!(record.state, PodState::Observed | PodState::Finished) && !is_being_cancelled(record)
}

fn is_being_cancelled(record: &PodRecord) -> bool {
    record.after_eviction == AfterEviction::Cancel
        || matches!(record.state, PodState::Withheld(Withholding::Cancelled, _))
}

/// Tries an offer in one cluster, and changes nothing.
#[derive(Serialize, Deserialize)]
pub(crate) struct Probe(pub(crate) Arc<Offer>);

json_payload!(Probe, Fit);

impl ClusterCall for Probe {
    type Request = Self;
    type Reply = Fit;
    type Error = Error;
    const NAME: &str = "Probe";

    fn request(&self) -> &Self {
        self
    }

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Fit, Self::Error> {
        owned.run_ordered(CallOrder::AfterBacklog, move |cx| self.0.try_in(cx)).await
    }

    fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.0.schedule().input.pods.iter()
    }

    fn is_repeatable(&self) -> bool {
        true
    }
}

/// Counts a request's time in the fleet queue as waiting.
pub(crate) fn waiting_since(mut schedule: Schedule, since: Option<berth_engine::Time>) -> Schedule {
    schedule.input.pods.iter_mut().for_each(|pod| pod.created = pod.created.or(since));
    schedule
}
