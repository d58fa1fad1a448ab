//! What keeps a pod out whatever room there is: limits, others' reservations, and quota that is held.

use std::collections::BTreeMap;

use super::BindingHold;
use crate::model::{Dimensions, Ledger, Model, NodeId, Origin, PodId, Protection, QueueId, ROOT};
use crate::{Job, QueueSource, Resources};

/// Which limits a trial enforces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Limits {
    /// Both while victims leave and afterwards.
    All,
    /// Only as the cluster stands, for a nominee that was already counted.
    Present,
    /// Only those on a kind of node, once victims have left. They decide which nodes are worth clearing.
    OnNodeKinds,
    /// Only those that no eviction could satisfy.
    Fixed,
}

/// How much more a queue may use in one dimension, and which limit says so.
#[derive(Clone)]
pub(crate) struct Breach {
    pub(crate) queue: QueueId,
    pub(crate) dimension: usize,
    pub(crate) room: i128,
    /// The queue whose limit it is: this one or one above.
    pub(crate) limiter: QueueId,
    limit: i128,
    used: i128,
    /// How much of `used` is there only once nominees have taken the place of their victims. It may be negative.
    pending: i128,
    /// Idle, and reserved for other queues.
    reserved: i128,
    held: Option<(i128, Job)>,
    /// The limit is on pods that may not be reclaimed.
    is_for_protected: bool,
}

/// The tightest limit on the queue's path. `counted` is what the job being judged has been charged already.
pub(crate) fn headroom<'a>(
    model: &Model,
    queue: QueueId,
    dimension: usize,
    ledger: Ledger,
    counted: i128,
    holds: impl Iterator<Item = &'a BindingHold>,
) -> Option<Breach> {
    let tree = &model.tree;
    let (mut tightest, mut own_reserved, mut counted_load) = (None::<Breach>, 0, counted);
    // Its own idle reservations as they would be with no holds, and the load that holds add.
    let (mut own_idle, mut held) = (0, 0);
    let held_loads = held_loads(model, queue, dimension, ledger, holds);
    for limiter in tree.path(queue) {
        let account = &tree[limiter].accounts[dimension];
        let (used, load) = (account.by(ledger).used - counted, account.by(ledger).load - counted_load);
        held += held_loads.iter().filter(|(above, ..)| *above == limiter).map(|(_, load, _)| load).sum::<i128>();
        let reserved = (load - used - own_idle).max(0);
        // Nodes enforce the cluster's size, but know nothing of reservations.
        let limit =
            if limiter == ROOT && reserved > 0 { Some(tree.dimensions[dimension].capacity) } else { account.limit };
        if let Some(limit) = limit {
            let room = ((limit - load - held).max(0) + own_reserved).min(limit - used);
            if tightest.as_ref().is_none_or(|tightest| room < tightest.room) {
                let holder = held_loads.iter().find(|(above, ..)| held > 0 && tree.is_within(*above, limiter));
                let held = holder.map(|(.., job)| (held, (*job).clone()));
                tightest = Some(Breach {
                    queue,
                    dimension,
                    room,
                    limiter,
                    limit,
                    used,
                    pending: account.by(ledger).used - account.by(Ledger::Present).used,
                    reserved,
                    held,
                    is_for_protected: false,
                });
            }
        }
        own_reserved += (account.reserved - load - held).max(0);
        own_idle += (account.reserved - load).max(0);
        held = (load + held).max(account.reserved) - load.max(account.reserved);
        counted_load = account.by(ledger).load.max(account.reserved) - load.max(account.reserved);
    }
    tightest
}

/// For each hold, where its queue's path meets this one's, and the load that it adds there. What its own branch has
/// reserved and does not use is in that load already.
fn held_loads<'a>(
    model: &Model,
    queue: QueueId,
    dimension: usize,
    ledger: Ledger,
    holds: impl Iterator<Item = &'a BindingHold>,
) -> Vec<(QueueId, i128, &'a Job)> {
    let (tree, mut idle) = (&model.tree, BTreeMap::new());
    let load_of = |it: &'a BindingHold| {
        let (ancestor, mut load) = (tree.common_ancestor(it.queue, queue), tree.amount(&it.hold.amount, dimension));
        for above in tree.path(it.queue).take_while(|above| *above != ancestor) {
            let account = &tree[above].accounts[dimension];
            if account.reserved > account.by(ledger).load {
                let idle = idle.entry(above).or_insert(account.reserved - account.by(ledger).load);
                let covered = load.min(*idle);
                (*idle, load) = (*idle - covered, load - covered);
            }
        }
        (load > 0).then_some((ancestor, load, &it.job))
    };
    holds.filter(|it| it.dimensions.contains(dimension)).filter_map(load_of).collect()
}

impl Breach {
    /// As it will be once `more` is in use.
    pub(crate) fn after(self, more: i128) -> Self {
        Self { used: self.used + more, room: self.room - more, ..self }
    }

    pub(crate) fn describe(&self, model: &Model, requested: i128) -> String {
        let (tree, dimension) = (&model.tree, &model.tree.dimensions[self.dimension]);
        // Use is stated as the lists of queues and quotas show it.
        let [used, limit] = [self.used - self.pending, self.limit].map(|it| dimension.format(it));
        let limiter = &tree[self.limiter];
        let mut state = match limiter.origin {
            _ if self.is_for_protected => {
                format!("work that may not be preempted runs only within the {limit} that it deserves, and uses {used}")
            }
            Origin::ElasticQuota => format!("{used} of its max of {limit} is in use"),
            Origin::ElasticQuotas => format!("{used} of the {limit} that all quotas' min add up to is in use"),
            Origin::Root => format!("{used} of the cluster's {limit} is in use"),
            Origin::Queue(_) if self.limiter == self.queue => format!("{used} of its limit of {limit} is in use"),
            Origin::Queue(_) => format!("{used} of the limit of {limit} of {limiter} above it is in use"),
        };
        if self.pending != 0 {
            state += &format!(", and will be {} once evictions are over", dimension.format(self.used));
        }
        if self.reserved > 0 {
            state += &format!(", and {} is reserved for other queues", dimension.format(self.reserved));
        }
        if let Some((held, job)) = &self.held {
            state += &format!(", and {} is held for {job}", dimension.format(*held));
        }
        let (queue, more) = (&tree[self.queue], dimension.describe(requested).replacen(' ', " more ", 1));
        match self.queue {
            ROOT => format!("Work in no queue may not have {more}: {state}."),
            _ => format!("{queue} does not admit {more}: {state}."),
        }
    }
}

/// The kinds of node that a pod's queue lets it use.
#[derive(Default)]
pub(crate) struct NodeKinds {
    /// Limits on one kind of node that the pod would exceed, each with its request.
    exceeded: Vec<(Breach, i128)>,
    /// A node in any of the first must be in one of the second.
    required: Vec<(Dimensions, Dimensions)>,
}

impl NodeKinds {
    /// The error is a limit on every node that the pod would exceed, with its request.
    pub(crate) fn of<'a>(
        model: &Model,
        pod: PodId,
        limits: Limits,
        holds: impl Iterator<Item = &'a BindingHold> + Clone,
    ) -> Result<Self, Box<(Breach, i128)>> {
        Self::of_requests(model, pod, &model.template(pod).demand.requests, limits, holds)
    }

    /// As if the pod asked for `requests`.
    pub(crate) fn of_requests<'a>(
        model: &Model,
        pod: PodId,
        requests: &Resources,
        limits: Limits,
        holds: impl Iterator<Item = &'a BindingHold> + Clone,
    ) -> Result<Self, Box<(Breach, i128)>> {
        let (tree, mut kinds, membership) = (&model.tree, Self::default(), model.pods[pod].membership);
        let (id, queue) = (membership.queue, &tree[membership.queue]);
        let requested =
            |set: Dimensions| set.iter().map(|index| (index, tree.amount(requests, index))).filter(|it| it.1 > 0);

        for (index, request) in requested(queue.limited) {
            let is_everywhere = tree.unlabelled.contains(index);
            let ledgers: &[Ledger] = match limits {
                Limits::All => &[Ledger::Lasting, Ledger::Present],
                Limits::Present => &[Ledger::Present],
                Limits::OnNodeKinds if !is_everywhere => &[Ledger::Lasting],
                Limits::OnNodeKinds | Limits::Fixed => &[],
            };
            let too_small =
                || headroom(model, id, index, Ledger::Lasting, 0, holds.clone()).filter(|it| it.limit < request);
            let mut rooms = ledgers.iter().filter_map(|ledger| headroom(model, id, index, *ledger, 0, holds.clone()));
            match if ledgers.is_empty() { too_small() } else { rooms.find(|it| it.room < request) } {
                Some(breach) if is_everywhere => return Err(Box::new((breach, request))),
                breach => kinds.exceeded.extend(breach.map(|breach| (breach, request))),
            }
        }

        if queue.origin == Origin::Queue(QueueSource::ClusterQueue) {
            let flavors = requested(queue.named).map(|(index, _)| queue.named & tree.dimensions[index].siblings);
            kinds.required.extend(flavors.filter(|it| !it.intersects(tree.unlabelled)).map(|it| (Dimensions::ALL, it)));
        }
        if membership.protection != Protection::None && id != ROOT {
            for (index, request) in requested(tree.shared) {
                let shared = tree.shared & tree.dimensions[index].siblings;
                let within = shared.filter(|it| queue.accounts[it].protected + request <= queue.accounts[it].deserved);
                if within.is_empty() && tree.unlabelled.contains(index) {
                    let (limit, used) = (queue.accounts[index].deserved, queue.accounts[index].protected);
                    let breach = Breach {
                        queue: id,
                        dimension: index,
                        room: limit - used,
                        limiter: id,
                        limit,
                        used,
                        pending: 0,
                        reserved: 0,
                        held: None,
                        is_for_protected: true,
                    };
                    return Err(Box::new((breach, request)));
                }
                kinds.required.extend((!within.intersects(tree.unlabelled)).then_some((shared, within)));
            }
        }
        Ok(kinds)
    }

    pub(crate) fn are_all(&self) -> bool {
        self.exceeded.is_empty() && self.required.is_empty()
    }

    pub(crate) fn include(&self, model: &Model, node: NodeId) -> bool {
        let kinds = model.tree.on_node(node);
        self.exceeded.iter().all(|(breach, _)| !kinds.contains(breach.dimension))
            && self.required.iter().all(|(when, then)| !kinds.intersects(*when) || kinds.intersects(*then))
    }

    /// Why a node is not included.
    pub(crate) fn describe(&self, model: &Model, node: NodeId) -> String {
        let exceeded = self.exceeded.iter().find(|(breach, _)| model.tree.on_node(node).contains(breach.dimension));
        exceeded.map_or_else(
            || "the queue has no quota on this kind of node that the pod may use".into(),
            |(breach, request)| breach.describe(model, *request),
        )
    }
}
