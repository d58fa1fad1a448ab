//! Steps of the clock.

use super::transaction::Transaction;
use crate::*;

impl Transaction<'_> {
    pub(super) fn set_clock_forward(&mut self, from: Time) {
        self.effects.runs.push(RunEvent::ClockSetForward { from });
        self.carry_budgets_over_step(Some(from));
        self.settle_budgets();
    }

    /// Brings back the times that were stored while the clock was ahead. Each becomes now, and is not moved by the size
    /// of the step: that keeps it after those from before the step.
    pub(super) fn set_clock_back(&mut self) {
        let now = self.context.now;
        self.effects.runs.push(RunEvent::ClockSetBack);
        let Changes { pods, statuses, holds, evictions, past_use, .. } = self.cluster.snapshot();
        for record in pods {
            let state = pod_state(record.state.clone(), now);
            let mut bind_refusals = record.bind_refusals.clone();
            bind_refusals.iter_mut().for_each(|refusals| refusals.latest = refusals.latest.min(now));
            if (&state, &bind_refusals) != (&record.state, &record.bind_refusals) {
                self.put_pod(PodRecord { state, bind_refusals, ..record });
            }
        }
        // The journal drops the writes that change nothing.
        for (group, status) in statuses {
            let schedule_start_time = status.schedule_start_time.map(|start| start.min(now));
            // Following up sets it again, if it is due by the right clock too.
            let timed_out = status.timed_out.filter(|time| *time <= now);
            self.stale_groups.insert(group.clone());
            let suspended = status.suspended.map(|since| since.min(now));
            let status = GroupStatus { schedule_start_time, timed_out, suspended, ..status };
            self.journal.put_status(self.cluster, group, Some(status));
        }
        for (job, before) in holds {
            self.journal.put_hold(self.cluster, job, before.map(|before| hold(before, now)));
        }
        for (job, past) in evictions {
            let past = past.map(|it| Evictions { latest: it.latest.min(now), submitted: it.submitted.min(now), ..it });
            self.journal.put_evictions(self.cluster, job, past);
        }
        if let Some(past_use) = past_use {
            self.journal.put_past_use(self.cluster, PastUse { as_of: past_use.as_of.min(now), ..past_use });
        }
        self.carry_budgets_over_step(None);
        for reservation in self.cluster.model.catalog.reservations().cloned().collect::<Vec<_>>() {
            // Its times were given, not read from the clock, so it is only cleared again when they come.
            if let Some(booking) = reservation.booking.clone().filter(|booking| now < booking.start) {
                self.put_booking(&reservation, Booking { cleared_for: ReservationPhase::Upcoming, ..booking });
            }
        }
    }
}

fn pod_state(mut state: PodState, now: Time) -> PodState {
    if let PodState::Queued(waiting) | PodState::Withheld(_, waiting) | PodState::Nominated(_, waiting) = &mut state {
        waiting.since = waiting.since.min(now);
        waiting.requeued = waiting.requeued.map(|requeued| requeued.min(now));
    }
    if let PodState::Nominated(assignment, _) | PodState::Reserved(assignment) | PodState::Bound(assignment) =
        &mut state
    {
        let Assignment { since, expires, submission, loss, .. } = assignment;
        *loss = loss.map(|it| NodeLoss { since: it.since.min(now), until: deadline(it.until, it.since, now) });
        *expires = expires.map(|expires| deadline(expires, *since, now));
        *since = now.min(*since);
        submission.iter_mut().for_each(|submission| submission.since = submission.since.min(now));
    }
    state
}

fn hold(hold: Hold, now: Time) -> Hold {
    let purpose = match hold.purpose {
        HoldPurpose::Replacement { until } => HoldPurpose::Replacement { until: deadline(until, hold.since, now) },
        HoldPurpose::Move(it) => HoldPurpose::Move(Move { until: deadline(it.until, hold.since, now), ..it }),
        other => other,
    };
    let start = hold.start.map(|start| deadline(start, hold.since, now));
    Hold { purpose, since: hold.since.min(now), start, ..hold }
}

/// For a span from `since` to `end`.
fn deadline(end: Time, since: Time, now: Time) -> Time {
    end.min(now + end.since(since))
}
