//! Typed groups and pod sets, made into the objects that manifests would have given.

use std::collections::HashSet;
use std::sync::Arc;

use berth_engine::{
    Container, Key, Name, Object, Pod, PodGroup, PodSpec, QueueRef, SubGroup, TaintEffect, Toleration, Topology,
};
use berth_manifest::limits::{MAX_ENTRIES, MAX_PODS, MAX_RESOURCES, MAX_WARNINGS};
use berth_manifest::{
    Meter, OBJECT_BYTES, QUEUE_LABEL, Requests, check_levels, labelled_queue, pod_bytes, read_metered_pod_template,
    validate_label_key, validate_label_value, validate_name, validate_pod_group, validate_resource_name, validate_uid,
};
use berth_proto::v1;

use crate::invalid::{At as _, Invalid};
use crate::names::parse_key;
use crate::read::Read;
use crate::values::{check_length, parse_labels, parse_quantities, parse_time_limit};

const GROUP_LABEL: &str = berth_manifest::GROUP_LABELS[0];

/// Refuses too many members before anything is allocated for them.
pub(crate) fn count_members(gangs: &[v1::Gang]) -> Result<usize, Invalid> {
    let members: u64 = gangs.iter().map(size).sum();
    if members > MAX_PODS as u64 {
        let problem = format!("the pod sets' counts come to {members}; one request may hold {MAX_PODS} pods");
        return Err(Invalid::past_limit("gangs", problem));
    }
    Ok(members as usize)
}

fn size(gang: &v1::Gang) -> u64 {
    gang.pod_sets.iter().map(|set| u64::from(set.count)).sum()
}

/// [`count_members`] must have passed.
pub(crate) fn add_gangs(gangs: &[v1::Gang], meter: &Meter, read: &mut Read) -> Result<(), Invalid> {
    if gangs.is_empty() {
        return Ok(());
    }
    for (index, gang) in gangs.iter().enumerate() {
        add_gang(gang, meter, read).map_err(|invalid| invalid.within(format_args!("gangs[{index}]")))?;
    }
    let groups = read.input.objects.iter().filter_map(|object| match object {
        Object::PodGroup(group) => Some(&group.key),
        _ => None,
    });
    check_distinct("PodGroup", groups)?;
    check_distinct("Pod", read.input.pods.iter().map(|pod| &pod.key))
}

fn check_distinct<'a>(kind: &str, mut keys: impl Iterator<Item = &'a Key>) -> Result<(), Invalid> {
    let mut seen = HashSet::new();
    match keys.find(|key| !seen.insert(*key)) {
        Some(key) => Err(Invalid::new("gangs", format!("{kind} {key} is given twice"))),
        None => Ok(()),
    }
}

fn add_gang(gang: &v1::Gang, meter: &Meter, read: &mut Read) -> Result<(), Invalid> {
    let key = parse_key("group", &gang.group)?;
    if gang.pod_sets.is_empty() {
        return Err(Invalid::new("pod_sets", "a gang needs at least one pod set"));
    }
    for (field, name) in [("priority_class", &gang.priority_class), ("scheduler_name", &gang.scheduler_name)] {
        if !name.is_empty() {
            validate_name(name).at(field)?;
        }
    }
    let mut group = match &gang.spec {
        Some(spec) => group(key, spec)?,
        None => PodGroup { key, min_member: size(gang) as u32, ..PodGroup::default() },
    };
    for (index, set) in gang.pod_sets.iter().enumerate() {
        add_set(gang, &mut group, set, meter, read)
            .map_err(|invalid| invalid.within(format_args!("pod_sets[{index}]")))?;
    }
    meter.keep(OBJECT_BYTES)?;
    read.input.objects.push(Object::PodGroup(group));
    Ok(())
}

fn add_set(
    gang: &v1::Gang,
    group: &mut PodGroup,
    set: &v1::PodSet,
    meter: &Meter,
    read: &mut Read,
) -> Result<(), Invalid> {
    let PodGroup { key: group, queue: group_queue, .. } = group;
    let last = set.count.checked_sub(1).ok_or_else(|| Invalid::new("count", "must be at least 1"))?;
    let member_name = |index: u32| Name::from(format!("{}-{}-{index}", group.name, set.name));
    validate_name(&set.name).at("name")?;
    validate_name(&member_name(last)).at("name")?;

    let mut spec =
        if set.template.is_empty() { plain_spec(set)? } else { template_spec(set, meter, &mut read.warnings)? };
    if let Some(other) = spec.group.as_ref().filter(|other| **other != group.name) {
        return Err(Invalid::new("template", format!("joins the PodGroup {other}, not {}", group.name)));
    }
    spec.group = Some(group.name.clone());
    if validate_label_value(&group.name).is_ok() {
        spec.labels.insert(GROUP_LABEL, group.name.clone());
    }
    if let Some(seconds) = parse_time_limit("run_time", set.run_time.as_ref())? {
        spec.run_seconds = Some(seconds.into());
    }
    join_queue(set, &mut spec, group_queue)?;
    spec.preemptible = set.preemptible.or(spec.preemptible);
    spec.checkpoint_seconds =
        parse_time_limit("checkpoint_interval", set.checkpoint_interval.as_ref())?.or(spec.checkpoint_seconds);
    if !gang.priority_class.is_empty() {
        (spec.priority_class, spec.priority) = (Some(gang.priority_class.as_str().into()), None);
    }
    spec.priority = gang.priority.or(spec.priority);
    if !gang.scheduler_name.is_empty() {
        spec.scheduler_name = gang.scheduler_name.as_str().into();
    }

    let mut member = Pod { key: group.sibling(&member_name(last)), spec: Arc::new(spec), ..Pod::default() };
    meter.keep(set.count as usize * pod_bytes(&member))?;
    let sub_group = sub_group(set)?;
    let size = if set.sub_group_size == 0 { set.count } else { set.sub_group_size };
    if sub_group.is_some() {
        // Each has a spec of its own, which is about as large as its text.
        meter.keep((set.count / size) as usize * (OBJECT_BYTES + format!("{:?}", member.spec).len()))?;
    }
    for index in 0..set.count {
        if let Some(each) = sub_group.as_ref().filter(|_| index % size == 0) {
            let name = format!("{}[{index}..{}]", set.name, index + size).into();
            Arc::make_mut(&mut member.spec).sub_groups = vec![SubGroup { name, ..each.clone() }];
        }
        read.input.pods.push(Pod { key: group.sibling(&member_name(index)), ..member.clone() });
    }
    Ok(())
}

/// What each of the set's sub-groups is like, if it has any.
fn sub_group(set: &v1::PodSet) -> Result<Option<SubGroup>, Invalid> {
    if set.count.checked_rem(set.sub_group_size).is_some_and(|rest| rest > 0) {
        return Err(Invalid::new("sub_group_size", format!("does not divide the count of {}", set.count)));
    }
    let topology = set.topology.as_ref().map(|given| topology("topology.levels", given)).transpose()?;
    topology.iter().try_for_each(|topology| check_levels(&topology.levels)).at("topology.levels")?;
    let minimum = set.sub_group_size;
    Ok((minimum > 1 || topology.is_some()).then(|| SubGroup { name: Name::default(), minimum, topology }))
}

/// The queue that a set names is its whole gang's.
fn join_queue(set: &v1::PodSet, spec: &mut PodSpec, group_queue: &mut Option<QueueRef>) -> Result<(), Invalid> {
    if let Some(queue) = parse_queue_name("queue", &set.queue)? {
        spec.queue = Some(queue);
        if validate_label_value(&set.queue).is_ok() {
            spec.labels.insert(QUEUE_LABEL, set.queue.as_str().into());
        }
    }
    let Some(QueueRef::Berth(own)) = &spec.queue else { return Ok(()) };
    match group_queue.get_or_insert_with(|| QueueRef::Berth(own.clone())) {
        QueueRef::Berth(other) if other != own => {
            Err(Invalid::new("queue", format!("is {own}, but the gang is in the queue {other}")))
        }
        _ => Ok(()),
    }
}

fn parse_queue_name(field: &str, name: &str) -> Result<Option<QueueRef>, Invalid> {
    if name.is_empty() {
        return Ok(None);
    }
    validate_name(name).at(field)?;
    Ok(Some(QueueRef::Berth(name.into())))
}

fn plain_spec(set: &v1::PodSet) -> Result<PodSpec, Invalid> {
    check_length("tolerations", set.tolerations.len(), MAX_ENTRIES)?;
    let tolerations = set.tolerations.iter().enumerate().map(|(index, given)| {
        toleration(given).map_err(|invalid| invalid.within(format_args!("tolerations[{index}]")))
    });
    check_length("requests", set.requests.len(), MAX_RESOURCES)?;
    let mut requests = Requests::default();
    for (name, text) in &set.requests {
        validate_resource_name(name).at("requests")?;
        requests.add(name, text).at(format_args!("requests[{name}]"))?;
    }
    let labels = parse_labels("labels", &set.labels)?;
    let tolerations: Vec<_> = tolerations.collect::<Result<_, _>>()?;
    Ok(PodSpec {
        queue: labelled_queue(&labels),
        labels,
        node_selector: parse_labels("node_selector", &set.node_selector)?,
        stays_on_lost_node: tolerations.iter().any(Toleration::tolerates_node_loss),
        tolerations,
        unsupported: requests.unsupported(),
        containers: vec![Container { requests: requests.amounts, ..Container::default() }],
        gpu_fraction: requests.gpu_fraction,
        ..PodSpec::default()
    })
}

fn template_spec(set: &v1::PodSet, meter: &Meter, warnings: &mut Vec<String>) -> Result<PodSpec, Invalid> {
    let plain_fields = [
        ("requests", set.requests.len()),
        ("labels", set.labels.len()),
        ("node_selector", set.node_selector.len()),
        ("tolerations", set.tolerations.len()),
    ];
    if let Some((field, _)) = plain_fields.into_iter().find(|(_, entries)| *entries > 0) {
        return Err(Invalid::new(field, "cannot be given beside a template; put them in it"));
    }
    let (spec, noted) = read_metered_pod_template(set.template.as_bytes(), meter).map_err(|error| {
        let field = ["template", &error.field].join(if error.field.is_empty() { "" } else { "." });
        Invalid::from(berth_manifest::Error { field, ..error })
    })?;
    let room = MAX_WARNINGS.saturating_sub(warnings.len());
    warnings.extend(noted.into_iter().take(room).map(|warning| format!("pod set {}: {warning}", set.name)));
    Ok(spec)
}

fn toleration(given: &v1::Toleration) -> Result<Toleration, Invalid> {
    let key = Some(given.key.as_str()).filter(|key| !key.is_empty());
    key.map(validate_label_key).transpose().at("key")?;
    given.value.as_deref().map(validate_label_value).transpose().at("value")?;
    if key.is_none() && given.value.is_some() {
        return Err(Invalid::new("value", "must be omitted when the key is empty"));
    }
    let effect = match given.effect.as_str() {
        "" => None,
        "NoSchedule" => Some(TaintEffect::NoSchedule),
        "PreferNoSchedule" => Some(TaintEffect::PreferNoSchedule),
        "NoExecute" => Some(TaintEffect::NoExecute),
        _ => return Err(Invalid::new("effect", "must be NoSchedule, PreferNoSchedule, NoExecute or empty")),
    };
    Ok(Toleration { key: key.map(Name::from), value: given.value.as_deref().map(Name::from), effect })
}

/// Reads a group's name, UID and spec. Its status is output only.
pub fn parse_pod_group(field: &str, given: &v1::PodGroup) -> Result<PodGroup, Invalid> {
    let parse = || {
        validate_uid(&given.uid).at("uid")?;
        let key = parse_key("group", &given.group)?;
        let group = group(key, given.spec.as_ref().unwrap_or(&v1::PodGroupSpec::default()))?;
        Ok(PodGroup { uid: given.uid.as_str().into(), ..group })
    };
    parse().map_err(|invalid: Invalid| invalid.within(field))
}

fn group(key: Key, spec: &v1::PodGroupSpec) -> Result<PodGroup, Invalid> {
    let group = PodGroup {
        key,
        min_member: (spec.min_member.try_into())
            .map_err(|_| Invalid::new("spec.min_member", "minMember must not be negative"))?,
        min_resources: parse_quantities("spec.min_resources", &spec.min_resources)?,
        schedule_timeout_seconds: parse_time_limit("spec.schedule_timeout", spec.schedule_timeout.as_ref())?,
        topology: spec.topology.as_ref().map(|given| topology("spec.topology.levels", given)).transpose()?,
        queue: parse_queue_name("spec.queue", spec.queue())?,
        preemptible: spec.preemptible,
        ..PodGroup::default()
    };
    if group.min_member == 0 && group.min_resources.is_empty() {
        return Err(Invalid::new("spec.min_member", "minMember must be at least 1, unless minResources is given"));
    }
    // What is left to the reader's rules: those that a manifest's topology obeys.
    validate_pod_group(&group).map_err(|error| Invalid::new("spec", error.problem))?;
    Ok(group)
}

fn topology(field: &str, given: &v1::Topology) -> Result<Topology, Invalid> {
    if given.levels.is_empty() {
        return Err(Invalid::new(field, "must name at least one node label"));
    }
    check_length(field, given.levels.len(), MAX_ENTRIES)?;
    given.levels.iter().try_for_each(|level| validate_label_key(level)).at(field)?;
    Ok(Topology { levels: given.levels.iter().map(Name::from).collect(), required: given.required })
}
