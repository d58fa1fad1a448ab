//! The queue tree, with what each queue uses. It follows from the queues, the ElasticQuotas and the pods.
//!
//! Work that is in no queue belongs to the root, and deserves nothing.

mod build;
mod dimensions;
mod membership;
mod upkeep;
mod work;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(crate) use dimensions::{Dimension, Dimensions};
use foldhash::HashMap;
pub(crate) use membership::{Membership, Objection, Protection};

use super::{NodeId, PodId, PodSlot, Rank, Template};
use crate::{Key, Name, QueueSource, Resources, Time, UsageBudget};

pub(crate) type QueueId = usize;
pub(crate) const ROOT: QueueId = 0;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Origin {
    #[default]
    Root,
    Queue(QueueSource),
    ElasticQuota,
    /// The parent of all ElasticQuotas, limited to the sum of their min.
    ElasticQuotas,
}

/// The two ways of counting use while victims leave.
#[derive(Clone, Copy)]
pub(crate) enum Ledger {
    /// As it will be: with nominees, and without pods that are leaving.
    Lasting,
    /// As it is: the other way round.
    Present,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Use {
    /// By the queue and those below it.
    pub(crate) used: i128,
    /// The same, with each child counted as at least what it has reserved.
    pub(crate) load: i128,
}

/// One queue's amounts in one dimension.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Account {
    pub(crate) reserved: i128,
    pub(crate) deserved: i128,
    pub(crate) limit: Option<i128>,
    ledgers: [Use; 2],
    /// By its own pods that may not be reclaimed.
    pub(crate) protected: i128,
    /// What its own waiting pods ask for.
    pub(crate) waiting: i128,
}

impl Account {
    pub(crate) fn by(&self, ledger: Ledger) -> Use {
        self.ledgers[ledger as usize]
    }

    /// Negative while it is below what it deserves.
    pub(crate) fn borrowed(&self) -> i128 {
        self.by(Ledger::Lasting).used - self.deserved
    }
}

#[derive(Default)]
pub(crate) struct TreeNode {
    pub(crate) name: Name,
    pub(crate) origin: Origin,
    pub(crate) parent: QueueId,
    /// The root's is 0.
    pub(crate) depth: usize,
    pub(crate) children: Vec<QueueId>,
    given_weight: u32,
    /// In thousandths, as corrected by past use.
    pub(crate) weight: u32,
    pub(crate) min_run: Duration,
    /// The field that is wrong, and how. Only a snapshot can store such a queue.
    pub(crate) fault: Option<(&'static str, String)>,
    /// Why it starts no job: it or a queue above it is paused or has a fault.
    pub(crate) obstacle: Option<Name>,
    /// Each with the dimension that it counts.
    pub(crate) budgets: Vec<(UsageBudget, usize)>,
    /// The budgets that have run out, its own and those above it, each with its queue.
    pub(crate) spent: Vec<(UsageBudget, QueueId)>,
    /// By dimension.
    pub(crate) accounts: Vec<Account>,
    /// The dimensions in which it has a quota, or a queue below it has.
    pub(crate) named: Dimensions,
    /// Those in which it or a queue above it deserves something.
    pub(crate) deserving: Dimensions,
    /// Those in which it or a queue above it has a limit, or another queue has a reservation.
    pub(crate) limited: Dimensions,
    /// How many of its own pods of each priority occupy a node.
    pub(crate) priorities: BTreeMap<i32, usize>,
    pub(crate) work: work::Work,
    /// Its own pods that wait or run. The root lists none.
    pub(crate) unfinished: BTreeMap<(Rank, Key), PodId>,
    /// Its own pods that wait.
    pub(crate) waiting: BTreeMap<(Rank, Key), PodId>,
    /// Its own pods that run, with their starts. The root lists none.
    pub(crate) running: BTreeMap<(Rank, PodId), Time>,
    /// By dimension, the first unfinished pod for which what it deserves does not suffice. Filled when asked for.
    pub(crate) first_borrowers: OnceCell<Vec<Option<(Rank, Key)>>>,
}

impl TreeNode {
    pub(crate) fn lowest_priority(&self) -> Option<i32> {
        self.priorities.keys().next().copied()
    }
}

impl std::fmt::Display for TreeNode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.origin {
            Origin::Root => f.write_str("the cluster"),
            Origin::Queue(_) => write!(f, "Queue {}", self.name),
            Origin::ElasticQuota => write!(f, "ElasticQuota {}", self.name),
            Origin::ElasticQuotas => f.write_str("all ElasticQuotas"),
        }
    }
}

pub(crate) struct Tree {
    /// Parents come before their children.
    queues: Vec<TreeNode>,
    pub(crate) dimensions: Vec<Dimension>,
    /// The dimensions in which some queue deserves something.
    pub(crate) shared: Dimensions,
    /// Those that include every node.
    pub(crate) unlabelled: Dimensions,
    by_node: Vec<Dimensions>,
    by_name: HashMap<Name, QueueId>,
    /// The queue of a job that names none.
    by_namespace: HashMap<Name, QueueId>,
    sources: Vec<QueueSource>,
    /// Whether any queue admits namespaces by their labels.
    selects_namespaces: bool,
    /// The queues with budgets whose use may have changed since [`Self::take_recharged`].
    recharged: BTreeSet<QueueId>,
    /// Nothing is counted until it has been built again.
    is_stale: bool,
    /// Advances when it is built again, which changes what a [`QueueId`] means.
    pub(crate) version: u64,
}

impl Default for Tree {
    fn default() -> Self {
        let root = TreeNode { weight: crate::Queue::DEFAULT_WEIGHT_MILLIS, ..TreeNode::default() };
        let (dimensions, shared, unlabelled, by_node, by_name, by_namespace, sources) = Default::default();
        Self {
            queues: vec![root],
            dimensions,
            shared,
            unlabelled,
            by_node,
            by_name,
            by_namespace,
            sources,
            selects_namespaces: false,
            recharged: BTreeSet::new(),
            is_stale: false,
            version: 0,
        }
    }
}

impl std::ops::Index<QueueId> for Tree {
    type Output = TreeNode;

    fn index(&self, queue: QueueId) -> &TreeNode {
        &self.queues[queue]
    }
}

impl Tree {
    /// Whether it has nothing but the root.
    pub(crate) fn is_empty(&self) -> bool {
        self.queues.len() == 1
    }

    /// Whether it has more than ElasticQuotas.
    pub(crate) fn has_queues(&self) -> bool {
        !self.by_name.is_empty()
    }

    /// Parents first.
    pub(crate) fn ids(&self) -> std::ops::Range<QueueId> {
        0..self.queues.len()
    }

    pub(crate) fn named(&self, name: &str) -> Option<QueueId> {
        self.by_name.get(name).copied()
    }

    /// From the queue up to the root, both included.
    pub(crate) fn path(&self, queue: QueueId) -> impl Iterator<Item = QueueId> {
        std::iter::successors(Some(queue), |queue| (*queue != ROOT).then(|| self.queues[*queue].parent))
    }

    pub(crate) fn is_within(&self, queue: QueueId, ancestor: QueueId) -> bool {
        self.path(queue).any(|above| above == ancestor)
    }

    pub(crate) fn common_ancestor(&self, mut a: QueueId, mut b: QueueId) -> QueueId {
        while a != b {
            let later = if a > b { &mut a } else { &mut b };
            *later = self.queues[*later].parent;
        }
        a
    }

    pub(crate) fn all_dimensions(&self) -> Dimensions {
        (0..self.dimensions.len()).collect()
    }

    pub(crate) fn has_node_kinds(&self) -> bool {
        self.unlabelled.iter().count() < self.dimensions.len()
    }

    /// The dimensions that a pod on this node counts in.
    pub(crate) fn on_node(&self, node: NodeId) -> Dimensions {
        self.by_node.get(node).copied().unwrap_or_default() | self.unlabelled
    }

    /// Those of `among` that a pod could come to count in.
    pub(crate) fn wanted_by(&self, pod: &Template, among: Dimensions) -> Dimensions {
        among.filter(|index| self.amount(&pod.demand.requests, index) > 0 && self.dimensions[index].suits(&pod.spec))
    }

    pub(crate) fn amount(&self, requests: &Resources, dimension: usize) -> i128 {
        requests.amount(&self.dimensions[dimension].resource).into()
    }

    pub(super) fn outdate(&mut self) {
        self.is_stale = true;
    }

    pub(crate) fn take_recharged(&mut self) -> impl Iterator<Item = Name> {
        std::mem::take(&mut self.recharged).into_iter().map(|queue| self.queues[queue].name.clone())
    }

    /// Adds a pod on a node to its queue's use, or takes it out when `sign` is -1.
    pub(super) fn charge(&mut self, pod: &PodSlot, node: NodeId, requests: &Resources, sign: i32) {
        if self.is_stale {
            return;
        }
        let Membership { queue, protection, .. } = pod.membership;
        let priorities = &mut self.queues[queue].priorities;
        let count = priorities.entry(pod.record.priority).or_default();
        *count = count.saturating_add_signed(sign as isize);
        if *count == 0 {
            priorities.remove(&pod.record.priority);
        }

        let lasts = !pod.is_leaving() || pod.record.stuck;
        for dimension in self.on_node(node).iter() {
            let amount = self.amount(requests, dimension) * i128::from(sign);
            if amount != 0 && lasts {
                self.add(queue, dimension, Ledger::Lasting, amount);
                self.queues[queue].accounts[dimension].protected += amount * i128::from(protection != Protection::None);
            }
            if amount != 0 && !pod.is_charged_ahead {
                self.add(queue, dimension, Ledger::Present, amount);
            }
        }
    }

    fn add(&mut self, mut queue: QueueId, dimension: usize, ledger: Ledger, amount: i128) {
        let mut more_load = amount;
        loop {
            if !self.queues[queue].budgets.is_empty() {
                self.recharged.insert(queue);
            }
            let Account { reserved, ledgers, .. } = &mut self.queues[queue].accounts[dimension];
            let Use { used, load } = &mut ledgers[ledger as usize];
            let before = (*load).max(*reserved);
            *used += amount;
            *load += more_load;
            more_load = (*load).max(*reserved) - before;
            if queue == ROOT {
                return;
            }
            queue = self.queues[queue].parent;
        }
    }

    /// Keeps each queue's lists of pods in step with a pod that was written.
    pub(super) fn relist(&mut self, previous: Option<(PodId, &PodSlot)>, current: Option<(PodId, &PodSlot)>) {
        if self.is_stale || self.is_empty() {
            return;
        }
        let runs_in_queue = |(_, pod): &(PodId, &PodSlot)| pod.is_live() && pod.membership.queue != ROOT;
        if let Some((id, pod)) = previous.filter(runs_in_queue) {
            self.queues[pod.membership.queue].running.remove(&(pod.rank(), id));
        }
        if let Some((id, pod)) = current.filter(runs_in_queue) {
            self.queues[pod.membership.queue].running.insert((pod.rank(), id), pod.start());
        }
        let is_listed = |(_, pod): &(PodId, &PodSlot)| pod.is_waiting() || pod.is_live();
        let (previous, current) = (previous.filter(is_listed).map(|(_, pod)| pod), current.filter(is_listed));
        let place = |pod: &PodSlot| (pod.rank(), pod.key().clone());
        if let Some(pod) = previous.filter(|pod| pod.is_waiting()) {
            self.queues[pod.membership.queue].waiting.remove(&place(pod));
        }
        if let Some((id, pod)) = current.filter(|(_, pod)| pod.is_waiting()) {
            self.queues[pod.membership.queue].waiting.insert(place(pod), id);
        }
        let entry = |pod: &PodSlot| (pod.membership.queue, pod.rank(), pod.template);
        if previous.map(entry) == current.map(|(_, pod)| entry(pod)) && !self.has_node_kinds() {
            return;
        }
        if let Some(pod) = previous.filter(|pod| pod.membership.queue != ROOT) {
            let queue = &mut self.queues[pod.membership.queue];
            queue.unfinished.remove(&place(pod));
            queue.first_borrowers.take();
        }
        if let Some((id, pod)) = current.filter(|(_, pod)| pod.membership.queue != ROOT) {
            let queue = &mut self.queues[pod.membership.queue];
            queue.unfinished.insert(place(pod), id);
            queue.first_borrowers.take();
        }
    }
}
