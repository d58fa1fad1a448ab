//! What a job is owed.

use super::holds::{Held, held_ahead};
use crate::model::{Dimensions, Model, PodId, QueueId, ROOT, Rank};
use crate::{Borrowers, Job, Key, QueuePolicy, Resources};

/// Owed jobs go first, since they could take the room back from the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Class {
    /// Its own queue deserves all that it asks for.
    Owed,
    /// It is owed only some resources, or only through a queue above its own.
    PartlyOwed,
    Borrowing,
}

/// What a job asks for: the pods that must start together, or the amount that is held for it.
#[derive(Clone, Copy)]
pub(crate) enum Demand<'a> {
    Pods(&'a [PodId]),
    Held(PodId, &'a Resources),
}

impl Demand<'_> {
    fn pods(&self) -> &[PodId] {
        match self {
            Self::Pods(pods) => pods,
            Self::Held(pod, _) => std::slice::from_ref(pod),
        }
    }

    /// Those of `among` that it could come to count in.
    pub(super) fn wanted(&self, model: &Model, among: Dimensions) -> Dimensions {
        match self {
            Self::Pods(pods) => {
                let kinds = pods.chunk_by(|a, b| model.pods[*a].template == model.pods[*b].template);
                kinds.fold(Dimensions::NONE, |all, alike| all | model.tree.wanted_by(model.template(alike[0]), among))
            }
            // A gang's first member, such as its launcher, need not ask for what the others do.
            Self::Held(pod, amount) => among.filter(|index| {
                model.tree.amount(amount, index) > 0 && model.tree.dimensions[index].suits(&model.template(*pod).spec)
            }),
        }
    }

    fn amount(&self, model: &Model, dimension: usize) -> i128 {
        match self {
            Self::Pods(pods) => {
                pods.iter().map(|pod| model.tree.amount(&model.template(*pod).demand.requests, dimension)).sum()
            }
            Self::Held(_, amount) => model.tree.amount(amount, dimension),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Entitlement {
    pub(crate) queue: QueueId,
    /// The shared dimensions that it asks for.
    pub(crate) wanted: Dimensions,
    /// For each queue from its own upward, the dimensions in which that queue or one below stays within what it deserves.
    owed: Vec<Dimensions>,
    /// Those in which it is among the earliest jobs of its queue, under [`Borrowers::LatestJobs`].
    pub(crate) senior: Dimensions,
    /// For each dimension in which its queue or one above deserves something: what it asks for, and what is held ahead of it.
    counted: Vec<(usize, i128, i128)>,
}

impl Entitlement {
    pub(crate) fn of(model: &Model, policy: &QueuePolicy, job: &Job, demand: Demand) -> Self {
        Self::among(model, policy, job, demand, model.holds.with_holders(&model.pods))
    }

    /// `holds` must include all those of the job's own queue.
    pub(super) fn among<'a>(
        model: &Model,
        policy: &QueuePolicy,
        job: &Job,
        demand: Demand,
        holds: impl Iterator<Item = Held<'a>> + Clone,
    ) -> Self {
        let (tree, pods) = (&model.tree, demand.pods());
        let Some(first) = pods.first().map(|pod| &model.pods[*pod]).filter(|pod| pod.membership.queue != ROOT) else {
            return Self::default();
        };
        let queue = first.membership.queue;
        let wanted = demand.wanted(model, tree.shared);
        let deserving = wanted & tree[queue].deserving;
        if deserving.is_empty() {
            return Self { queue, wanted, ..Self::default() };
        }

        let last = pods.iter().max_by_key(|pod| (model.pods[**pod].rank(), model.pods[**pod].key()));
        let senior = last.map_or(Dimensions::NONE, |pod| senior_in(model, policy, *pod, deserving));
        let (mut owed, mut counted) = (vec![senior; tree[queue].depth], Vec::new());
        for dimension in deserving.iter() {
            let (asked, held) =
                (demand.amount(model, dimension), held_ahead(model, job, first, dimension, holds.clone()));
            counted.push((dimension, asked, held));
            let more = asked + held;
            let stays_within = |above: QueueId| tree[above].accounts[dimension].borrowed() + more <= 0;
            let lowest = tree.path(queue).take(owed.len()).position(stays_within).unwrap_or(owed.len());
            owed[lowest..].iter_mut().for_each(|set| *set = *set | Dimensions::only(dimension));
        }
        Self { queue, wanted, owed, senior, counted }
    }

    /// The dimensions in which it may reclaim from somebody.
    pub(crate) fn owed(&self) -> Dimensions {
        self.owed.last().copied().unwrap_or_default()
    }

    /// Those in which it may reclaim from a queue whose path meets its own at this depth.
    pub(crate) fn owed_below(&self, depth: usize) -> Dimensions {
        self.owed.len().checked_sub(depth + 1).map_or(Dimensions::NONE, |index| self.owed[index])
    }

    /// The dimensions in which another job could come to reclaim from it.
    pub(crate) fn borrowed(&self, model: &Model) -> Dimensions {
        self.exposed(model) - self.owed.first().copied().unwrap_or_default()
    }

    /// A pod that uses nothing shared can still be in the way.
    fn exposed(&self, model: &Model) -> Dimensions {
        if self.wanted.is_empty() { model.tree.shared } else { self.wanted }
    }

    /// Whether it would have a ground to reclaim from the other, if that ran.
    pub(crate) fn could_reclaim_from(&self, model: &Model, other: &Self) -> bool {
        if self.queue == other.queue {
            return self.senior.intersects(other.exposed(model) - other.senior);
        }
        let depth = model.tree[model.tree.common_ancestor(self.queue, other.queue)].depth;
        self.owed_below(depth).intersects(other.exposed(model) - other.owed_below(depth))
    }

    pub(crate) fn class(&self, model: &Model) -> Class {
        let own = self.owed.first().copied().unwrap_or_default();
        if self.owed().is_empty() {
            Class::Borrowing
        } else if (self.wanted & model.tree[self.queue].deserving)
            .iter()
            .all(|index| model.tree.dimensions[index].siblings.intersects(own))
        {
            Class::Owed
        } else {
            Class::PartlyOwed
        }
    }

    /// The one to give numbers for.
    fn telling_dimension(&self, model: &Model) -> Option<usize> {
        [self.owed(), self.wanted & model.tree[self.queue].deserving, self.wanted]
            .into_iter()
            .find_map(|set| set.iter().next())
    }

    /// What was added to that use to judge the job, as the start of a clause.
    pub(crate) fn describe_demand(&self, model: &Model) -> Option<String> {
        let index = self.telling_dimension(model)?;
        let (_, asked, held) = self.counted.iter().find(|(dimension, ..)| *dimension == index)?;
        let [asked, ahead] = [asked, held].map(|amount| model.tree.dimensions[index].format(*amount));
        let ahead = if *held > 0 { format!(" and the {ahead} held for jobs ahead of it") } else { String::new() };
        Some(format!("with the {asked} that it asks for{ahead}, "))
    }

    /// Its queue's use against what that deserves, as a clause. `None` for work in no queue.
    pub(crate) fn describe(&self, model: &Model) -> Option<String> {
        let queue = Some(&model.tree[self.queue]).filter(|_| self.queue != ROOT)?;
        let Some(index) = self.telling_dimension(model) else {
            return Some(format!("{queue} deserves nothing of what the job asks for"));
        };
        let owner = model.tree.path(self.queue).zip(&self.owed).find(|(_, owed)| owed.contains(index));
        Some(super::shares::describe_use(model, owner.map_or(self.queue, |(owner, _)| owner), index))
    }
}

/// Whether any waiting job of the queue could be owed one of these dimensions.
pub(crate) fn could_be_owed(model: &Model, policy: &QueuePolicy, queue: QueueId, among: Dimensions) -> bool {
    let (tree, among) = (&model.tree, among & model.tree[queue].deserving);
    let is_below =
        |index: usize| tree.path(queue).any(|above| above != ROOT && tree[above].accounts[index].borrowed() < 0);
    let first = tree[queue].waiting.values().next();
    first.is_some_and(|first| among.iter().any(is_below) || !senior_in(model, policy, *first, among).is_empty())
}

/// Those of `among` in which the pod comes before its queue's first borrower.
pub(crate) fn senior_in(model: &Model, policy: &QueuePolicy, pod: PodId, among: Dimensions) -> Dimensions {
    let pod = &model.pods[pod];
    let queue = &model.tree[pod.membership.queue];
    if policy.borrowers == Borrowers::AnyJob || pod.membership.queue == ROOT {
        return Dimensions::NONE;
    }
    let firsts = queue.first_borrowers.get_or_init(|| first_borrowers(model, pod.membership.queue));
    let place = (pod.rank(), pod.key());
    among.filter(|index| {
        queue.accounts[index].deserved > 0 && firsts[index].as_ref().is_none_or(|(rank, key)| place < (*rank, key))
    })
}

fn first_borrowers(model: &Model, id: QueueId) -> Vec<Option<(Rank, Key)>> {
    let (tree, queue) = (&model.tree, &model.tree[id]);
    let mut left: Vec<i128> = queue.accounts.iter().map(|account| account.deserved).collect();
    let mut open = queue.deserving.filter(|index| left[index] > 0);
    let mut firsts = vec![None; left.len()];
    for (place, &pod) in &queue.unfinished {
        if open.is_empty() {
            break;
        }
        let template = model.template(pod);
        // The record's node, since a trial must not change who is senior.
        let node = model.pods[pod].record.state.assignment().and_then(|it| model.nodes.id(&it.node));
        let counts_in = match node {
            _ if !template.spec.gates.is_empty() => Dimensions::NONE,
            Some(node) if tree.has_node_kinds() => open & tree.on_node(node),
            _ => tree.wanted_by(template, open),
        };
        for index in counts_in.iter() {
            left[index] -= tree.amount(&template.demand.requests, index);
            if left[index] < 0 {
                open = open - Dimensions::only(index);
                firsts[index] = Some(start_of_split_gang(model, pod).unwrap_or_else(|| place.clone()));
            }
        }
    }
    firsts
}

/// The gang's first member, if too few come before `pod` to make its minimum.
fn start_of_split_gang(model: &Model, pod: PodId) -> Option<(Rank, Key)> {
    let group = model.catalog.group(&model.pods[pod].record.pod.group()?)?;
    let members = model.pods.members(&group.key).map(|member| &model.pods[member]);
    let places = members.filter(|it| it.is_waiting() || it.is_live()).map(|it| (it.rank(), it.key()));
    let earlier: Vec<_> = places.filter(|place| *place < (model.pods[pod].rank(), model.pods[pod].key())).collect();
    let (rank, key) = earlier.iter().min().filter(|_| earlier.len() < group.minimum() as usize)?;
    Some((*rank, (*key).clone()))
}
