//! Holds: keeping to those of other jobs, and planning a job's own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::gang::{Gang, tolerated_nodes};
use super::leavers::{Leavers, end};
use super::search::Assumed;
use super::{Planner, Refused};
use crate::model::{Membership, Model, NodeId, NodeSet, PodId, Protection, ROOT, billionths, saturate};
use crate::sharing::{BindingHold, Limits, holds_to_avoid};
use crate::{AllocatedDevice, Allocation, Context, Hold, Job, Name, PodGroup, Resources, Time};

fn ends_in_time(model: &Model, context: &Context, pod: PodId, hold: &Hold) -> bool {
    let run = model.template(pod).spec.run_seconds.map(Duration::from_secs);
    context.config.queue().backfill && run.zip(hold.time_left(context.now)).is_some_and(|(run, left)| run <= left)
}

/// The holds that keep this pod out.
pub(super) fn in_force<'a>(
    holds: &'a [BindingHold],
    is_borrowing: bool,
    model: &'a Model,
    context: &'a Context,
    pod: PodId,
) -> impl Iterator<Item = &'a BindingHold> + Clone {
    holds.iter().filter(move |it| !((is_borrowing && it.is_lendable) || ends_in_time(model, context, pod, &it.hold)))
}

/// The devices of these allocations, with those of a shared claim once.
pub(crate) fn held_devices<'a>(allocations: impl Iterator<Item = &'a Allocation>) -> Vec<AllocatedDevice> {
    let mut seen = BTreeSet::new();
    let claims = allocations.filter_map(Allocation::claim).filter(|binding| seen.insert(&binding.claim));
    claims.flat_map(|binding| &binding.allocation.devices).filter(|device| !device.admin_access).cloned().collect()
}

/// What is free on a node beyond these holds.
pub(super) fn unheld(model: &Model, holds: &[&Hold], node: NodeId, resource: &str) -> i128 {
    let held = holds
        .iter()
        .filter_map(|hold| hold.room_on(&model.nodes[node].name))
        .map(|room| i128::from(room.amount(resource)));
    i128::from(model.nodes.free(node, resource)) - held.sum::<i128>()
}

impl Planner<'_> {
    pub(super) fn holds_in_force(&self, pod: PodId) -> impl Iterator<Item = &BindingHold> + Clone {
        in_force(&self.holds, self.is_borrowing_held_room, self.model, self.context, pod)
    }

    /// Whether the pod may be on this node only because it ends in time.
    pub(super) fn backfills(&self, pod: PodId, node: NodeId) -> bool {
        let name = &self.model.nodes[node].name;
        self.holds
            .iter()
            .any(|it| ends_in_time(self.model, self.context, pod, &it.hold) && it.hold.room_on(name).is_some())
            || self.precedes_reservation(pod, node)
    }

    /// The longest run time that would free the pod of one more hold or advance reservation.
    pub(super) fn backfill_seconds(&self, pod: PodId) -> Option<u64> {
        let left = self.holds_in_force(pod).filter_map(|it| it.hold.time_left(self.context.now)).max();
        let starts =
            self.reservations_against(pod).map(|booked| booked.start).filter(|start| *start > self.context.now);
        let until_start = starts.max().map(|start| start.since(self.context.now));
        left.filter(|_| self.context.config.queue().backfill).max(until_start).map(|left| left.as_secs())
    }

    /// Tries to place a job outside all held room, then in that of holds which do not bind it, and then in held room that
    /// it may borrow. Returns the holds that it was let off.
    pub(super) fn borrowing_held_room<T>(
        &mut self,
        job: &Job,
        may_borrow: bool,
        mut place: impl FnMut(&mut Self) -> Result<T, Refused>,
    ) -> Result<(T, Vec<usize>), Refused> {
        let binding = self.holds.len();
        self.holds.extend(holds_to_avoid(self.model, job, &self.holds));
        let preferred = self.within_preferred_reach(&mut place);
        let elsewhere = preferred.or_else(|| (self.holds.len() > binding).then(|| place(self).ok())?);
        self.holds.truncate(binding);
        if let Some(placed) = elsewhere {
            return Ok((placed, Vec::new()));
        }
        let refused = match place(self) {
            Ok(placed) => return Ok((placed, Vec::new())),
            Err(refused) => refused,
        };
        let lendable: Vec<usize> = (0..self.holds.len()).filter(|index| self.holds[*index].is_lendable).collect();
        if lendable.is_empty() || !may_borrow {
            return Err(refused);
        }
        self.is_borrowing_held_room = true;
        let placed = place(self);
        self.is_borrowing_held_room = false;
        placed.map(|placed| (placed, lendable)).map_err(|_| refused)
    }

    /// Finds where the job would fit once the fewest pods have left. `None` if it would not fit the empty cluster, beside
    /// the holds that bind it.
    pub(crate) fn plan_hold(&mut self, job: &Job, waiting: &[PodId], current: &Hold) -> Option<Hold> {
        let ready: Vec<PodId> = waiting.iter().copied().filter(|pod| self.inadmissible(*pod).is_none()).collect();
        let gang = match job {
            Job::Gang(key) => self.gang(key, &ready).ok().filter(|gang| gang.need > 0)?,
            Job::Pod(_) => self.gang_of_one(*ready.first()?),
        };
        let Membership { queue, protection, .. } = self.model.pods[ready[0]].membership;
        let is_limited =
            !self.model.tree[queue].limited.is_empty() || (queue != ROOT && protection != Protection::None);
        let has_room = is_limited && self.under(Limits::Fixed, |planner| planner.assume_minimum(&gang).is_ok());
        self.undo_to(0);
        let mut leavers = self.leavers(job, &gang, current, is_limited)?;
        let (assumed, left) = self.room_after_fewest(&gang, &mut leavers)?;

        let (mut room, mut amount) = (BTreeMap::<Name, Resources>::new(), Resources::new());
        for (pod, fit) in assumed.iter().take(gang.need) {
            let requests = &self.model.template(*pod).demand.requests;
            room.entry(self.model.nodes[fit.node].name.clone()).or_default().add(requests);
            amount.add(requests);
        }
        amount.raise_to(&gang.group.min_resources);
        let room = room.into_iter().filter(|_| !has_room).collect();
        let allocations = assumed.iter().take(gang.need).flat_map(|(_, fit)| &fit.allocations);
        let devices = held_devices(allocations.filter(|_| !has_room));
        Some(Hold { room, amount, devices, start: leavers.end_of_first(left), ..current.clone() })
    }

    /// The gang's arrangement once the shortest run of `leavers` that suffices has left, and its length.
    fn room_after_fewest(&mut self, gang: &Gang, leavers: &mut Leavers) -> Option<(Assumed, usize)> {
        let all = leavers.len();
        let mut room_after = |planner: &mut Self, left: usize| {
            (planner.context.pause)();
            // Each pod vacated is one move, so the undo log's length is the number that have left.
            planner.undo_to(left.min(planner.mark()));
            planner.vacate(&leavers.between(planner.model, planner.mark()..left));
            // Most probes fail, and counting shows that far sooner than an attempt that says why.
            if planner.is_hopeless(&gang.members, gang.need, None) {
                return None;
            }
            let arrangement = planner.assume_minimum(gang).ok()?;
            planner.undo_to(left);
            Some(arrangement.assumed)
        };
        // Doubling first keeps the usual case, in which few must leave, from vacating the whole cluster.
        let (mut too_few, mut enough) = (0, all.min(1));
        let mut assumed = loop {
            match room_after(self, enough) {
                Some(assumed) => break assumed,
                None if enough == all => return None,
                None => (too_few, enough) = (enough, all.min(2 * enough)),
            }
        };
        while too_few + 1 < enough {
            let middle = too_few.midpoint(enough);
            match room_after(self, middle) {
                Some(sooner) => (assumed, enough) = (sooner, middle),
                None => too_few = middle,
            }
        }
        Some((assumed, enough))
    }

    /// Where to keep the part of a gang's minResources that its members do not use yet: on as few nodes as will do.
    /// `None` once they use it all.
    pub(crate) fn plan_min_resources(&self, group: &PodGroup, current: &Hold) -> Option<Hold> {
        let (model, nodes) = (&*self.model, &self.model.nodes);
        let has_room = |pod: &PodId| model.pods[*pod].counts_toward_minimum() || model.pods[*pod].is_nominated();
        let mut members: Vec<PodId> = model.pods.members(&group.key).filter(has_room).collect();
        let mut used = Resources::new();
        members.iter().for_each(|pod| used.add(&model.template(*pod).demand.requests));
        let unused =
            group.min_resources.iter().map(|(resource, wanted)| (resource.clone(), wanted - used.amount(resource)));
        let amount =
            Some(unused.filter(|(_, unused)| *unused > 0).collect::<Resources>()).filter(|it| !it.is_empty())?;

        let job = Job::Gang(group.key.clone());
        let others: Vec<&Hold> = model.holds.iter().filter(|(other, _)| **other != job).map(|(_, hold)| hold).collect();
        let free = |node: NodeId, resource: &Name| {
            let leaving = nodes.pods(node).iter().filter(|pod| end(&model.pods[**pod]) == Some(Time::default()));
            let freed: i128 =
                leaving.map(|pod| i128::from(model.template(*pod).demand.requests.amount(resource))).sum();
            saturate(unheld(model, &others, node, resource) + freed).max(0)
        };
        members.dedup_by_key(|pod| model.pods[*pod].template);
        let mut order: Vec<NodeId> = tolerated_nodes(model, &members).iter().collect();
        order.sort_by_cached_key(|node| {
            let parts = amount
                .iter()
                .map(|(resource, wanted)| billionths(free(*node, resource).min(*wanted).into(), (*wanted).into()));
            (std::cmp::Reverse((parts.min(), current.room_on(&nodes[*node].name).is_some())), nodes.name_rank(*node))
        });
        let (mut room, mut left) = (BTreeMap::new(), amount.clone());
        for node in order {
            let taken = left.iter().map(|(resource, wanted)| (resource.clone(), free(node, resource).min(*wanted)));
            let taken: Resources = taken.filter(|(_, amount)| *amount > 0).collect();
            let rest = left.iter().map(|(resource, wanted)| (resource.clone(), wanted - taken.amount(resource)));
            left = rest.filter(|(_, amount)| *amount > 0).collect();
            room.extend((!taken.is_empty()).then(|| (nodes[node].name.clone(), taken)));
        }
        Some(Hold { room: room.into_iter().collect(), amount, devices: Vec::new(), start: None, ..current.clone() })
    }

    /// The nodes that the pod's own constraints allow, whatever is on them.
    pub(super) fn allowed_nodes(&mut self, pod: PodId) -> NodeSet {
        let allowed = self.with_plugin_filters(pod, |_, mut filters, cache| {
            filters.keep_fixed();
            filters.feasible(cache)
        });
        allowed.unwrap_or_else(|_| self.model.nodes.none())
    }

    /// Those of them that are large enough.
    pub(super) fn usable_when_empty(&mut self, pod: PodId) -> NodeSet {
        let mut usable = self.allowed_nodes(pod);
        for (resource, amount) in self.model.template(pod).demand.room().iter() {
            if let Some(column) = self.model.nodes.resource(resource) {
                usable.retain(|node| column.allocatable[node] >= *amount);
            }
        }
        usable
    }
}
