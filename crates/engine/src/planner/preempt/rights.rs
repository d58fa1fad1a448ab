//! Whom a job may evict, and on what ground.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;

use super::cost::{Level, spent_budgets};
use crate::model::{Dimensions, Model, NodeId, Origin, PodId, PodSlot, Protection, QueueId, ROOT, Rank, Template};
use crate::sharing::{Borrowings, Demand, Entitlement, above_share, hold_due, may_preempt, outranks_any, senior_in};
use crate::{Context, Job, Key, PodState, Resources, Time};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ground {
    /// It is on its way out already.
    Leaving,
    /// It uses room that was held for the job.
    Lent,
    /// It borrows in these dimensions, in which the job is owed.
    Reclaim(Dimensions),
    Priority,
}

/// What follows from who the job is.
pub(super) struct Rights {
    pub(super) job: Job,
    pub(super) entitlement: Entitlement,
    pub(super) queue: QueueId,
    /// That of its lowest member.
    pub(super) priority: i32,
    rank: Rank,
    /// Work of its own queue that started after this is safe from its priority: it went first because it was owed its
    /// room, and would otherwise be evicted as soon as it had started. That ends once the job is due a hold.
    overtaken_since: Option<Time>,
    /// The jobs that have evicted it.
    banned: Vec<Job>,
    /// It is a lone pod in a cluster with no queues, and gets kube-scheduler's victims.
    pub(super) is_plain: bool,
    pub(super) has_hold: bool,
}

impl Rights {
    /// `None` if these pods, which must start together, may evict nobody.
    pub(super) fn of(model: &Model, context: &Context, job: &Job, pods: &[PodId]) -> Option<Self> {
        let lowest = *pods.iter().min_by_key(|pod| model.pods[**pod].record.priority)?;
        let entitlement = Entitlement::of(model, context.config.queue(), job, Demand::Pods(pods));
        let has_hold = model.holds.get(job).is_some();
        let has_ground = has_hold || !entitlement.owed().is_empty() || outranks_any(model, lowest);
        if !has_ground || !pods.iter().all(|pod| may_preempt(model, context.config, *pod)) {
            return None;
        }
        let (pod, queue) = (&model.pods[lowest], model.pods[lowest].membership.queue);
        let deserving = entitlement.wanted & model.tree[queue].deserving;
        let is_within =
            !deserving.is_empty() && deserving.iter().all(|index| model.tree[queue].accounts[index].borrowed() <= 0);
        let is_overdue =
            || hold_due(model, context.config, job, pods, pod.rank().since).is_some_and(|due| due <= context.now);
        let may_be_overtaken = is_within && entitlement.owed().is_empty() && !has_hold && !is_overdue();
        Some(Self {
            job: job.clone(),
            queue,
            priority: pod.record.priority,
            rank: pod.rank(),
            overtaken_since: may_be_overtaken.then(|| pod.rank().since),
            banned: model.evictions.get(job).map(|past| past.by.clone()).unwrap_or_default(),
            is_plain: model.tree.is_empty() && matches!(job, Job::Pod(_)),
            has_hold,
            entitlement,
        })
    }

    pub(super) fn bans_any(&self) -> bool {
        !self.banned.is_empty()
    }
}

/// A queue as the job sees it.
#[derive(Clone, Copy)]
pub(super) struct Lender {
    /// Where its path meets the job's.
    pub(super) ancestor: QueueId,
    /// The dimensions in which the job may reclaim from it.
    pub(super) borrowing: Dimensions,
    pub(super) level: Level,
}

/// What evicting from a running gang entails.
pub(super) struct Standing {
    pub(super) spares: usize,
    /// Its members on nodes, unless one of them may not be evicted on any ground.
    pub(super) members: Option<Rc<[PodId]>>,
    pub(super) top_priority: i32,
    pub(super) lost: i64,
    has_system_pod: bool,
    senior: Dimensions,
}

impl Standing {
    /// Whether a ground for evicting one member reaches all of them.
    pub(super) fn yields_to(&self, ground: Ground, rights: &Rights) -> bool {
        self.members.is_some()
            && match ground {
                Ground::Leaving | Ground::Lent => !self.has_system_pod && self.top_priority <= rights.priority,
                Ground::Reclaim(dimensions) => !self.has_system_pod && !(dimensions - self.senior).is_empty(),
                Ground::Priority => self.top_priority < rights.priority,
            }
    }
}

/// What one search has worked out, and keeps from one member to the next.
#[derive(Default)]
pub(super) struct Memo {
    /// How many evictions each disruption budget has yet to learn of.
    pub(super) spent: BTreeMap<Key, i32>,
    /// By queue.
    lenders: Vec<Option<Lender>>,
    borrowings: Borrowings,
    pub(super) gangs: HashMap<Key, Standing>,
    /// By template. 0 is not known yet.
    pub(super) sizes: Vec<i64>,
    /// When the first pod that its minimum run time protected will have had it.
    pub(super) alarm: Option<Time>,
    /// A pod was safe from this job that would not be from another of its shape.
    pub(super) is_particular: bool,
    /// How often victims have been chosen, for a member or for a deficit.
    pub(super) choices: usize,
    /// A victim was left out that could have gone in the place of others: for its gang's spares, or for what its queue borrows.
    pub(super) has_passed_over: bool,
}

impl Memo {
    /// For when a queue's use has changed in the trial.
    pub(super) fn forget_lenders(&mut self) {
        self.lenders.clear();
        self.borrowings.clear();
    }

    /// Forgets what depends on the trial. `victims` have been vacated in it.
    pub(super) fn reset(&mut self, model: &Model, victims: impl Iterator<Item = PodId>) {
        self.forget_lenders();
        self.gangs.clear();
        self.spent = spent_budgets(model, victims);
    }
}

/// The revision that gave the pod a node on which it has not been seen yet.
pub(super) fn assigned_at(pod: &PodSlot) -> Option<u64> {
    let is_unseen = !matches!(pod.record.state, PodState::Bound(_)) && !pod.record.evicted;
    pod.record.decision.filter(|_| is_unseen).map(|id| id.revision)
}

/// Those of `among` in which the node lacks room for `requests`, even once the pods that are leaving have left.
pub(super) fn short_on(model: &Model, node: NodeId, requests: &Resources, among: Dimensions) -> Dimensions {
    let tree = &model.tree;
    (among & tree.on_node(node)).filter(|index| {
        let asked = tree.amount(requests, index);
        let lack = asked - i128::from(model.nodes.free(node, &tree.dimensions[index].resource));
        let pods = model.nodes.pods(node).iter();
        let leaving = pods.filter(|id| model.pods[**id].is_leaving() && !model.pods[**id].record.stuck);
        asked > 0 && lack > 0 && lack > leaving.map(|id| tree.amount(&model.template(*id).demand.requests, index)).sum()
    })
}

/// Judges victims for one job, in the trial as it stands.
pub(super) struct Selection<'a> {
    pub(super) model: &'a Model,
    pub(super) context: &'a Context<'a>,
    pub(super) rights: &'a Rights,
    pub(super) memo: &'a mut Memo,
}

impl Selection<'_> {
    /// The dimensions in which `pod` may reclaim on this node.
    pub(super) fn owed_on(&self, pod: &Template, node: NodeId) -> Dimensions {
        let Rights { entitlement, queue, .. } = self.rights;
        if entitlement.owed().is_empty() {
            return Dimensions::NONE;
        }
        let short = short_on(self.model, node, &pod.demand.requests, self.model.tree[*queue].deserving);
        self.owed_if_short_of(short, self.model.tree.on_node(node))
    }

    /// A job reclaims what it is short of, if it is owed all of that. What its queue has no claim to does not count.
    pub(super) fn owed_if_short_of(&self, short: Dimensions, on_nodes: Dimensions) -> Dimensions {
        let (tree, entitlement) = (&self.model.tree, &self.rights.entitlement);
        let is_owed = |index: usize| tree.dimensions[index].siblings.intersects(entitlement.owed() & on_nodes);
        match short & entitlement.wanted & tree[self.rights.queue].deserving {
            Dimensions::NONE => on_nodes,
            short if short.iter().all(is_owed) => short,
            _ => Dimensions::NONE,
        }
    }

    /// Why the pod may be evicted, when the job may reclaim in `owed`.
    pub(super) fn ground(&mut self, id: PodId, owed: Dimensions) -> Option<Ground> {
        let (model, rights) = (self.model, self.rights);
        let (pod, queue) = (&model.pods[id], model.pods[id].membership.queue);
        if pod.is_leaving() {
            return (!pod.record.stuck).then_some(Ground::Leaving);
        }

        let is_outranked = pod.record.priority < rights.priority && (queue == rights.queue || queue == ROOT);
        let ground =
            if rights.has_hold && pod.record.state.assignment().is_some_and(|it| it.lent_by.contains(&rights.job)) {
                Ground::Lent
            } else if let Some(dimensions) = self.reclaimable(id, owed) {
                Ground::Reclaim(dimensions)
            } else if is_outranked
                && queue == rights.queue
                && rights.overtaken_since.is_some_and(|since| pod.start() > since)
            {
                self.memo.is_particular = true;
                return None;
            } else {
                is_outranked.then_some(Ground::Priority)?
            };
        if matches!(ground, Ground::Reclaim(_)) && self.could_displace_in_turn(id) {
            return None;
        }
        (!self.is_safe(pod)).then_some(ground)
    }

    /// Jobs that are each owed a resource which the next one borrows would displace each other in a circle. So among
    /// those, one that has lost its place before displaces only jobs that are behind it by priority and age.
    pub(super) fn could_displace_in_turn(&mut self, id: PodId) -> bool {
        let (model, pod) = (self.model, &self.model.pods[id]);
        if !(pod.is_nominated() && self.rights.bans_any() && pod.rank() < self.rights.rank) {
            return false;
        }
        let deserved = model.tree.wanted_by(model.template(id), model.tree[pod.membership.queue].deserving);
        let has_claim = !(deserved - self.lender(pod.membership.queue).borrowing).is_empty();
        self.memo.is_particular |= has_claim;
        has_claim
    }

    fn reclaimable(&mut self, id: PodId, owed: Dimensions) -> Option<Dimensions> {
        let (model, tree, pod) = (self.model, &self.model.tree, &self.model.pods[id]);
        if owed.is_empty() || pod.membership.protection != Protection::None {
            return None;
        }
        let borrowed = self.lender(pod.membership.queue).borrowing & owed & tree.on_node(pod.node?);
        let requests = &model.template(id).demand.requests;
        let used = borrowed.filter(|index| tree.amount(requests, index) > 0);
        // A borrower's pod that uses nothing shared may still be what is in the way.
        let uses_nothing =
            || pod.membership.queue != ROOT && tree.shared.iter().all(|index| tree.amount(requests, index) == 0);
        let dimensions = if used.is_empty() && !borrowed.is_empty() && uses_nothing() { borrowed } else { used };
        Some(dimensions - senior_in(model, self.context.config.queue(), id, dimensions)).filter(|it| !it.is_empty())
    }

    /// Whether no ground is enough to evict it.
    fn is_safe(&mut self, pod: &PodSlot) -> bool {
        let rights = self.rights;
        let is_own = matches!(&rights.job, Job::Gang(key) if pod.record.pod.spec.group.as_ref() == Some(&key.name) && pod.key().namespace == key.namespace);
        if is_own || pod.membership.protection == Protection::NonPreemptible || self.is_unannounced(pod) {
            return true;
        }
        if rights.bans_any() && rights.banned.contains(&pod.job()) {
            self.memo.is_particular = true;
            return true;
        }
        let min_run = self.model.tree[pod.membership.queue].min_run;
        if min_run.is_zero() || pod.is_nominated() {
            return false;
        }
        let end = Some(pod.start() + min_run).filter(|end| *end > self.context.now);
        self.memo.alarm = self.memo.alarm.into_iter().chain(end).min();
        end.is_some()
    }

    /// Whether this same command gave it its node. Its caller could not report gone a pod that it never heard of.
    pub(super) fn is_unannounced(&self, pod: &PodSlot) -> bool {
        assigned_at(pod) == Some(self.context.revision)
    }

    #[inline]
    pub(super) fn lender(&mut self, queue: QueueId) -> Lender {
        if let Some(Some(known)) = self.memo.lenders.get(queue) {
            return *known;
        }
        let lender = self.judge_lender(queue);
        self.memo.lenders.resize(self.memo.lenders.len().max(queue + 1), None);
        *self.memo.lenders[queue].insert(lender)
    }

    fn judge_lender(&mut self, queue: QueueId) -> Lender {
        let (model, rights) = (self.model, self.rights);
        if rights.entitlement.owed().is_empty() {
            return Lender { ancestor: queue, borrowing: Dimensions::NONE, level: Level::default() };
        }
        let tolerance = i64::from(self.context.config.queue().share_tolerance_percent) * 10_000_000;
        let (tree, entitlement) = (&model.tree, &rights.entitlement);
        let ancestor = tree.common_ancestor(queue, rights.queue);
        let below = || tree.path(queue).take_while(|above| *above != ancestor);
        let owed = match queue {
            _ if queue == rights.queue => entitlement.senior,
            // An ElasticQuota shares out the sum of min, of which other work takes nothing.
            ROOT if tree[rights.queue].origin == Origin::ElasticQuota => Dimensions::NONE,
            _ => entitlement.owed_below(tree[ancestor].depth),
        };
        let borrowing = owed.filter(|index| below().all(|above| tree[above].accounts[index].borrowed() > 0));
        let among = if borrowing.is_empty() { entitlement.owed() } else { borrowing };
        let mut of = |queue| {
            above_share(model, queue, among, &mut self.memo.borrowings).max(if tolerance > 0 {
                tolerance
            } else {
                i64::MIN
            })
        };
        let level = match below().last() {
            Some(top) => Level::new(of(top), of(queue)),
            None if queue == rights.queue => Level::new(of(queue), of(queue)),
            None => Level::HIGHEST,
        };
        Lender { ancestor, borrowing, level }
    }

    /// `None` for a pod that counts toward no gang's minimum.
    pub(super) fn standing(&mut self, pod: PodId) -> Option<(Key, &Standing)> {
        let model = self.model;
        let key = model.pods[pod].record.pod.group().filter(|_| model.pods[pod].counts_toward_minimum())?;
        if !self.memo.gangs.contains_key(&key) {
            let group = model.catalog.group(&key)?;
            let counted = || model.pods.members(&key).filter(|pod| model.pods[*pod].counts_toward_minimum());
            // With minimums by task or sub-group, a count cannot tell which members are spares.
            let has_parts = !(group.min_per_task.is_empty() && group.sub_group_policies.is_empty())
                || counted().any(|pod| model.template(pod).spec.sub_groups.iter().any(|it| it.minimum > 1));
            let minimum = if has_parts { usize::MAX } else { group.minimum() as usize };
            let members: Rc<[PodId]> = counted().filter(|pod| model.pods[*pod].node.is_some()).collect();
            let slots = || members.iter().map(|pod| &model.pods[*pod]);
            let senior = |pod: &PodId| senior_in(model, self.context.config.queue(), *pod, model.tree.shared);
            let standing = Standing {
                spares: counted().count().saturating_sub(minimum),
                top_priority: slots().map(|pod| pod.record.priority).max().unwrap_or(i32::MIN),
                has_system_pod: slots().any(|pod| pod.membership.protection == Protection::System),
                senior: members.iter().map(senior).fold(Dimensions::NONE, |a, b| a | b),
                lost: members.iter().map(|pod| self.lost(*pod)).fold(0, i64::saturating_add),
                members: (!slots().any(|pod| self.is_safe(pod))).then(|| members.clone()),
            };
            self.memo.gangs.insert(key.clone(), standing);
        }
        let standing = self.memo.gangs.get(&key)?;
        Some((key, standing))
    }
}
