//! Chooses the nodes for an advance reservation.

use std::cmp::Reverse;

use crate::model::{Booked, Model, NodeId, PodId, billionths, saturate};
use crate::sharing::reservations::{in_force, taken, work_on};
use crate::*;

/// Why a node cannot be booked whole.
pub(crate) enum Conflict<'a> {
    Reservation(&'a Booked),
    Pod(PodId),
}

pub(crate) struct Booker<'a> {
    model: &'a Model,
    spec: &'a ReservationSpec,
    own: Booked,
    /// The other reservations whose time overlaps.
    others: Vec<&'a Booked>,
    now: Time,
}

impl<'a> Booker<'a> {
    /// The model must be tidy.
    pub(crate) fn new(model: &'a Model, reservation: &'a AdvanceReservation, booking: &Booking, now: Time) -> Self {
        let own = Booked::of(model, reservation, booking);
        let overlaps =
            |other: &&Booked| other.name != own.name && other.start < own.end && own.start.max(now) < other.end;
        let others = model.bookings.iter().filter(overlaps).collect();
        Self { model, spec: &reservation.spec, own, others, now }
    }

    pub(crate) fn conflicts(&self, node: NodeId) -> impl Iterator<Item = Conflict<'a>> {
        let reservations = self.others.iter().copied().filter(move |other| other.nodes.contains(node));
        let pods = self.own.outsiders(self.model, node).filter(|pod| self.is_blocked_by(*pod));
        let first_pod = pods.min_by_key(|pod| self.model.pods[*pod].key());
        reservations.map(Conflict::Reservation).chain(first_pod.map(Conflict::Pod))
    }

    pub(crate) fn describe(&self, node: NodeId, conflict: &Conflict) -> String {
        let node = &self.model.nodes[node].name;
        match conflict {
            Conflict::Reservation(Booked { name, start, end, .. }) => {
                format!("Reservation {name} has {node} from {start} to {end}")
            }
            Conflict::Pod(pod) => format!(
                "Pod {} on {node} may not be evicted, and declares no end before {}",
                self.model.pods[*pod].key(),
                self.own.start.max(self.now)
            ),
        }
    }

    /// The first thing that keeps a node from being booked.
    pub(crate) fn first_conflict(&self) -> Option<String> {
        let would_help = |node: &NodeId| match &self.spec.extent {
            Extent::Amount(amount) => {
                amount.iter().all(|(name, _)| self.model.nodes.allocatable(*node).amount(name) > 0)
            }
            _ => true,
        };
        self.eligible().filter(would_help).find_map(|node| Some(self.describe(node, &self.conflicts(node).next()?)))
    }

    fn is_blocked_by(&self, pod: PodId) -> bool {
        self.own.is_blocked_by(self.model, &self.model.pods[pod], self.now)
    }

    /// Maintenance is for nodes that are down too.
    pub(crate) fn is_of_use(&self, node: NodeId) -> bool {
        let node = &self.model.nodes[node];
        self.spec.selects(&node.labels) && (self.spec.queues.is_empty() || !(node.unschedulable || node.is_lost()))
    }

    /// By name.
    pub(crate) fn eligible(&self) -> impl Iterator<Item = NodeId> {
        self.model.nodes.by_name().iter().copied().filter(|node| self.is_of_use(*node))
    }

    fn is_large_enough(&self, node: NodeId, booking: &Booking) -> bool {
        let offered = self.model.nodes.allocatable(node);
        booking.least_node.iter().all(|(resource, least)| offered.amount(resource) >= *least)
    }

    /// Gives up the nodes that its queues cannot use. Maintenance keeps them all, since a node may leave and come back.
    pub(crate) fn drop_lost(&self, booking: &mut Booking) {
        let serves = |node| self.is_of_use(node) && self.is_large_enough(node, booking);
        let is_kept = |name: &Name| self.spec.queues.is_empty() || self.model.nodes.known(name).is_some_and(serves);
        let lost: Vec<Name> = booking.room.iter().map(|(name, _)| name.clone()).filter(|name| !is_kept(name)).collect();
        booking.room.retain(|(name, _)| lost.binary_search(name).is_err());
    }

    /// Adds nodes until it has what it asks for, or none is left. Those of `earlier` come first, then those that cost
    /// the fewest evictions.
    pub(crate) fn fill(&self, booking: &mut Booking, earlier: &Booking) {
        let (model, nodes) = (self.model, &self.model.nodes);
        if self.spec.extent != Extent::Matching && self.shortfall(booking).is_none() {
            return;
        }
        let is_candidate =
            |node: &NodeId| !booking.has_node(&nodes[*node].name) && self.is_large_enough(*node, booking);
        let mut candidates: Vec<NodeId> = self.eligible().filter(is_candidate).collect();
        let is_named = |name| matches!(&self.spec.extent, Extent::Nodes(names) if names.binary_search(name).is_ok());
        candidates.sort_by_cached_key(|node| {
            let victims = self.own.outsiders(model, *node).filter(|pod| !self.own.follows(&model.pods[*pod], self.now));
            (!is_named(&nodes[*node].name), !earlier.has_node(&nodes[*node].name), victims.count())
        });
        if let Extent::Amount(amount) = &self.spec.extent {
            self.add_amount(booking, amount, candidates);
        } else {
            let free = candidates.into_iter().filter(|node| self.conflicts(*node).next().is_none());
            let lacking = self.node_count().map_or(usize::MAX, |count| count.saturating_sub(booking.room.len()));
            booking.room.extend(free.take(lacking).map(|node| (nodes[node].name.clone(), None)));
        }
        booking.room.sort_by(|a, b| a.0.cmp(&b.0));
    }

    /// On as few nodes as will do, since that suits gangs.
    fn add_amount(&self, booking: &mut Booking, amount: &Resources, candidates: Vec<NodeId>) {
        let mut left = self.lacking(booking, amount);
        let has_some_of_each = |(_, spare): &(NodeId, Resources)| amount.iter().all(|(name, _)| spare.amount(name) > 0);
        let mut spares: Vec<_> = candidates.into_iter().map(|node| (node, self.spare(node))).collect();
        spares.retain(has_some_of_each);
        spares.sort_by_cached_key(|(_, spare)| {
            let part = |(name, left): (&Name, &i64)| billionths(spare.amount(name).min(*left).into(), (*left).into());
            Reverse(left.iter().map(part).min())
        });
        for (node, spare) in spares {
            if left.is_empty() {
                break;
            }
            let part = self.part(node, &spare, &left);
            left = less(&left, &part);
            let is_whole = part == *self.model.nodes.allocatable(node);
            booking.room.push((self.model.nodes[node].name.clone(), (!is_whole).then_some(part)));
        }
    }

    /// As much of `wanted` as is spare, and the same share of the node's CPU, memory and pods, without which no pod could
    /// use it. All of a node's GPUs, say, are the whole node.
    fn part(&self, node: NodeId, spare: &Resources, wanted: &Resources) -> Resources {
        let all = self.model.nodes.allocatable(node);
        let taken = |resource: &Name| wanted.amount(resource).min(spare.amount(resource));
        let shares = wanted.iter().map(|(resource, _)| (taken(resource), all.amount(resource)));
        let (some, of) = shares.max_by_key(|(some, of)| billionths((*some).into(), (*of).into())).unwrap_or((0, 1));
        if some == of {
            return spare.clone();
        }
        let amount = |resource: &Name, offered: i64| match [CPU, MEMORY, PODS].contains(&resource.as_str()) {
            true => saturate(i128::from(offered) * i128::from(some) / i128::from(of)).min(spare.amount(resource)),
            false => 0,
        };
        let part =
            all.iter().map(|(resource, offered)| (resource.clone(), amount(resource, *offered).max(taken(resource))));
        part.filter(|(_, amount)| *amount > 0).collect()
    }

    /// What other reservations, and the pods that cannot be moved, leave of the node from start to end.
    fn spare(&self, node: NodeId) -> Resources {
        let model = self.model;
        let is_fixed = |pod: &PodId| !self.own.admits(model, &model.pods[*pod]) && self.is_blocked_by(*pod);
        let fixed = work_on(model, node).filter(is_fixed);
        let sharers = self.others.iter().copied().filter(|other| other.nodes.contains(node));
        let starts = sharers.clone().map(|other| other.start.max(self.own.start)).chain([self.own.start]);
        let moments: Vec<_> = starts.map(|time| in_force(sharers.clone(), node, time, self.now)).collect();
        let spare = |(resource, offered): (&Name, &i64)| {
            let most = moments.iter().map(|bookings| taken(model, node, resource, bookings, fixed.clone())).max();
            (resource.clone(), saturate(i128::from(*offered) - most.unwrap_or(0)).max(0))
        };
        model.nodes.allocatable(node).iter().map(spare).collect()
    }

    fn node_count(&self) -> Option<usize> {
        match &self.spec.extent {
            Extent::Nodes(names) => Some(names.len()),
            Extent::NodeCount(count) => Some(*count as usize),
            Extent::Matching | Extent::Amount(_) => None,
        }
    }

    fn lacking(&self, booking: &Booking, amount: &Resources) -> Resources {
        less(amount, &booked_amount(self.model, booking))
    }

    /// How much it has of what it asks for, as in "3 of the 4 nodes". `None` if it has it all.
    pub(crate) fn shortfall(&self, booking: &Booking) -> Option<String> {
        let Extent::Amount(amount) = &self.spec.extent else {
            let (booked, asked) = (booking.room.len(), self.node_count().unwrap_or(1));
            return (booked < asked).then(|| format!("{booked} of the {asked} node(s)"));
        };
        let lacking = self.lacking(booking, amount);
        let (resource, lack) = lacking.iter().next()?;
        let [booked, asked] = [amount.amount(resource) - lack, amount.amount(resource)];
        Some(format!("{} of the {} {resource}", format_amount(resource, booked), format_amount(resource, asked)))
    }
}

/// What the booking comes to, on the nodes that exist.
pub(crate) fn booked_amount(model: &Model, booking: &Booking) -> Resources {
    let mut total = Resources::new();
    for (node, part) in booking.room.iter().filter_map(|(name, part)| Some((model.nodes.known(name)?, part))) {
        let within = |(resource, all): (&Name, &i64)| {
            (resource.clone(), part.as_ref().map_or(*all, |part| part.amount(resource).min(*all)))
        };
        total.add(&model.nodes.allocatable(node).iter().map(within).filter(|(_, amount)| *amount > 0).collect());
    }
    total
}

/// The least CPU, and the fewest devices of each kind, that any of its nodes has. Alike nodes differ a little in the rest.
pub(crate) fn least_node(model: &Model, booking: &Booking) -> Resources {
    let nodes = booking.room.iter().filter_map(|(name, _)| Some(model.nodes.allocatable(model.nodes.known(name)?)));
    let resources = nodes.clone().take(1).flat_map(Resources::iter).map(|(resource, _)| resource);
    let least = |resource: &Name| Some((resource.clone(), nodes.clone().map(|it| it.amount(resource)).min()?));
    resources.filter(|it| *it == CPU || it.contains('/')).filter_map(least).filter(|(_, least)| *least > 0).collect()
}

/// Without what is used up.
fn less(amount: &Resources, part: &Resources) -> Resources {
    let rest = amount.iter().map(|(resource, amount)| (resource.clone(), amount - part.amount(resource)));
    rest.filter(|(_, rest)| *rest > 0).collect()
}
