//! Objects that stand for pods.
//!
//! Each is read into a [`Workload`]: sets of alike pods, and the gang that they make. Kubernetes' own kinds and Spark's
//! have a reader each, and every other kind is [described as data](WorkloadKind).

mod built_in;
mod daemon_set;
mod described;
mod description;
mod expression;
mod pods;
mod presence;
mod spark;

use std::ops::Range;

use berth_engine::{Key, Labels, Name, Object, Owner, PersistentVolumeClaim, PodGroup, PodSpec};
use built_in::BuiltIn;
pub use daemon_set::DaemonSet;
pub(crate) use description::{WorkloadKind, WorkloadKinds};
pub(crate) use pods::Size;
pub(crate) use presence::Presence;

use crate::error::Result;
use crate::gang_markers::{self, VOLCANO_MINIMUM, count};
use crate::markers::{KUEUE_QUEUE, Markers};
use crate::names::validate_name;
use crate::pod;
use crate::syntax::Field;
use crate::topology_markers::{self, Layout};

const MOST: u32 = i32::MAX as u32;

/// A kind that stands for pods.
#[derive(Clone, Copy)]
pub(crate) enum Controller<'a> {
    BuiltIn(BuiltIn),
    Spark,
    Described(&'a WorkloadKind),
}

impl<'a> Controller<'a> {
    /// In any letter case. `group` is `None` where the object does not say.
    pub(crate) fn named(kind: &str, group: Option<&str>, described: &'a WorkloadKinds) -> Option<Self> {
        let is_spark = || spark::KIND.eq_ignore_ascii_case(kind) && group.is_none_or(|group| group == spark::GROUP);
        (BuiltIn::named(kind, group).map(Self::BuiltIn))
            .or_else(|| described.find(kind, group).map(Self::Described))
            .or_else(|| is_spark().then_some(Self::Spark))
    }

    pub(crate) fn name(self) -> &'a str {
        match self {
            Self::BuiltIn(kind) => kind.name(),
            Self::Spark => spark::KIND,
            Self::Described(kind) => &kind.kind,
        }
    }
}

/// A controller, and what it would create.
#[derive(Default, PartialEq)]
pub(crate) struct Workload {
    pub(crate) kind: Name,
    pub(crate) key: Key,
    sets: Vec<PodSet>,
    /// With this, it stands for that many gangs, each with all the sets.
    copies: Option<u32>,
    /// The gang that it makes, without its key. With a `min_member` of 0, the sets say how many are needed.
    gang: Option<PodGroup>,
    /// Each of the copies has a domain to itself.
    exclusive: Option<Exclusive>,
    /// It would have pods, were it not suspended.
    pub(crate) is_suspended: bool,
    trace: presence::Trace,
    /// The ReplicaSet through which a Deployment's pods get their default spreading.
    replica_set: Option<Object>,
    /// A StatefulSet's claim templates, each under its own name.
    claims: Vec<PersistentVolumeClaim>,
    /// How many values those are made of.
    claim_values: usize,
    /// Its one set has a pod for each node.
    is_per_node: bool,
}

/// Alike pods.
#[derive(Default, PartialEq)]
struct PodSet {
    /// Empty for a kind that has only one.
    name: Name,
    template: PodSpec,
    /// How many values the template is made of.
    values: usize,
    node: Option<Name>,
    ordinals: Range<u32>,
    /// How many of them the gang needs, if not all.
    minimum: Option<u32>,
    layout: Layout,
    /// Each of its largest slices has a domain to itself.
    exclusive: Option<Exclusive>,
    /// The gang that the template's markers stand for.
    declared: Option<PodGroup>,
}

/// Keeps pods with other values for a label out of a domain.
#[derive(Clone, PartialEq)]
struct Exclusive {
    label: Name,
    level: Name,
}

impl PodSet {
    /// `added` are the labels that its controller gives each pod.
    fn of(template: Field, added: &Labels, count: u32) -> Result<Self> {
        let (metadata, spec) = (template.required()?.get("metadata"), template.get("spec"));
        Ok(Self {
            template: pod::template(template, added)?,
            values: template.size(),
            node: spec.get("nodeName").optional_name(validate_name)?,
            ordinals: 0..count,
            layout: Layout::read(metadata),
            declared: gang_markers::read(metadata, spec)?.declared,
            ..Self::default()
        })
    }
}

impl Workload {
    pub(crate) fn read(controller: Controller, key: Key, object: Field) -> Result<Self> {
        let metadata = object.get("metadata");
        let mut workload = Self { kind: controller.name().into(), key, ..Self::default() };
        workload.trace.owner = metadata.get("ownerReferences").list(pod::owner)?.into_iter().find(|it| it.controller);
        let api_version = object.get("apiVersion").text()?.into();
        let mut owner =
            Owner { api_version, kind: workload.kind.clone(), name: workload.key.name.clone(), controller: true };
        match controller {
            Controller::BuiltIn(kind) => workload.read_built_in(kind, object, &mut owner)?,
            Controller::Spark => workload.read_spark(object)?,
            Controller::Described(kind) => workload.read_described(kind, object)?,
        }
        workload.read_gang_markers(metadata)?;
        let markers = Markers::read_workload(metadata);
        for set in &mut workload.sets {
            markers.pass_to(&mut set.template);
            set.template.owners = vec![owner.clone()];
        }
        if has_ended(object.get("status"))? {
            workload.sets.clear();
        }
        Ok(workload)
    }

    fn read_gang_markers(&mut self, metadata: Field) -> Result<()> {
        gang_markers::check_workload(metadata);
        let annotations = metadata.get("annotations");
        if !Layout::read(metadata).is_empty() {
            annotations.warn("has Kueue's topology annotations, which count only on a pod template");
        }
        if let Some(min_member) = Some(annotations.get(VOLCANO_MINIMUM)).filter(|it| it.is_set()).and_then(count) {
            self.gang.get_or_insert_default().min_member = min_member;
        }
        if let Some(topology) = topology_markers::annotated(annotations)? {
            self.gang.get_or_insert_default().topology = Some(topology);
        }
        if self.sets.iter().any(|set| !set.layout.is_empty()) {
            self.gang.get_or_insert_default();
        }
        if self.sets.iter().any(|set| set.template.group.is_some()) {
            if self.gang.take().is_some_and(|gang| gang.topology.is_some()) {
                metadata.warn("asks for a topology, which is not used: the pods join a group of their own");
            }
        } else if let (Some(gang @ PodGroup { topology: None, .. }), [only]) = (&mut self.gang, &mut self.sets[..]) {
            gang.topology = only.layout.topology.take();
        }
        Ok(())
    }

    /// Kueue keeps a job suspended until it has room, so that is a job that waits like any other.
    fn suspend(&mut self, flag: Field, object: Field) {
        if !is_kueues(object) {
            flag.warn("the job is suspended, so it has no pods");
            self.is_suspended = true;
            self.sets.clear();
        }
    }
}

fn is_kueues(object: Field) -> bool {
    object.get("metadata").get("labels").get(KUEUE_QUEUE).is_set()
}

fn has_ended(status: Field) -> Result<bool> {
    for condition in status.get("conditions").items()? {
        let is_final =
            matches!(condition.get("type").text()?, "Complete" | "Completed" | "Succeeded" | "Failed" | "Finished");
        if is_final && matches!(condition.get("status").flag(), Ok(true)) {
            return Ok(true);
        }
    }
    Ok(false)
}
