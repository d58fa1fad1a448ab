//! Advance reservations: room that is set aside from a start to an end.

use std::time::Duration;

use super::{Labels, Name, Resources, Time};

/// The kind `Reservation`. A placement that is not yet confirmed is called a reservation too, hence the longer name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdvanceReservation {
    pub name: Name,
    pub spec: ReservationSpec,
    /// `None` as it is given. The command that stores it fills this in.
    pub booking: Option<Booking>,
}

impl AdvanceReservation {
    /// The most in a cluster.
    pub const MOST: usize = 1000;
    /// The most nodes that a cluster's reservations may book between them, counting a node once for each.
    pub const MOST_NODES: usize = 1_000_000;
    /// Kubernetes' default grace period.
    pub const DEFAULT_DRAIN_SECONDS: u32 = 30;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReservationSpec {
    /// `None` for as soon as it is stored.
    pub start: Option<Time>,
    pub end: ReservationEnd,
    /// These and the queues below them may use the room. With none, it is for maintenance.
    pub queues: Vec<Name>,
    /// Only nodes with these labels are booked.
    pub node_selector: Labels,
    pub extent: Extent,
    /// How long before the start other work is evicted, so that it has time to leave.
    pub drain_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReservationEnd {
    At(Time),
    /// Seconds from the start.
    After(u32),
}

/// How much is set aside.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Sorted.
    Nodes(Vec<Name>),
    /// Every node that the selector matches.
    Matching,
    NodeCount(u32),
    Amount(Resources),
}

/// Where and when a reservation is honoured.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Booking {
    pub start: Time,
    pub end: Time,
    /// Sorted by node. `None` is the whole node.
    pub room: Vec<(Name, Option<Resources>)>,
    /// What a node must offer to take the place of one that is lost.
    pub least_node: Resources,
    /// The last phase for which its room was cleared.
    pub cleared_for: ReservationPhase,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReservationPhase {
    #[default]
    Upcoming,
    Draining,
    Active,
}

impl ReservationSpec {
    pub(crate) fn drain_start(&self, start: Time) -> Time {
        Time(start.0.saturating_sub(Duration::from_secs(self.drain_seconds.into()).as_micros() as i64))
    }

    pub(crate) fn selects(&self, labels: &Labels) -> bool {
        self.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

impl Booking {
    pub(crate) fn has_node(&self, node: &Name) -> bool {
        self.room.binary_search_by(|(name, _)| name.cmp(node)).is_ok()
    }
}
