//! The labels and annotations by which a pod, workload or PodGroup names its queue and says how it may be evicted.
//!
//! Nothing here is an error: Kubernetes accepts any text in them, and a pod that runs must still count.

use berth_engine::{Labels, Name, PodSpec, QueueRef};

use crate::error::{quoted, suggestion};
use crate::names::validate_path_segment;
use crate::syntax::Field;

/// The label that names a job's queue.
pub const QUEUE_LABEL: &str = "berth.dev/queue";
/// On a PodGroup: node labels, narrowest first and separated by commas. The gang stays within one domain.
pub const REQUIRED_TOPOLOGY: &str = "berth.dev/required-topology";
/// As [`REQUIRED_TOPOLOGY`], but a gang that fits in no domain spreads out instead of waiting.
pub const PREFERRED_TOPOLOGY: &str = "berth.dev/preferred-topology";
/// Beside Volcano's `networkTopology`: the node labels that its tiers stand for, from tier 1 up.
pub(crate) const TOPOLOGY_TIERS: &str = "berth.dev/topology-tiers";
const PREEMPTIBLE: &str = "berth.dev/preemptible";
const CHECKPOINT_SECONDS: &str = "berth.dev/checkpoint-seconds";
const OWN_ANNOTATIONS: [&str; 5] =
    [PREEMPTIBLE, CHECKPOINT_SECONDS, REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY, TOPOLOGY_TIERS];

pub(crate) const KUEUE_QUEUE: &str = "kueue.x-k8s.io/queue-name";
const VOLCANO_QUEUE: &str = "scheduling.volcano.sh/queue-name";
const VOLCANO_PREEMPTABLE: &str = "volcano.sh/preemptable";
const KAI_QUEUE: &str = "kai.scheduler/queue";
const KAI_PREEMPTIBILITY: &str = "kai.scheduler/preemptibility";

/// The queue that these labels name, for a pod that was built from typed fields.
pub fn labelled_queue(labels: &Labels) -> Option<QueueRef> {
    let name = |key| labels.get(key).filter(|name| !name.is_empty()).cloned();
    let own = name(QUEUE_LABEL).map(QueueRef::Berth);
    own.or_else(|| name(KUEUE_QUEUE).map(QueueRef::Local)).or_else(|| name(KAI_QUEUE).map(QueueRef::Kai))
}

#[derive(Default)]
pub(crate) struct Markers {
    pub(crate) queue: Option<QueueRef>,
    pub(crate) preemptible: Option<bool>,
    pub(crate) checkpoint_seconds: Option<u32>,
}

impl Markers {
    /// Reads those of a pod.
    pub(crate) fn read(metadata: Field) -> Self {
        let found = Found::within(metadata);
        if let Some(topology) = found.topology {
            topology.warn("is not used here: annotate the PodGroup or the workload");
        }
        found.markers(None)
    }

    pub(crate) fn read_workload(metadata: Field) -> Self {
        Found::within(metadata).markers(None)
    }

    /// `spec_queue` is the field in which a Volcano group names its queue.
    pub(crate) fn read_group(metadata: Field, spec_queue: Option<Field>) -> Self {
        let mut found = Found::within(metadata);
        if let Some(checkpoint) = found.checkpoint.take() {
            checkpoint.warn("is not used here: annotate the pods");
        }
        // The API server fills in the default, so it is no choice to set against a label.
        let is_chosen = |field: &Field| !matches!(field.text(), Ok("" | "default"));
        let mut markers = found.markers(spec_queue.filter(is_chosen));
        markers.queue = markers.queue.or(spec_queue.map(|_| QueueRef::Volcano("default".into())));
        markers
    }

    /// Hands a workload's markers to its pods. As with a group, its queue overrides a pod's; the rest are defaults.
    pub(crate) fn pass_to(&self, pod: &mut PodSpec) {
        let is_own = |queue: &Option<QueueRef>| matches!(queue, Some(QueueRef::Berth(_)));
        if self.queue.is_some() && (is_own(&self.queue) || !is_own(&pod.queue)) {
            pod.queue.clone_from(&self.queue);
        }
        pod.preemptible = pod.preemptible.or(self.preemptible);
        pod.checkpoint_seconds = pod.checkpoint_seconds.or(self.checkpoint_seconds);
    }
}

/// Filled in one pass, since most pods have none of them.
#[derive(Default)]
struct Found<'a> {
    own_queue: Option<Field<'a>>,
    kueue_queue: Option<Field<'a>>,
    volcano_queue: Option<Field<'a>>,
    kai_queue: Option<Field<'a>>,
    own_preemptible: Option<Field<'a>>,
    volcano_preemptable: Option<Field<'a>>,
    kai_preemptibility: Option<Field<'a>>,
    checkpoint: Option<Field<'a>>,
    topology: Option<Field<'a>>,
}

impl<'a> Found<'a> {
    fn within(metadata: Field<'a>) -> Self {
        let mut found = Self::default();
        for_each_entry(metadata.get("labels"), |key, field| match key {
            QUEUE_LABEL => found.own_queue = Some(field),
            KUEUE_QUEUE => found.kueue_queue = Some(field),
            KAI_QUEUE => found.kai_queue = Some(field),
            VOLCANO_PREEMPTABLE => found.volcano_preemptable = Some(field),
            KAI_PREEMPTIBILITY => found.kai_preemptibility = Some(field),
            PREEMPTIBLE | CHECKPOINT_SECONDS => field.warn("is not used as a label: make it an annotation"),
            _ => {}
        });
        // These come second, because Volcano puts its annotation before its label.
        for_each_entry(metadata.get("annotations"), |key, field| match key {
            VOLCANO_QUEUE => found.volcano_queue = Some(field),
            PREEMPTIBLE => found.own_preemptible = Some(field),
            VOLCANO_PREEMPTABLE => found.volcano_preemptable = Some(field),
            CHECKPOINT_SECONDS => found.checkpoint = Some(field),
            REQUIRED_TOPOLOGY | PREFERRED_TOPOLOGY => found.topology = Some(field),
            // The agent writes the second.
            TOPOLOGY_TIERS | "berth.dev/gpus" => {}
            QUEUE_LABEL => field.warn("is not used as an annotation: make it a label"),
            _ if key.starts_with("berth.dev/") => {
                field.warn(format!("unknown annotation{}", suggestion(key, OWN_ANNOTATIONS)))
            }
            _ => {}
        });
        found
    }

    fn markers(&self, spec_queue: Option<Field>) -> Markers {
        let preemptible = (self.own_preemptible.and_then(own_preemptible))
            .or_else(|| self.volcano_preemptable.map(volcano_preemptable))
            .or_else(|| self.kai_preemptibility.and_then(kai_preemptibility));
        Markers {
            queue: self.own_queue.and_then(queue_name).map(QueueRef::Berth).or_else(|| self.foreign_queue(spec_queue)),
            preemptible,
            checkpoint_seconds: self.checkpoint.and_then(checkpoint_seconds),
        }
    }

    fn foreign_queue(&self, spec_queue: Option<Field>) -> Option<QueueRef> {
        let mut first = None;
        for (field, reference) in [
            (spec_queue, QueueRef::Volcano as fn(Name) -> QueueRef),
            (self.kueue_queue, QueueRef::Local),
            (self.volcano_queue, QueueRef::Volcano),
            (self.kai_queue, QueueRef::Kai),
        ] {
            let Some((field, queue)) = field.zip(field.and_then(queue_name).map(reference)) else { continue };
            if *first.get_or_insert_with(|| queue.clone()) != queue {
                field
                    .warn(format!("is not used: the job names another queue too; choose with the label {QUEUE_LABEL}"));
            }
        }
        first
    }
}

pub(crate) fn for_each_entry<'a>(map: Field<'a>, mut visit: impl FnMut(&'a str, Field<'a>)) {
    if !map.is_set() {
        return;
    }
    match map.entries() {
        Ok(entries) => entries.filter(|(_, field)| field.is_set()).for_each(|(key, field)| visit(key, field)),
        Err(error) => map.warn(format!("is not used: {}", error.problem)),
    }
}

/// A name that no queue can have is kept, so that its job is told of an unknown queue and does not escape all limits.
fn queue_name(field: Field) -> Option<Name> {
    let name = field.optional_name(validate_path_segment);
    name.inspect_err(|error| field.warn(format!("is not used: {}", error.problem))).ok()?
}

fn own_preemptible(field: Field) -> Option<bool> {
    field.flag().inspect_err(|_| field.warn(r#"is not used: it must be "true" or "false""#)).ok()
}

/// Volcano parses it as Go does, and protects a pod whose marker it cannot read.
fn volcano_preemptable(field: Field) -> bool {
    match (field.numeral(), field.flag()) {
        (Ok("1" | "t" | "T" | "true" | "True" | "TRUE"), _) => true,
        (Ok("0" | "f" | "F" | "false" | "False" | "FALSE"), _) => false,
        (Err(_), Ok(bare)) => bare,
        _ => {
            field.warn(r#"is neither "true" nor "false", so it counts as "false""#);
            false
        }
    }
}

fn kai_preemptibility(field: Field) -> Option<bool> {
    match field.text().unwrap_or_default() {
        "preemptible" => Some(true),
        "non-preemptible" => Some(false),
        "semi-preemptible" => {
            field.warn("counts as non-preemptible, for the members past a gang's minimum too");
            Some(false)
        }
        other => {
            field.warn(format!("is not used: {} is neither preemptible nor non-preemptible", quoted(other)));
            None
        }
    }
}

fn checkpoint_seconds(field: Field) -> Option<u32> {
    let seconds = field.numeral().ok().and_then(|text| text.trim().parse().ok()).filter(|seconds| *seconds > 0);
    if seconds.is_none() {
        field.warn(format!("is not used: it must be a whole number of seconds, from 1 to {}", u32::MAX));
    }
    seconds
}
