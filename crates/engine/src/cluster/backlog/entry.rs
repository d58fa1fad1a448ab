//! What the backlog keeps about one waiting job.

use crate::cluster::order::{Listing, length, needed_pods};
use crate::cluster::set_aside;
use crate::model::{Model, PodId, Rank, Signature};
use crate::plugins::allocations;
use crate::{Job, Key, Time};

/// Jobs of one shape are refused alike, so only the first of them need be tried.
pub(super) type Shape = Signature;

pub(super) struct Entry {
    pub(super) rank: Rank,
    pub(super) shape: Shape,
    pub(super) waiting: Vec<PodId>,
    pub(super) needed: Vec<PodId>,
    pub(super) victims: Vec<Key>,
    /// The longest that any of its pods declares.
    pub(super) run_seconds: Option<u64>,
    pub(super) is_nominated: bool,
    /// Every waiting pod asks for the same.
    pub(super) is_uniform: bool,
    pub(super) state: State,
    /// It is tried even if it plainly lacks room, so that its refusal is on record.
    pub(super) must_try: bool,
    /// It lost a reservation, and lets others at the room until then.
    pub(super) rests_until: Option<Time>,
}

#[derive(PartialEq, Eq)]
pub(super) enum State {
    Idle,
    /// To be put in order.
    Woken,
    Ready(Listing),
}

/// How closely jobs must agree to share a shape.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Likeness {
    /// In all but their labels, and run times of the same length.
    Loose,
    /// In their whole specs, since a filter compared labels.
    Exact,
    Unique,
}

impl Entry {
    /// `None` if none of the job's pods waits.
    pub(super) fn of(model: &Model, job: &Job) -> Option<Self> {
        let waiting = model.pods.waiting(job);
        let (first, slots) = (*waiting.first()?, || waiting.iter().map(|pod| &model.pods[*pod]));
        let requests = |pod: PodId| &model.template(pod).demand.requests;
        Some(Self {
            rank: model.pods[first].rank(),
            shape: shape(model, job, &waiting, Likeness::Loose),
            needed: needed_pods(model, job, waiting.clone()),
            victims: slots().filter_map(|pod| pod.record.state.waiting()).flat_map(|it| &it.victims).cloned().collect(),
            run_seconds: slots().try_fold(0, |longest, pod| Some(pod.record.pod.spec.run_seconds?.max(longest))),
            is_nominated: slots().all(|pod| pod.is_nominated()),
            is_uniform: slots().all(|pod| pod.template == model.pods[first].template)
                || waiting.iter().all(|pod| requests(*pod) == requests(first)),
            waiting,
            state: State::Idle,
            must_try: false,
            rests_until: None,
        })
    }
}

pub(super) fn shape(model: &Model, job: &Job, waiting: &[PodId], likeness: Likeness) -> Shape {
    let is_unlike = |pod: &PodId| {
        allocations::differ_by_pod(&model.template(*pod).spec) || model.pods[*pod].record.bind_refusals.is_some()
    };
    let is_unique = likeness == Likeness::Unique
        || model.holds.get(job).is_some()
        || set_aside::refusal(model, waiting).is_some()
        || (likeness == Likeness::Exact && model.evictions.contains_key(job))
        || model.pods.of_job(job).nth(waiting.len()).is_some()
        || waiting.iter().any(|pod| model.pods[*pod].is_nominated() || is_unlike(pod));
    if is_unique {
        return Signature::of(job);
    }
    let of_pod = |id: &PodId| {
        let (pod, template) = (&model.pods[*id], model.template(*id));
        let serial = (likeness == Likeness::Exact).then_some(template.serial);
        (
            template.shape(),
            allocations::claims_likeness(model, *id),
            serial,
            pod.record.priority,
            pod.record.pod.uid.is_empty(),
            pod.record.state.waiting().map(|it| it.forbid_preemption),
        )
    };
    let group = if let Job::Gang(key) = job { Some(model.catalog.group(key)) } else { None };
    let terms = group.map(|group| {
        group.map(|it| {
            let minimum = (it.min_member, &it.min_resources, &it.min_per_task, &it.sub_group_policies);
            (minimum, &it.topology, &it.queue, it.preemptible, it.preemption_policy, &it.unsupported)
        })
    });
    // Each run of alike members is listed once, with its length.
    let mut runs = Vec::new();
    for member in waiting.iter().map(of_pod) {
        match runs.last_mut() {
            Some((alike, count)) if *alike == member => *count += 1,
            _ => runs.push((member, 1_usize)),
        }
    }
    Signature::of((runs, terms, length(model, waiting)))
}
