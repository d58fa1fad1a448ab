//! Advance reservations. Since format 2.

use berth_engine::Name;

use super::amounts::Resources;
use super::form::{Labels, Time};
use super::macros::{enums, structs};

enums! {
    enum ReservationEnd { At(time: Time), After(seconds: u32), }

    enum Extent { Nodes(names: Vec<Name>), Matching, NodeCount(count: u32), Amount(amount: Resources), }

    enum ReservationPhase { Upcoming, Draining, Active, }
}

structs! {
    struct AdvanceReservation {
        name: Name,
        spec: ReservationSpec,
        booking: Option<Booking> = optional,
    }

    struct ReservationSpec {
        start: Option<Time> = optional,
        end: ReservationEnd,
        queues: Vec<Name> = optional,
        node_selector: Labels = optional,
        extent: Extent,
        drain_seconds: u32,
    }

    struct Booking {
        start: Time,
        end: Time,
        room: Vec<(Name, Option<Resources>)>,
        least_node: Resources = optional,
        cleared_for: ReservationPhase,
    }
}
