//! Makes an array's jobs from the one job that a request gives.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use berth_engine::{Input, Job, JobArray, Key, Name, Object, Operator, Pod, PodGroup, PodSpec};
use berth_manifest::limits::MAX_PODS;
use berth_manifest::{GROUP_LABELS, Meter, OBJECT_BYTES, pod_bytes, validate_name};
use berth_proto::v1;

use crate::invalid::{At as _, Invalid};

/// Replaces the input's job by its copies. Its other objects stay, and the copies share them.
pub(crate) fn expand(array: &v1::JobArray, meter: &Meter, input: &mut Input) -> Result<(), Invalid> {
    let job = only_job(input)?;
    let indexes = indexes(array, input.pods.len())?;
    let member_of =
        JobArray { name: job.key().name.clone(), max_running: Some(array.max_running).filter(|cap| *cap > 0) };
    let mut pods = std::mem::take(&mut input.pods);
    change_specs(&mut pods, |spec| spec.array = Some(member_of.clone()));
    let group = if let Job::Gang(key) = &job { Some(take_group(key, input)?) } else { None };

    // A gang's copies differ in their group, and so cannot share specs. Their text is about as large as they are.
    let specs: HashMap<_, _> = pods.iter().map(|pod| (Arc::as_ptr(&pod.spec), &pod.spec)).collect();
    let own = group.as_ref().map_or(0, |group| OBJECT_BYTES + format!("{group:?}{specs:?}").len());
    meter.keep(indexes.len().saturating_mul(own + pods.iter().map(pod_bytes).sum::<usize>()))?;

    let old = &job.key().name;
    for index in indexes {
        let (name, mut copies) = (Name::from(format!("{old}-{index}")), pods.clone());
        if let Some(group) = &group {
            change_specs(&mut copies, |spec| rename_group(spec, old, &name));
            input.objects.push(Object::PodGroup(PodGroup { key: group.key.sibling(&name), ..group.clone() }));
        }
        for pod in &mut copies {
            pod.key.name = if group.is_some() { member_name(&pod.key.name, old, &name) } else { name.clone() };
            validate_name(&pod.key.name).at("array")?;
        }
        input.pods.append(&mut copies);
    }
    let mut seen = HashSet::new();
    match input.pods.iter().find(|pod| !seen.insert(&pod.key)) {
        Some(pod) => Err(Invalid::new("array", format!("two members would be named {}", pod.key))),
        None => Ok(()),
    }
}

fn only_job(input: &Input) -> Result<Job, Invalid> {
    let refuse = |problem: String| Invalid::new("array", problem);
    let job =
        input.pods.first().map(Job::of).ok_or_else(|| refuse("needs one pod or gang to make copies of".into()))?;
    if let Some(other) = input.pods.iter().map(Job::of).find(|other| *other != job) {
        return Err(refuse(format!("makes copies of one job, and the request has both {job} and {other}")));
    }
    match input.pods.iter().find(|pod| !pod.is_pending() || !pod.uid.is_empty()) {
        Some(pod) => Err(refuse(format!("Pod {} has a UID or a node, or has ended, so it cannot be copied", pod.key))),
        None => Ok(job),
    }
}

fn indexes(array: &v1::JobArray, pods_each: usize) -> Result<std::ops::Range<u32>, Invalid> {
    let pods = (array.count as usize).saturating_mul(pods_each);
    match array.first_index.checked_add(array.count) {
        _ if array.count == 0 => Err(Invalid::new("array.count", "must be at least 1")),
        _ if pods > MAX_PODS => {
            Err(Invalid::past_limit("array.count", format!("comes to {pods} pods; one request may hold {MAX_PODS}")))
        }
        Some(end) => Ok(array.first_index..end),
        None => Err(Invalid::new("array.first_index", format!("with the count, must come to at most {}", u32::MAX))),
    }
}

fn take_group(key: &Key, input: &mut Input) -> Result<PodGroup, Invalid> {
    let is_it = |object: &mut Object| matches!(object, Object::PodGroup(group) if group.key == *key);
    match input.objects.extract_if(.., is_it).last() {
        Some(Object::PodGroup(group)) => Ok(PodGroup { uid: Name::default(), ..group }),
        _ => Err(Invalid::new("array", format!("needs the PodGroup {key} in the request, to make copies of it"))),
    }
}

/// Pods that shared a spec go on sharing it.
pub fn change_specs(pods: &mut [Pod], change: impl Fn(&mut PodSpec)) {
    let mut changed = HashMap::new();
    for pod in pods {
        // The old spec is kept, so that no new one can get its address.
        let (_, new) = changed.entry(Arc::as_ptr(&pod.spec)).or_insert_with(|| {
            let mut spec = PodSpec::clone(&pod.spec);
            change(&mut spec);
            (pod.spec.clone(), Arc::new(spec))
        });
        pod.spec = new.clone();
    }
}

/// `train-worker-0` of `train` is `train-7-worker-0` in `train-7`.
fn member_name(member: &str, old: &str, new: &str) -> Name {
    let own = member.strip_prefix(old).and_then(|rest| rest.strip_prefix('-')).unwrap_or(member);
    format!("{new}-{own}").into()
}

/// Selectors by the group's label go on meaning the pod's own gang.
fn rename_group(spec: &mut PodSpec, old: &Name, new: &Name) {
    spec.group = Some(new.clone());
    for label in GROUP_LABELS {
        if spec.labels.get(label) == Some(old) {
            spec.labels.insert(label, new.clone());
        }
    }
    let terms = [&mut spec.affinity, &mut spec.anti_affinity]
        .into_iter()
        .flat_map(|it| it.required.iter_mut().chain(it.preferred.iter_mut().map(|it| &mut it.term)));
    let selectors = terms.map(|term| &mut term.selector).chain(spec.spread.iter_mut().map(|it| &mut it.selector));
    for requirement in selectors.flatten().flat_map(|it| &mut it.0).filter(|it| GROUP_LABELS.contains(&&*it.key)) {
        if let Operator::In(values) | Operator::NotIn(values) = &mut requirement.operator {
            values.iter_mut().filter(|value| *value == old).for_each(|value| value.clone_from(new));
        }
    }
}
