//! The advance reservations, with their nodes and queues looked up.

use std::collections::{BTreeMap, BTreeSet};

use super::{Model, NodeId, NodeSet, QueueId};
use crate::{AdvanceReservation, Booking, Kind, Name, ObjectRef, ReservationPhase, Resources, Time};

/// One reservation's room, on the nodes that exist.
pub(crate) struct Booked {
    pub(crate) name: Name,
    pub(crate) drain_start: Time,
    pub(crate) start: Time,
    pub(crate) end: Time,
    pub(crate) queues: Vec<QueueId>,
    pub(crate) nodes: NodeSet,
    /// Those of them that it has whole.
    pub(crate) whole: NodeSet,
    pub(crate) parts: BTreeMap<NodeId, Resources>,
    /// When it must next be cleared, or removed.
    pub(crate) due: Time,
}

impl Booked {
    pub(crate) fn of(model: &Model, reservation: &AdvanceReservation, booking: &Booking) -> Self {
        let (mut nodes, mut whole, mut parts) = (model.nodes.none(), model.nodes.none(), BTreeMap::new());
        for (node, part) in booking.room.iter().filter_map(|(name, part)| Some((model.nodes.known(name)?, part))) {
            nodes.set(node, true);
            whole.set(node, part.is_none());
            parts.extend(part.clone().map(|part| (node, part)));
        }
        let Booking { start, end, cleared_for, .. } = *booking;
        let drain_start = reservation.spec.drain_start(start);
        let due = match cleared_for {
            ReservationPhase::Upcoming => drain_start,
            ReservationPhase::Draining => start,
            ReservationPhase::Active => end,
        };
        let queues = reservation.spec.queues.iter().filter_map(|name| model.tree.named(name)).collect();
        Self { name: reservation.name.clone(), drain_start, start, end, queues, nodes, whole, parts, due }
    }

    pub(crate) fn phase(&self, now: Time) -> ReservationPhase {
        match now {
            _ if now >= self.start => ReservationPhase::Active,
            _ if now >= self.drain_start => ReservationPhase::Draining,
            _ => ReservationPhase::Upcoming,
        }
    }

    pub(crate) fn amount_on(&self, model: &Model, node: NodeId, resource: &str) -> i64 {
        let all = model.nodes.allocatable(node).amount(resource);
        match self.parts.get(&node) {
            Some(part) => part.amount(resource).min(all),
            None => all * i64::from(self.whole.contains(node)),
        }
    }
}

#[derive(Default)]
pub(crate) struct Bookings {
    by_name: BTreeMap<Name, Booked>,
    /// The reservations that have been written since they were looked up.
    written: BTreeSet<Name>,
    have_nodes_changed: bool,
    /// The version of the tree, and the length of a node column, that they were looked up with.
    basis: (u64, usize),
    /// Advances with every change. Cached results that read the bookings include it.
    pub(crate) version: u64,
    pub(crate) next_due: Option<Time>,
}

impl Bookings {
    pub(crate) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Booked> {
        self.by_name.get(name)
    }

    /// By name.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Booked> + Clone {
        self.by_name.values()
    }

    /// Called once an object has been written.
    pub(super) fn outdate(&mut self, reference: &ObjectRef, has_come_or_gone: bool) {
        match reference.kind {
            Kind::Reservation => drop(self.written.insert(reference.key.name.clone())),
            Kind::Node => self.have_nodes_changed |= has_come_or_gone,
            _ => {}
        }
    }
}

impl Model {
    pub(super) fn tidy_bookings(&mut self) {
        let (bookings, basis) = (&mut self.bookings, (self.tree.version, self.nodes.slots()));
        if std::mem::take(&mut bookings.have_nodes_changed) | (std::mem::replace(&mut bookings.basis, basis) != basis) {
            bookings.written.extend(bookings.by_name.keys().cloned());
        }
        if bookings.written.is_empty() {
            return;
        }
        for name in std::mem::take(&mut bookings.written) {
            match self.catalog.reservation(&name).and_then(|it| Some(Booked::of(self, it, it.booking.as_ref()?))) {
                Some(booked) => self.bookings.by_name.insert(name, booked),
                None => self.bookings.by_name.remove(&name),
            };
        }
        self.bookings.version += 1;
        self.bookings.next_due = self.bookings.iter().map(|booked| booked.due).min();
    }
}
