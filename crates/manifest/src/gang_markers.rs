//! The labels and annotations by which a pod joins a gang, or declares one that has no PodGroup.
//!
//! Only a fault in the name of a PodGroup is an error. Kubernetes accepts any text here, and a pod that runs must count.

use berth_engine::{Name, PodGroup, Resources};

use crate::common::fractional_resources;
use crate::error::{Result, quoted};
use crate::markers::for_each_entry;
use crate::names::{validate_label_key, validate_label_value, validate_path_segment};
use crate::syntax::{self, Field};

/// The labels by which a pod joins a PodGroup, the current one first.
pub const GROUP_LABELS: [&str; 2] = ["scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"];
/// On a workload.
pub(crate) const VOLCANO_MINIMUM: &str = "scheduling.volcano.sh/group-min-member";

/// The markers of a gang's name and of its minimum.
const DECLARATIONS: [[&str; 2]; 3] = [
    ["kueue.x-k8s.io/pod-group-name", "kueue.x-k8s.io/pod-group-total-count"],
    ["pod-group.scheduling.sigs.k8s.io/name", "pod-group.scheduling.sigs.k8s.io/min-available"],
    ["gang.scheduling.koordinator.sh/name", "gang.scheduling.koordinator.sh/min-available"],
];
const TASK_GROUPS: &str = "yunikorn.apache.org/task-groups";
const TASK_GROUP_NAME: &str = "yunikorn.apache.org/task-group-name";
const APPLICATION_IDS: [&str; 3] = ["yunikorn.apache.org/app-id", "applicationId", "spark-app-selector"];

/// By the start of their keys, with what Berth does instead.
const NOT_HONOURED: [(&str, &str); 12] = [
    ("gang.scheduling.koordinator.sh/groups", "each gang starts by itself"),
    ("gang.scheduling.koordinator.sh/network-topology-spec", USE_OWN_TOPOLOGY),
    ("gang.scheduling.koordinator.sh/waiting-time", "no member waits on a node for the others"),
    ("yunikorn.apache.org/schedulingPolicyParameters", "the gang waits until it fits whole"),
    ("scheduling.volcano.sh/group-min-resources", "set minResources in a PodGroup"),
    ("volcano.sh/network-topology-", USE_OWN_TOPOLOGY),
    ("volcano.sh/task-topology-", "use pod affinity"),
    ("kai.scheduler/topology", USE_OWN_TOPOLOGY),
    ("kai.scheduler/batch-min-member", USE_POD_GROUP),
    ("pod-group-name", USE_POD_GROUP),
    ("armadaproject.io/gangId", USE_POD_GROUP),
    ("leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology", "only whole groups are kept apart"),
];
const USE_OWN_TOPOLOGY: &str = "annotate the workload or PodGroup with berth.dev/required-topology";
const USE_POD_GROUP: &str = "join a PodGroup";

#[derive(Default)]
pub(crate) struct Membership {
    pub(crate) group: Option<Name>,
    pub(crate) task: Option<Name>,
    /// The group that the markers stand for, without its key.
    pub(crate) declared: Option<PodGroup>,
}

/// The markers that an object has. Most have none, so they are found in one pass.
struct Found<'a>(Vec<(&'a str, Field<'a>)>);

impl<'a> Found<'a> {
    fn within(metadata: Field<'a>) -> Self {
        let mut found = Vec::new();
        for section in ["labels", "annotations"] {
            for_each_entry(metadata.get(section), |key, field| {
                if DECLARATIONS.as_flattened().contains(&key) || [TASK_GROUPS, TASK_GROUP_NAME].contains(&key) {
                    found.push((key, field));
                } else if let Some((_, instead)) = NOT_HONOURED.iter().find(|(start, _)| key.starts_with(start)) {
                    field.warn(format!("is not honoured: {instead}"));
                }
            });
        }
        Self(found)
    }

    fn get(&self, key: &str) -> Option<Field<'a>> {
        self.0.iter().find(|(found, _)| *found == key).map(|(_, field)| *field)
    }
}

/// Reads those of a pod or a pod template.
pub(crate) fn read(metadata: Field, spec: Field) -> Result<Membership> {
    let mut membership = Membership { group: pod_group(metadata, spec)?, task: task(metadata)?, declared: None };
    let found = Found::within(metadata);
    if found.0.is_empty() {
        return Ok(membership);
    }
    for [name, minimum] in DECLARATIONS.map(|keys| keys.map(|key| found.get(key))) {
        match (name.and_then(|name| lenient(name, name.optional_name(validate_path_segment))?), minimum) {
            (Some(group), _) if membership.join(group.clone(), name.unwrap_or(metadata)) => {
                if let (Some(name), None) = (found.get(DECLARATIONS[0][0]), found.get(DECLARATIONS[0][1])) {
                    name.warn(format!("names a gang that has no size; add the annotation {}", DECLARATIONS[0][1]));
                }
                membership.declared =
                    minimum.and_then(count).map(|min_member| PodGroup { min_member, ..PodGroup::default() });
            }
            (None, Some(minimum)) => minimum.warn("is not used: no marker of the same project names the gang"),
            _ => {}
        }
    }
    if let Some(marker) = found.get(TASK_GROUPS).or(found.get(TASK_GROUP_NAME)) {
        membership.read_yunikorn(metadata, marker, &found);
    }
    Ok(membership)
}

/// Warns of those on a workload itself that count only on its pods.
pub(crate) fn check_workload(metadata: Field) {
    Found::within(metadata).0.iter().for_each(|(_, field)| field.warn("is not used here: put it on the pod template"));
}

impl Membership {
    /// Returns whether it had no group yet.
    fn join(&mut self, group: Name, marker: Field) -> bool {
        match &self.group {
            Some(first) if *first != group => {
                marker.warn(format!("is not used: the pod joins the group {}", quoted(first)))
            }
            Some(_) => {}
            None => return self.group.replace(group).is_none(),
        }
        false
    }

    /// An application is one gang, and its task groups are its tasks.
    fn read_yunikorn(&mut self, metadata: Field, marker: Field, found: &Found) {
        let ids =
            APPLICATION_IDS.iter().flat_map(|key| ["labels", "annotations"].map(|part| metadata.get(part).get(key)));
        let Some(id) = ids.filter_map(|field| field.text().ok()).find(|id| !id.is_empty()) else {
            return marker.warn("is not used: give the pod the label applicationId");
        };
        let as_name = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        if !self.join(id.chars().take(253).map(as_name).collect::<String>().trim_matches('-').into(), marker) {
            return;
        }
        let task = found.get(TASK_GROUP_NAME).and_then(|name| lenient(name, name.optional_name(validate_label_value))?);
        self.task = task.or(self.task.take());
        // A driver makes its executors, so room can only be held for them.
        let is_driver = matches!(metadata.get("labels").get("spark-role").text(), Ok("driver"));
        self.declared = found.get(TASK_GROUPS).and_then(|field| lenient(field, task_groups(field, is_driver)));
    }
}

fn task_groups(annotation: Field, is_driver: bool) -> Result<PodGroup> {
    let list = syntax::only_document(annotation.text_up_to(256 << 10)?.as_bytes())?;
    let (mut group, mut resources) = (PodGroup::default(), Resources::new());
    for task in Field::root(&list, 0).at_most(64)?.items()? {
        let members = task.get("minMember").required_integer(1..=1_000_000)?;
        group.min_member += members;
        group.min_per_task.insert(task.get("name").name(validate_label_value)?, members);
        let each = fractional_resources(task.get("minResource"), validate_label_key)?;
        resources
            .add(&each.iter().map(|(name, amount)| (name.clone(), amount.saturating_mul(members.into()))).collect());
    }
    if group.min_per_task.len() == 1 {
        group.min_per_task = Default::default();
    }
    Ok(if is_driver { PodGroup { min_member: 1, min_resources: resources, ..PodGroup::default() } } else { group })
}

/// Makes an error a warning.
pub(crate) fn lenient<T>(marker: Field, result: Result<T>) -> Option<T> {
    result.inspect_err(|error| marker.warn(format!("is not used: {}", error.problem))).ok()
}

/// A whole number from 1, as text or bare.
pub(crate) fn count(marker: Field) -> Option<u32> {
    let count = marker.numeral().ok().and_then(|text| text.trim().parse::<i32>().ok()).filter(|count| *count > 0);
    if count.is_none() {
        marker.warn("is not used: it must be a whole number from 1");
    }
    count.map(i32::unsigned_abs)
}

fn task(metadata: Field) -> Result<Option<Name>> {
    let within = |section| metadata.get(section).get("volcano.sh/task-spec").optional_name(validate_path_segment);
    Ok(within("annotations")?.or(within("labels")?))
}

/// Each dialect of PodGroup has its own way to join.
fn pod_group(metadata: Field, spec: Field) -> Result<Option<Name>> {
    let (labels, annotations) = (metadata.get("labels"), metadata.get("annotations"));
    let mut group: Option<Name> = None;
    for field in [
        labels.get(GROUP_LABELS[0]),
        labels.get(GROUP_LABELS[1]),
        annotations.get("scheduling.k8s.io/group-name"),
        annotations.get("scheduling.volcano.sh/group-name"),
        spec.get("schedulingGroup").known(&["podGroupName"])?.get("podGroupName"),
    ] {
        match (field.optional_name(validate_path_segment)?, &group) {
            (Some(name), Some(first)) if name != *first => {
                return Err(field.invalid(format!("the pod already joins the group {}", quoted(first))));
            }
            (name, _) => group = group.or(name),
        }
    }
    Ok(group)
}
