//! An advance reservation from when it is booked until it ends.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Cluster;
use super::transaction::Transaction;
use crate::model::{Booked, Model, NodeId};
use crate::planner::{Booker, Conflict, booked_amount, least_node};
use crate::sharing::reservations::work_on;
use crate::*;

/// A start this far in the past is taken as now, since it takes a moment to type and to arrive.
const LATENESS: Duration = Duration::from_secs(60);

/// The nodes that other reservations must give up, by reservation.
type Displaced = BTreeMap<Name, BTreeSet<Name>>;

fn invalid(name: &Name, field: &'static str, problem: String) -> Error {
    Error::Invalid { object: ObjectRef { kind: Kind::Reservation, key: Key::global(name.clone()) }, field, problem }
}

fn field_of(extent: &Extent) -> &'static str {
    match extent {
        Extent::Nodes(_) => "spec.nodes",
        Extent::Matching => "spec.nodeSelector",
        Extent::NodeCount(_) => "spec.nodeCount",
        Extent::Amount(_) => "spec.resources",
    }
}

impl Transaction<'_> {
    /// Books the reservations that this command has stored, in order. The error is why one cannot be honoured.
    pub(super) fn book_reservations(&mut self) -> Result<(), Error> {
        let written = self.journal.objects.iter().filter(|(reference, _)| reference.kind == Kind::Reservation);
        for (reference, previous) in written.cloned().collect::<Vec<_>>() {
            let stored = self.cluster.model.catalog.reservation(&reference.key.name);
            let Some(reservation) = stored.filter(|it| it.booking.is_none()).cloned() else { continue };
            let previous = if let Some(Object::Reservation(it)) = &previous { Some(it) } else { None };
            self.cluster.model.tidy();
            self.book(reservation, previous)?;
        }
        Ok(())
    }

    fn book(&mut self, reservation: AdvanceReservation, previous: Option<&AdvanceReservation>) -> Result<(), Error> {
        let (model, now) = (&self.cluster.model, self.context.now);
        let AdvanceReservation { name, spec, .. } = &reservation;
        if model.catalog.count(Kind::Reservation) > AdvanceReservation::MOST {
            let problem = format!("a cluster may have at most {} reservations", AdvanceReservation::MOST);
            return Err(invalid(name, "metadata.name", problem));
        }
        if let Some(queue) = spec.queues.iter().find(|queue| model.tree.named(queue).is_none()) {
            return Err(invalid(name, "spec.queues", format!("Queue {queue} does not exist")));
        }
        let mut booking = span(&reservation, previous, now)?;
        let earlier = previous.and_then(|it| it.booking.clone()).unwrap_or_default();
        let booker = Booker::new(model, &reservation, &booking, now);
        let displaced = choose_nodes(model, &booker, spec, &mut booking, &earlier)
            .map_err(|problem| invalid(name, field_of(&spec.extent), problem))?;
        let booked: usize = model.catalog.reservations().flat_map(|it| &it.booking).map(|it| it.room.len()).sum();
        if booked + booking.room.len() > AdvanceReservation::MOST_NODES {
            let problem = format!("a cluster's reservations may book at most {} nodes", AdvanceReservation::MOST_NODES);
            return Err(invalid(name, field_of(&spec.extent), problem));
        }

        self.put_booking(&reservation, booking);
        for (other, nodes) in displaced {
            if let Some(shortfall) = self.rebook(&other, &nodes) {
                let node = nodes.first().cloned().unwrap_or_default();
                let problem = format!("Reservation {other} has {node} then, and would be left with only {shortfall}");
                return Err(invalid(name, field_of(&spec.extent), problem));
            }
        }
        Ok(())
    }

    pub(super) fn put_booking(&mut self, reservation: &AdvanceReservation, booking: Booking) {
        let (name, spec) = (reservation.name.clone(), reservation.spec.clone());
        let object = Object::Reservation(AdvanceReservation { name, spec, booking: Some(booking) });
        self.journal.put_object(self.cluster, object.reference(), Some(object));
        self.cluster.model.tidy();
    }

    /// Replaces the nodes that it has lost or must give up. Returns its shortfall.
    fn rebook(&mut self, name: &Name, given_up: &BTreeSet<Name>) -> Option<String> {
        let model = &self.cluster.model;
        let reservation = model.catalog.reservation(name)?.clone();
        let before = reservation.booking.as_ref()?;
        let (booker, mut booking) = (Booker::new(model, &reservation, before, self.context.now), before.clone());
        booking.room.retain(|(node, _)| !given_up.contains(node));
        booker.drop_lost(&mut booking);
        booker.fill(&mut booking, before);
        let shortfall = booker.shortfall(&booking);
        if booking.room.iter().any(|(node, _)| !before.has_node(node)) {
            booking.cleared_for = ReservationPhase::Upcoming;
        }
        if booking != *before {
            self.put_booking(&reservation, booking);
        }
        shortfall
    }

    /// Rebooks the reservations to which this command's changes could matter.
    pub(super) fn replace_lost_nodes(&mut self) {
        if self.cluster.model.catalog.count(Kind::Reservation) == 0 {
            return;
        }
        let changed =
            |kind| self.journal.objects.iter().filter(move |(it, _)| it.kind == kind).map(|(it, _)| &it.key.name);
        let nodes: Vec<Name> = changed(Kind::Node).cloned().collect();
        if nodes.is_empty() && changed(Kind::Reservation).chain(changed(Kind::ResourceSlice)).next().is_none() {
            return;
        }
        self.cluster.model.tidy();
        let (model, now) = (&self.cluster.model, self.context.now);
        let is_affected = |reservation: &&AdvanceReservation| {
            let spec = &reservation.spec;
            let is_selected = |node| spec.extent == Extent::Matching && spec.selects(&model.nodes[node].labels);
            reservation.booking.as_ref().is_some_and(|booking| {
                nodes.iter().any(|node| booking.has_node(node) || model.nodes.known(node).is_some_and(is_selected))
                    || Booker::new(model, reservation, booking, now).shortfall(booking).is_some()
            })
        };
        let names: Vec<Name> = model.catalog.reservations().filter(is_affected).map(|it| it.name.clone()).collect();
        for name in names {
            self.rebook(&name, &BTreeSet::new());
        }
    }

    /// Clears the room of the reservations whose drain or start has come, and removes those that have ended.
    pub(super) fn keep_reservations(&mut self) {
        self.cluster.model.tidy();
        let now = self.context.now;
        let due = self.cluster.model.bookings.iter().filter(|booked| booked.due <= now);
        for (name, end) in due.map(|booked| (booked.name.clone(), booked.end)).collect::<Vec<_>>() {
            if end <= now {
                self.journal.put_object(
                    self.cluster,
                    ObjectRef { kind: Kind::Reservation, key: Key::global(name) },
                    None,
                );
                self.cluster.model.tidy();
                continue;
            }
            self.rebook(&name, &BTreeSet::new());
            let Some(reservation) = self.cluster.model.catalog.reservation(&name).cloned() else { continue };
            let Some(booking) = reservation.booking.clone() else { continue };
            let booked = Booked::of(&self.cluster.model, &reservation, &booking);
            self.drain(&booked);
            self.put_booking(&reservation, Booking { cleared_for: booked.phase(now), ..booking });
        }
    }
}

/// A booking with its times, and no room yet.
fn span(reservation: &AdvanceReservation, previous: Option<&AdvanceReservation>, now: Time) -> Result<Booking, Error> {
    let AdvanceReservation { name, spec, .. } = reservation;
    // One that has begun can still be changed.
    let kept = previous.filter(|it| it.spec.start == spec.start).and_then(|it| Some(it.booking.as_ref()?.start));
    let start = kept.or(spec.start).unwrap_or(now);
    if kept.is_none() && start + LATENESS < now {
        return Err(invalid(name, "spec.start", format!("{start} is in the past: it is now {now}")));
    }
    let (field, end) = match spec.end {
        ReservationEnd::At(end) => ("spec.end", end),
        ReservationEnd::After(seconds) => ("spec.duration", start + Duration::from_secs(seconds.into())),
    };
    if end <= start.max(now) {
        return Err(invalid(name, field, format!("the end, {end}, is in the past: it is now {now}")));
    }
    Ok(Booking { start, end, ..Booking::default() })
}

/// The error says why it cannot have its room.
fn choose_nodes(
    model: &Model,
    booker: &Booker,
    spec: &ReservationSpec,
    booking: &mut Booking,
    earlier: &Booking,
) -> Result<Displaced, String> {
    let named = |name: &Name| match model.nodes.known(name) {
        Some(node) if booker.is_of_use(node) => Ok(node),
        Some(_) => Err(format!("Node {name} is lost or cordoned")),
        None => Err(format!("Node {name} does not exist")),
    };
    let mut displaced = Displaced::new();
    let nodes: Vec<NodeId> = match &spec.extent {
        Extent::Nodes(names) => names.iter().map(named).collect::<Result<_, _>>()?,
        Extent::Matching if booker.eligible().next().is_none() => {
            return Err("no node in service has these labels".into());
        }
        Extent::Matching => booker.eligible().collect(),
        Extent::NodeCount(_) | Extent::Amount(_) => Vec::new(),
    };
    for node in nodes {
        let name = &model.nodes[node].name;
        for conflict in booker.conflicts(node) {
            match conflict {
                Conflict::Reservation(other) if can_move(model, &other.name) => {
                    displaced.entry(other.name.clone()).or_default().insert(name.clone());
                }
                conflict => return Err(booker.describe(node, &conflict)),
            }
        }
        booking.room.push((name.clone(), None));
    }
    booker.fill(booking, earlier);
    if let Some(shortfall) = booker.shortfall(booking) {
        let cause =
            booker.first_conflict().unwrap_or_else(|| "the cluster has no more in service that would do".into());
        return Err(format!("only {shortfall} can be set aside: {cause}"));
    }
    if matches!(spec.extent, Extent::Nodes(_) | Extent::NodeCount(_)) {
        booking.least_node = least_node(model, booking);
    }
    Ok(displaced)
}

/// Whether any nodes would do for it, and it has not begun to drain those that it has.
fn can_move(model: &Model, name: &Name) -> bool {
    model.catalog.reservation(name).is_some_and(|it| {
        matches!(it.spec.extent, Extent::NodeCount(_) | Extent::Amount(_))
            && it.booking.as_ref().is_some_and(|booking| booking.cleared_for == ReservationPhase::Upcoming)
    })
}

impl Cluster {
    /// By name, from the first name after `after`.
    pub fn reservations(&self, after: &str, now: Time) -> impl Iterator<Item = ReservationReport> {
        let (model, after) = (&self.model, Name::from(after));
        model.catalog.reservations().filter(move |it| it.name > after).filter_map(move |reservation| {
            let (booking, booked) = (reservation.booking.as_ref()?, model.bookings.get(&reservation.name)?);
            let mut used = Resources::new();
            for pod in booked.nodes.iter().flat_map(|node| work_on(model, node)) {
                if booked.admits(model, &model.pods[pod]) && !model.pods[pod].is_nominated() {
                    used.add(&model.template(pod).demand.requests);
                }
            }
            let booker = Booker::new(model, reservation, booking, now);
            let shortfall = booker.shortfall(booking).map(|it| format!("it has only {it}, and no other will do"));
            let mut whole = model.nodes.by_name().iter().filter(|node| booked.whole.contains(**node));
            let conflict = || whole.find_map(|node| Some(booker.describe(*node, &booker.conflicts(*node).next()?)));
            Some(ReservationReport {
                name: reservation.name.clone(),
                phase: booked.phase(now),
                start: booking.start,
                end: booking.end,
                queues: reservation.spec.queues.clone(),
                nodes: booking.room.iter().map(|(node, _)| node.clone()).collect(),
                amount: booked_amount(model, booking),
                used,
                problem: shortfall.or_else(conflict),
            })
        })
    }
}
