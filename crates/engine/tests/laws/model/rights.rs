//! What a job is owed, which holds bind it and whom it may evict. Where the laws pull against each other, the comments
//! here give the reading that is checked.

use std::cmp::Ordering;
use std::time::Duration;

use berth_engine::{Borrowers, Lending, Name, Time};

use super::{Amounts, Ask, Hold, HoldKind, Pod, ROOT, State, Status};

/// For how long a job may not evict one that evicted it.
const BAN: Duration = Duration::from_secs(24 * 60 * 60);

/// What a job is owed in one dimension.
#[derive(Clone, Default)]
pub(crate) struct Claim {
    is_wanted: bool,
    is_senior: bool,
    /// The queues on its path that would stay within what they deserve.
    within: Vec<usize>,
}

impl Claim {
    pub(crate) fn is_owed(&self) -> bool {
        self.is_senior || !self.within.is_empty()
    }
}

/// How far a job is owed what it asks for, most first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    ByItsOwnQueue,
    InPart,
    NotAtAll,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ground {
    /// The victim borrows in this dimension.
    Reclaim(usize),
    /// It uses room that is held for the job.
    Lent,
    Priority,
}

/// A hold that binds a job.
#[derive(Clone)]
pub(crate) struct Binding {
    pub(crate) hold: Hold,
    pub(crate) holder: Pod,
    pub(crate) ends_in_time: bool,
    pub(crate) is_lendable: bool,
}

impl State {
    /// By dimension, for a job whose first and last pods these are. Reading: what is held for the jobs ahead of it in
    /// its own queue counts as used.
    pub(super) fn claims(&self, first: &Pod, last: &Pod, amount: Amounts) -> Vec<Claim> {
        let claim = |index: usize| {
            let dimension = &self.tree.dimensions[index];
            if first.queue == ROOT || amount[dimension.resource] == 0 || !dimension.suits(&first.kind) {
                return Claim::default();
            }
            let ahead = self.holders().filter(|(hold, holder)| {
                hold.job != first.job && holder.queue == first.queue && self.is_ahead(hold, holder, first)
            });
            let more = amount[dimension.resource]
                + ahead.map(|(hold, it)| self.held(hold, it, index)).sum::<i64>()
                + self.held_for_moves(first, index);
            let path = self.tree.queues[first.queue].path.iter().copied();
            let within = path.filter(|queue| self.borrowed(*queue, index) + more <= 0).collect();
            Claim { is_wanted: true, is_senior: self.is_senior(last, index), within }
        };
        self.dimensions().map(claim).collect()
    }

    /// Reading: under `LatestJobs`, a queue's earliest unfinished jobs within what it deserves are owed their room, and
    /// cannot be reclaimed. A gang is among them only if its whole minimum is.
    pub(super) fn is_senior(&self, pod: &Pod, index: usize) -> bool {
        let mut left = self.tree.queues[pod.queue].quotas[index].deserved;
        if self.policy.borrowers != Borrowers::LatestJobs || left == 0 {
            return false;
        }
        let dimension = &self.tree.dimensions[index];
        let line = || self.pods.iter().filter(|it| it.queue == pod.queue && it.is_unfinished());
        let first_borrower = line().find(|it| {
            let kind = it.node.map_or(&it.kind, |node| &self.nodes[node].kind);
            left -= if dimension.suits(kind) { it.size[dimension.resource] } else { 0 };
            left < 0
        });
        first_borrower.is_none_or(|borrower| {
            let mates: Vec<_> = line().filter(|it| it.job == borrower.job && it.rank() < borrower.rank()).collect();
            pod.rank() < mates.first().filter(|_| mates.len() < borrower.minimum).unwrap_or(&borrower).rank()
        })
    }

    fn class(&self, queue: usize, claims: &[Claim]) -> Class {
        let resource = |index: usize| self.tree.dimensions[index].resource;
        let is_own = |index: usize| claims[index].is_senior || claims[index].within.contains(&queue);
        let mut wanted = self.dimensions().filter(|it| claims[*it].is_wanted && self.tree.deserves(queue, *it));
        if !claims.iter().any(Claim::is_owed) {
            Class::NotAtAll
        } else if wanted.all(|index| self.dimensions().any(|it| resource(it) == resource(index) && is_own(it))) {
            Class::ByItsOwnQueue
        } else {
            Class::InPart
        }
    }

    /// Each hold, with its job's foremost pod.
    fn holders(&self) -> impl Iterator<Item = (&Hold, &Pod)> {
        let foremost = |job: &Name| self.pods.iter().find(|pod| pod.job == *job && pod.is_unfinished());
        self.holds
            .iter()
            .filter(|hold| hold.kind != HoldKind::Move)
            .filter_map(move |hold| Some((hold, foremost(&hold.job)?)))
    }

    /// The quota that a hold keeps. It counts on every kind of node on which the holder may come to run.
    pub(super) fn held(&self, hold: &Hold, holder: &Pod, index: usize) -> i64 {
        let dimension = &self.tree.dimensions[index];
        let counts = match &hold.room[..] {
            [] if hold.kind == HoldKind::Move => dimension.kind.is_none(),
            [] => dimension.suits(&holder.kind),
            room => room.iter().any(|(node, _)| dimension.suits(&self.nodes[*node].kind)),
        };
        if counts { hold.amount[dimension.resource] } else { 0 }
    }

    /// Reading: a hold binds the later jobs of its own queue. Across queues it binds jobs that are less owed than the
    /// holder, and those as much owed whose priority is no higher. Of two such jobs that both have holds, the older hold
    /// binds. ElasticQuotas have no shares, so between them age decides.
    pub(super) fn bindings(&self, pod: &Pod, claims: &[Claim]) -> Vec<Binding> {
        // Reading, by law 8: a running gang that may not be requeued passes the holds of jobs that wait.
        let must_be_made_whole =
            !pod.is_preemptible && self.shortfall(pod) > 0 && !self.members(&pod.job, Status::Running).is_empty();
        // Reading: so does a moved job, which only takes back what it had.
        let was_moved = self.hold(&pod.job).is_some_and(|own| own.kind == HoldKind::Move);
        let binds = |(hold, holder): &(&Hold, &Pod)| {
            if (must_be_made_whole || was_moved) && hold.kind == HoldKind::Waiting {
                return false;
            }
            if holder.queue == pod.queue {
                return self.is_ahead(hold, holder, pod);
            }
            let of_holder = self.class(holder.queue, &self.claims(holder, holder, hold.amount));
            match of_holder.cmp(&self.class(pod.queue, claims)) {
                Ordering::Equal if self.tree.is_elastic => self.is_ahead(hold, holder, pod),
                Ordering::Equal if holder.priority != pod.priority => holder.priority > pod.priority,
                Ordering::Equal => {
                    self.hold(&pod.job).is_none_or(|own| (hold.since, holder.rank()) < (own.since, pod.rank()))
                }
                order => order.is_lt(),
            }
        };
        let binding = |(hold, holder): (&Hold, &Pod)| {
            let is_low_enough = match self.policy.lend_held_room_to {
                Lending::LowerPriority => pod.priority < holder.priority,
                Lending::SamePriority => pod.priority <= holder.priority,
            };
            let is_evictable = pod.is_preemptible
                && self.tree.queues[pod.queue].min_run.is_zero()
                && self.policy.eviction_budget.is_none_or(|budget| pod.evictions < budget)
                && !self.has_evicted(&pod.job, &hold.job);
            let ends_in_time = pod.run_time.zip(hold.start).is_some_and(|(run, start)| self.now + run <= start);
            Binding {
                hold: hold.clone(),
                holder: holder.clone(),
                ends_in_time: ends_in_time && self.policy.backfill,
                is_lendable: is_low_enough && is_evictable && holder.status != Status::Nominated,
            }
        };
        let others = self.holders().filter(|(hold, _)| hold.job != pod.job);
        others.filter(binds).map(binding).chain(self.bindings_of_moves(pod, claims)).collect()
    }

    pub(crate) fn has_evicted(&self, evictor: &Name, victim: &Name) -> bool {
        self.past.evictions.get(&(evictor.clone(), victim.clone())).is_some_and(|time| self.now < *time + BAN)
    }

    /// Reading: a job never evicts one that evicted it in the last day, a pod within its minimum run time, a pod that
    /// is not preemptible, or one that the same command placed.
    pub(crate) fn is_safe_from(&self, ask: &Ask, victim: &Pod) -> bool {
        let min_run = self.tree.queues[victim.queue].min_run;
        victim.job == ask.job
            || self.has_evicted(&victim.job, &ask.job)
            || (victim.status == Status::Running && self.now < victim.since + min_run)
            || !victim.is_preemptible
            || victim.is_new
    }

    /// Whether the job may take this dimension back from a queue. Reading: some queue on the job's path below their
    /// common ancestor stays within what it deserves, and every queue on the lender's is above that. Work in no queue
    /// deserves nothing, so a Queue may reclaim from it. An ElasticQuota may not.
    pub(super) fn may_reclaim_from(&self, ask: &Ask, lender: usize, index: usize) -> bool {
        let claim = &ask.claims[index];
        (claim.is_senior || self.tree.branch(ask.queue, lender).any(|queue| claim.within.contains(&queue)))
            && self.tree.branch(lender, ask.queue).all(|queue| self.borrowed(queue, index) > 0)
            && !(lender == ROOT && self.tree.is_elastic)
    }

    /// The grounds on which the job may evict these pods of one other job together.
    pub(super) fn grounds(&self, ask: &Ask, victims: &[usize]) -> Vec<Ground> {
        let (pods, first) = (|| victims.iter().map(|pod| &self.pods[*pod]), &self.pods[victims[0]]);
        if pods().any(|pod| self.is_safe_from(ask, pod)) {
            return Vec::new();
        }
        // A borrower's pod that uses nothing shared can still be what keeps the job out.
        let borrows = |pod: &Pod, index: usize| {
            let uses = |index: usize| self.tree.is_shared(index) && pod.size[self.tree.dimensions[index].resource] > 0;
            self.charge([1; 2], pod.node, index) > 0
                && (uses(index) || (pod.queue != ROOT && !self.dimensions().any(uses)))
        };
        let reclaimable = self.dimensions().filter(|index| {
            self.may_reclaim_from(ask, first.queue, *index)
                && pods().any(|pod| borrows(pod, *index))
                && !pods().any(|pod| self.is_senior(pod, *index))
                && !self.could_displace_in_turn(ask, first)
        });
        let is_lent = self.hold(&ask.job).is_some() && pods().any(|pod| pod.lent_by.contains(&ask.job));
        // Reading: priority reaches the job's own queue, and work in no queue.
        let is_outranked = first.priority < ask.priority
            && [ask.queue, ROOT].contains(&first.queue)
            && !pods().all(|pod| self.has_overtaken(ask, pod));
        let others = [is_lent.then_some(Ground::Lent), is_outranked.then_some(Ground::Priority)];
        reclaimable.map(Ground::Reclaim).chain(others.into_iter().flatten()).collect()
    }

    /// Reading, by law 4: nominees that are each owed what the next borrows must not displace each other in a circle. So a
    /// job that has lost its place before leaves alone an earlier nominee whose queue has a claim to a part of its request.
    fn could_displace_in_turn(&self, ask: &Ask, victim: &Pod) -> bool {
        let has_claim = |index: usize| {
            let dimension = &self.tree.dimensions[index];
            victim.size[dimension.resource] > 0
                && dimension.suits(&victim.kind)
                && self.tree.deserves(victim.queue, index)
                && !self.may_reclaim_from(ask, victim.queue, index)
        };
        victim.status == Status::Nominated
            && victim.rank() < self.pods[ask.pods[0]].rank()
            && self.bans.iter().any(|(job, _)| *job == ask.job)
            && self.dimensions().any(has_claim)
    }

    /// Reading, by laws 1 and 4: until it is due a hold, a borrower's priority does not reach what its own queue has started
    /// within `deserved` while it waited.
    fn has_overtaken(&self, ask: &Ask, victim: &Pod) -> bool {
        let since = self.pods[ask.pods[0]].submitted;
        let mut wanted =
            self.dimensions().filter(|it| ask.claims[*it].is_wanted && self.tree.deserves(ask.queue, *it)).peekable();
        let is_within = wanted.peek().is_some() && wanted.all(|index| self.borrowed(ask.queue, index) <= 0);
        let is_patient = !ask.is_owed() && self.hold(&ask.job).is_none() && !self.is_due_a_hold(since);
        victim.queue == ask.queue && victim.since > since && is_within && is_patient
    }

    /// For a job that borrows.
    pub(crate) fn is_due_a_hold(&self, since: Time) -> bool {
        self.policy.hold_after.is_some_and(|after| since + after.max(self.policy.borrower_hold_after) <= self.now)
    }

    /// Within one line. A running gang's replacement gives way only to a higher priority, or to an earlier gang's.
    fn is_ahead(&self, hold: &Hold, holder: &Pod, pod: &Pod) -> bool {
        let goes_first =
            hold.kind == HoldKind::Replacement && self.hold(&pod.job).is_none_or(|own| own.kind == HoldKind::Waiting);
        if goes_first { holder.priority >= pod.priority } else { holder.rank() < pod.rank() }
    }
}
