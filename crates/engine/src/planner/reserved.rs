//! Keeps a pod out of the room that advance reservations set aside.

use super::{Planner, Refused};
use crate::model::{Booked, Model, NodeId, NodeSet, PodId, PodSlot};
use crate::pipeline::{Events, Faults, Filter, Filters, Reads, Without};
use crate::sharing::reservations::{belongs_to_node, in_force, taken, work_on};
use crate::{Name, Time, format_amount};

const FILTER: &str = "Reservation";
/// [`Faults`] has a bit for each of the first reservations, and this one for the rest.
const OTHERS: usize = 63;

/// Where a job is tried first, before all the room that it may have.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) enum Reach {
    /// In its own reservation once that drains, and off the nodes of one that is still to come.
    Preferred,
    #[default]
    Allowed,
}

pub(super) fn add_filters<'a>(filters: &mut Filters<'a>, model: &'a Model, id: PodId, reach: Reach, now: Time) {
    let pod = &model.pods[id];
    if model.bookings.is_empty() || belongs_to_node(pod) {
        return;
    }
    let (mut barred, mut own, mut shared) = (Vec::new(), Vec::new(), Vec::new());
    for booked in model.bookings.iter() {
        let (is_admitted, is_met) = (booked.admits(model, pod), booked.is_met_by(model, pod, now));
        match reach {
            Reach::Preferred if now < booked.drain_start && !booked.follows(pod, now) => {
                barred.push((booked, &booked.nodes))
            }
            Reach::Preferred if now >= booked.drain_start && is_admitted => own.push(booked),
            _ if is_met && !is_admitted => barred.push((booked, &booked.whole)),
            _ => {}
        }
        shared.extend((is_met && !booked.parts.is_empty()).then_some(booked));
    }
    if !barred.is_empty() || !own.is_empty() {
        filters.push(FILTER, Box::new(ReservedNodes { version: model.bookings.version, reach, barred, own }));
    }
    if !shared.is_empty() {
        filters.push(FILTER, Box::new(ReservedParts { model, pod: id, bookings: shared, now }));
    }
}

impl Planner<'_> {
    /// Tries `place` where reservations make that best for everyone, if the cluster has any.
    pub(super) fn within_preferred_reach<T>(
        &mut self,
        place: impl FnOnce(&mut Self) -> Result<T, Refused>,
    ) -> Option<T> {
        if self.model.bookings.is_empty() {
            return None;
        }
        self.reach = Reach::Preferred;
        let placed = place(self);
        self.reach = Reach::Allowed;
        placed.ok()
    }

    /// The reservations that keep the pod out of their room.
    pub(super) fn reservations_against(&self, pod: PodId) -> impl Iterator<Item = &Booked> {
        let (model, pod, now) = (&*self.model, &self.model.pods[pod], self.context.now);
        model.bookings.iter().filter(move |it| is_outsider(model, it, pod) && it.is_met_by(model, pod, now))
    }

    /// Whether the pod may be on this node only because it will be gone when a reservation starts.
    pub(super) fn precedes_reservation(&self, pod: PodId, node: NodeId) -> bool {
        let (model, pod) = (&*self.model, &self.model.pods[pod]);
        model.bookings.iter().any(|it| it.whole.contains(node) && is_outsider(model, it, pod))
    }
}

fn is_outsider(model: &Model, booked: &Booked, pod: &PodSlot) -> bool {
    !belongs_to_node(pod) && !booked.admits(model, pod)
}

fn set_aside_by(booked: Option<&Booked>, reason: usize) -> Name {
    match booked.filter(|_| reason < OTHERS) {
        Some(booked) => format!("node(s) were set aside by Reservation {}", booked.name).into(),
        None => Name::new_static("node(s) were set aside by other reservations"),
    }
}

/// Rules out nodes whatever is on them. Each reservation is a reason of its own.
struct ReservedNodes<'a> {
    version: u64,
    reach: Reach,
    barred: Vec<(&'a Booked, &'a NodeSet)>,
    /// If there are any, the pod must be on a node of one of them.
    own: Vec<&'a Booked>,
}

impl ReservedNodes<'_> {
    /// A position in `barred`, or its length for a node outside the pod's own reservations.
    fn obstacle(&self, node: NodeId) -> Option<usize> {
        let is_outside = || !self.own.is_empty() && !self.own.iter().any(|booked| booked.nodes.contains(node));
        let barred = self.barred.iter().position(|(_, nodes)| nodes.contains(node));
        barred.or_else(|| is_outside().then_some(self.barred.len()))
    }
}

impl Filter for ReservedNodes<'_> {
    fn reads(&self) -> Reads {
        let barred = self.barred.iter().map(|(booked, nodes)| (&booked.name, std::ptr::eq(*nodes, &booked.whole)));
        let own = self.own.iter().map(|booked| &booked.name);
        Reads::node((self.version, barred.collect::<Vec<_>>(), own.collect::<Vec<_>>()))
    }

    fn check(&self, node: NodeId, _: &Without) -> Faults {
        self.obstacle(node).map_or(Faults::NONE, Faults::of)
    }

    fn wake_on(&self) -> Events {
        Events::POLICY
    }

    fn reason(&self, reason: usize) -> Name {
        match reason == self.barred.len() {
            true => Name::new_static("node(s) were outside its queue's reservation"),
            false => set_aside_by(self.barred.get(reason).map(|(booked, _)| *booked), reason),
        }
    }

    fn detail(&self, node: NodeId) -> String {
        let elsewhere = if self.reach == Reach::Preferred { ", and the job fits elsewhere" } else { "" };
        match self.obstacle(node).and_then(|index| self.barred.get(index)) {
            Some((Booked { name, start, end, .. }, _)) => {
                format!("Reservation {name} has it from {start} to {end}{elsewhere}")
            }
            None => "the job fits in the room that is reserved for its queue".into(),
        }
    }
}

/// Leaves each reservation its part of a node that it does not have whole.
struct ReservedParts<'a> {
    model: &'a Model,
    pod: PodId,
    bookings: Vec<&'a Booked>,
    now: Time,
}

impl ReservedParts<'_> {
    /// The first reservation at whose start the node would be too full with this pod, and in which resource.
    fn encroachment(&self, node: NodeId, without: &Without) -> Option<(usize, &Name)> {
        let (model, offered) = (self.model, self.model.nodes.allocatable(node));
        let mut bookings = self.bookings.iter().enumerate().filter(|(_, booked)| booked.parts.contains_key(&node));
        bookings.find_map(|(index, booked)| {
            let in_force = in_force(model.bookings.iter(), node, booked.start, self.now);
            let stays =
                |pod: &PodId| !without.pods().contains(pod) && booked.is_met_by(model, &model.pods[*pod], self.now);
            let others = work_on(model, node).filter(stays);
            let overfills = |resource: &&Name| {
                let after = taken(model, node, resource, &in_force, others.clone().chain([self.pod]));
                after > offered.amount(resource).into()
                    && after > taken(model, node, resource, &in_force, others.clone())
            };
            let asked = model.template(self.pod).demand.requests.iter().map(|(resource, _)| resource);
            Some((index, asked.filter(|resource| offered.amount(resource) > 0).find(overfills)?))
        })
    }
}

impl Filter for ReservedParts<'_> {
    fn reads(&self) -> Reads {
        Reads::Cluster
    }

    fn check(&self, node: NodeId, without: &Without) -> Faults {
        self.encroachment(node, without).map_or(Faults::NONE, |(index, _)| Faults::of(index))
    }

    fn sweep(&self, nodes: &mut NodeSet) {
        for &node in self.bookings.iter().flat_map(|booked| booked.parts.keys()) {
            if nodes.contains(node) && self.encroachment(node, Without::NOBODY).is_some() {
                nodes.set(node, false);
            }
        }
    }

    fn wake_on(&self) -> Events {
        Events::POD_LEFT
    }

    fn reason(&self, reason: usize) -> Name {
        set_aside_by(self.bookings.get(reason).copied(), reason)
    }

    fn detail(&self, node: NodeId) -> String {
        self.encroachment(node, Without::NOBODY).map_or_else(String::new, |(index, resource)| {
            let booked @ Booked { name, start, end, .. } = self.bookings[index];
            let amount = format_amount(resource, booked.amount_on(self.model, node, resource));
            format!("Reservation {name} has {amount} {resource} of it from {start} to {end}")
        })
    }

    fn eviction_could_help(&self, _: Faults) -> bool {
        true
    }
}
