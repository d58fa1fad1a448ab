//! Clears the room of an advance reservation.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::transaction::Transaction;
use crate::model::{Booked, Model, NodeId, PodId, PodSlot};
use crate::sharing::reservations::{in_force, taken, work_on};
use crate::*;

impl Transaction<'_> {
    /// Before the start it spares the pods that will end in time. At the start, those that are left have overrun.
    pub(super) fn drain(&mut self, booked: &Booked) {
        let (model, now) = (&self.cluster.model, self.context.now);
        let mut victims: Vec<PodId> =
            booked.nodes.iter().flat_map(|node| victims_on(model, booked, node, now)).collect();
        victims.sort_by_key(|pod| model.pods[*pod].key());
        let mut gangs = BTreeSet::new();
        for pod in victims {
            let slot = &self.cluster.model.pods[pod];
            let node = slot.record.state.assignment().map(|it| it.node.clone()).unwrap_or_default();
            let cause = format!("Reservation {} has {node} from {}.", booked.name, booked.start);
            if slot.is_nominated() {
                self.cancel_nomination(pod, &cause);
                continue;
            }
            gangs.extend(slot.record.pod.group());
            let overrun = if booked.follows(slot, now) { " The pod has run past its declared end." } else { "" };
            self.evict(pod, Reason::AdvanceReservation, format!("{cause}{overrun}").into(), None);
        }
        gangs.iter().for_each(|gang| self.evict_rest_of(gang, booked));
        self.take_from_holds(booked);
    }

    /// A gang that has lost more than its spares must start again whole.
    fn evict_rest_of(&mut self, gang: &Key, booked: &Booked) {
        let (model, now) = (&self.cluster.model, self.context.now);
        if model.catalog.group(gang).is_none_or(|group| model.shortfall(group) == 0) {
            return;
        }
        let may_go = |pod: &PodSlot| pod.is_live() && !booked.is_blocked_by(model, pod, now);
        let rest: Vec<PodId> = model.pods.members(gang).filter(|pod| may_go(&model.pods[*pod])).collect();
        let message = Name::from(format!("PodGroup {gang} lost members that it needs to Reservation {}.", booked.name));
        rest.into_iter().for_each(|pod| self.evict(pod, Reason::AdvanceReservation, message.clone(), None));
    }

    /// Room that is held there for other work would keep the reservation's own queues out.
    fn take_from_holds(&mut self, booked: &Booked) {
        let model = &self.cluster.model;
        let is_booked = |node: &Name| model.nodes.known(node).is_some_and(|node| booked.nodes.contains(node));
        let mut changed = Vec::new();
        for (job, hold) in model.holds.iter().filter(|(_, hold)| hold.room.iter().any(|(node, _)| is_booked(node))) {
            if !model.pods.of_job(job).any(|pod| booked.admits(model, &model.pods[pod])) {
                let room = hold.room.iter().filter(|(node, _)| !is_booked(node)).cloned().collect();
                let rest = Hold { room, devices: Vec::new(), ..hold.clone() };
                // A job that only waits is given a new hold.
                changed.push((job.clone(), (hold.purpose != HoldPurpose::Waiting).then_some(rest)));
            }
        }
        changed.into_iter().for_each(|(job, hold)| self.journal.put_hold(self.cluster, job, hold));
    }
}

/// Of a node that is booked in part, only as many as it takes, and those that lose least first.
fn victims_on(model: &Model, booked: &Booked, node: NodeId, now: Time) -> Vec<PodId> {
    let stays = |pod: &PodId| booked.is_met_by(model, &model.pods[*pod], now);
    let may_go = |pod: &PodId| !booked.is_blocked_by(model, &model.pods[*pod], now);
    let mut victims: Vec<PodId> = booked.outsiders(model, node).filter(stays).filter(may_go).collect();
    let Some(part) = booked.parts.get(&node) else { return victims };

    let bookings = in_force(model.bookings.iter(), node, booked.start, now);
    let taken_without = |gone: &[PodId], resource| {
        taken(model, node, resource, &bookings, work_on(model, node).filter(stays).filter(|pod| !gone.contains(pod)))
    };
    victims.sort_by_key(|pod| {
        let pod = &model.pods[*pod];
        (pod.is_nominated(), Reverse(pod.record.priority), pod.start(), pod.key())
    });
    // Starting from all of them, each is spared if the node has room for it, the dearest first.
    let mut index = 0;
    while index < victims.len() {
        let fewer = [&victims[..index], &victims[index + 1..]].concat();
        let fits = part.iter().all(|(resource, _)| {
            let offered = i128::from(model.nodes.allocatable(node).amount(resource));
            taken_without(&fewer, resource) <= offered.max(taken_without(&victims, resource))
        });
        if fits { victims = fewer } else { index += 1 }
    }
    victims
}
