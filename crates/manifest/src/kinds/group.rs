//! The three dialects of PodGroup, and ElasticQuota.

use berth_engine::{
    ElasticQuota, Key, Kind, Name, PodGroup, PreemptionPolicy, Resources, SubGroup, SubGroupPolicy, format_amount,
};

use crate::common::{fractional_resources, label_selector};
use crate::error::{Error, Result};
use crate::limits::MAX_RESOURCES;
use crate::markers::Markers;
use crate::names::{validate_label_key, validate_label_value, validate_name, validate_namespace, validate_uid};
use crate::pod::PREEMPTION_POLICIES;
use crate::syntax::Field;
use crate::topology_markers::{self, check_levels};

/// The API group of scheduler-plugins, and its former one.
pub(super) const PLUGINS: [&str; 2] = ["scheduling.x-k8s.io", "scheduling.sigs.k8s.io"];
pub(super) const VOLCANO: &str = "scheduling.volcano.sh";
pub(super) const NATIVE: &str = "scheduling.k8s.io";

const MAX_POLICIES: usize = 64;
const MOST: u32 = i32::MAX as u32;
const OWN_PRIORITY: &str = "is not used: a gang has the priority of its pods";

/// Checks a group that was built from typed fields as one from a manifest is checked.
pub fn validate_pod_group(group: &PodGroup) -> Result<(), Error> {
    let check = |field, result: Result<(), String>| result.map_err(|problem| Error::invalid(field, problem));
    check("metadata.namespace", validate_namespace(&group.key.namespace))?;
    check("metadata.name", validate_name(&group.key.name))?;
    let rest = || {
        check("metadata.uid", validate_uid(&group.uid))?;
        check("spec.minMember", check_minimum(group))?;
        if group.min_resources.len() > MAX_RESOURCES {
            return Err(Error::limit(format!("minResources names more than {MAX_RESOURCES} resources")));
        }
        check("spec.minResources", group.min_resources.iter().try_for_each(|(name, _)| validate_label_key(name)))?;
        check("spec.topology.levels", group.topology.as_ref().map_or(Ok(()), |it| check_levels(&it.levels)))
    };
    rest().map_err(|error| error.in_object(format_args!("{} {}", Kind::PodGroup, group.key)))
}

fn check_minimum(group: &PodGroup) -> Result<(), String> {
    match group.min_member {
        0 if group.min_resources.is_empty() => Err("minMember must be at least 1, unless minResources is set".into()),
        0..=MOST => Ok(()),
        _ => Err(format!("minMember must be at most {MOST}")),
    }
}

pub(super) fn pod_group(api_group: &str, key: Key, object: Field) -> Result<PodGroup> {
    let (metadata, spec) = (object.get("metadata"), object.get("spec"));
    let markers = Markers::read_group(metadata, (api_group == VOLCANO).then(|| spec.get("queue")));
    let mut group = PodGroup {
        key,
        queue: markers.queue,
        preemptible: markers.preemptible,
        uid: metadata.get("uid").name(validate_uid)?,
        topology: topology_markers::annotated(metadata.get("annotations"))?,
        schedule_start_time: object.get("status").get("scheduleStartTime").time()?,
        ..PodGroup::default()
    };
    match api_group {
        NATIVE => native(spec, &mut group)?,
        VOLCANO => volcano(spec, metadata.get("annotations"), &mut group)?,
        _ => {
            minimum(spec.known(&["minMember", "minResources", "scheduleTimeoutSeconds"])?, &mut group)?;
            spec.get("minMember").check(check_minimum(&group))?;
            // Upstream takes 0 for "not set".
            let timeout = spec.get("scheduleTimeoutSeconds").integer(0..=MOST)?;
            group.schedule_timeout_seconds = timeout.filter(|seconds| *seconds > 0);
        }
    }
    Ok(group)
}

fn minimum(spec: Field, group: &mut PodGroup) -> Result<()> {
    group.min_member = spec.get("minMember").integer(0..=MOST)?.unwrap_or(0);
    group.min_resources = fractional_resources(spec.get("minResources"), validate_label_key)?;
    Ok(())
}

fn volcano(spec: Field, annotations: Field, group: &mut PodGroup) -> Result<()> {
    #[rustfmt::skip]
    spec.known(&[
        "minMember", "minResources", "minTaskMember", "queue", "priorityClassName", "networkTopology", "subGroupPolicy",
    ])?;
    spec.get("queue").text()?;
    minimum(spec, group)?;
    // Volcano writes these in the form of a ResourceQuota, beside the plain names.
    let is_plain = |name: &str| !["count/", "requests.", "limits."].iter().any(|prefix| name.starts_with(prefix));
    let plain = group.min_resources.iter().filter(|(name, _)| is_plain(name));
    group.min_resources = plain.map(|(name, amount)| (name.clone(), *amount)).collect();

    let tasks = spec.get("minTaskMember");
    let minimums = tasks.entries()?.map(|(task, count)| {
        count.check(validate_label_value(task))?;
        Ok((task, count.required_integer(0..=MOST)?))
    });
    let minimums = minimums.collect::<Result<Vec<_>>>()?;
    let total: u64 = minimums.iter().map(|(_, count)| u64::from(*count)).sum();
    // Volcano itself drops minimums that add up to more than minMember, and a lone task's follows from minMember.
    if minimums.len() > 1 && (1..=group.min_member.into()).contains(&total) {
        group.min_per_task = minimums.into_iter().collect();
    }
    let network = topology_markers::network(spec.get("networkTopology"), annotations, &mut group.unsupported)?;
    group.topology = network.or(group.topology.take());
    let policies = spec.get("subGroupPolicy").at_most(MAX_POLICIES)?;
    group.sub_group_policies = policies.list(|policy| sub_group_policy(policy, annotations, &mut group.unsupported))?;
    group.unsupported.dedup();
    if !spec.get("priorityClassName").text()?.is_empty() {
        spec.get("priorityClassName").warn(OWN_PRIORITY);
    }
    Ok(())
}

fn sub_group_policy(field: Field, annotations: Field, unsupported: &mut Vec<Name>) -> Result<SubGroupPolicy> {
    field.known(&["name", "subGroupSize", "minSubGroups", "labelSelector", "matchLabelKeys", "networkTopology"])?;
    Ok(SubGroupPolicy {
        selector: field.get("labelSelector").optional(label_selector)?.unwrap_or_default(),
        label_keys: field.get("matchLabelKeys").at_most(MAX_POLICIES)?.list(|key| key.name(validate_label_key))?,
        each: SubGroup {
            name: field.get("name").name(validate_label_value)?,
            minimum: field.get("subGroupSize").integer(0..=MOST)?.unwrap_or(1),
            topology: topology_markers::network(field.get("networkTopology"), annotations, unsupported)?,
        },
        min_count: field.get("minSubGroups").integer(0..=MOST)?.unwrap_or(0),
    })
}

fn native(spec: Field, group: &mut PodGroup) -> Result<()> {
    #[rustfmt::skip]
    spec.known(&[
        "schedulingPolicy", "schedulingConstraints", "resourceClaims", "disruptionMode", "priority", "priorityClassName",
        "preemptionPolicy", "parentCompositePodGroupName", "workloadRef", "podGroupTemplateRef",
    ])?;
    let policy = spec.get("schedulingPolicy").known(&["basic", "gang"])?;
    group.min_member = match (policy.get("basic").is_set(), policy.get("gang").is_set()) {
        (true, false) => 0,
        (false, true) => policy.get("gang").known(&["minCount"])?.get("minCount").required_integer(1..=MOST)?,
        _ => return Err(policy.invalid("needs exactly one of basic and gang")),
    };
    topology_markers::native(spec.get("schedulingConstraints"), &mut group.topology)?;
    if spec.get("resourceClaims").items()?.next().is_some() {
        group.unsupported.push("a group's own resourceClaims are unsupported; name the claim in each pod".into());
    }
    if !spec.get("parentCompositePodGroupName").text()?.is_empty() {
        group.unsupported.push("composite pod groups are unsupported".into());
    }
    let policy = spec.get("preemptionPolicy").choice(PREEMPTION_POLICIES)?;
    group.preemption_policy = policy.filter(|policy| *policy == PreemptionPolicy::Never);
    if spec.get("priority").integer(i32::MIN..=i32::MAX)?.unwrap_or(0) != 0 || spec.get("priorityClassName").is_set() {
        spec.get("priorityClassName").or(spec.get("priority")).warn(OWN_PRIORITY);
    }
    // A string in the first API version that had this field, and a map with one key in later ones.
    let mode = spec.get("disruptionMode");
    if mode.text().map_or_else(|_| mode.get("all").is_set(), |word| word == "PodGroup") {
        mode.warn("is not used: members past the minimum may be evicted alone");
    }
    Ok(())
}

pub(super) fn elastic_quota(key: Key, object: Field) -> Result<ElasticQuota> {
    let spec = object.get("spec").known(&["min", "max"])?;
    let min = fractional_resources(spec.get("min"), validate_label_key)?;
    let max: Resources = fractional_resources(spec.get("max"), validate_label_key)?;
    if let Some((name, most)) = max.iter().find(|(name, most)| min.amount(name) > **most) {
        return Err(spec
            .get("min")
            .get(name)
            .invalid(format!("is more than the max of {}", format_amount(name, *most))));
    }
    Ok(ElasticQuota { key, min, max })
}
