//! Making, renewing and ending holds.

use super::order::needed_pods;
use super::transaction::Transaction;

use crate::sharing::{Holders, hold_due};
use crate::*;

impl Transaction<'_> {
    /// Plans the hold of a blocked job, or plans it again.
    pub(super) fn plan_hold(&mut self, job: &Job) {
        self.cluster.model.tidy();
        let (model, config, now) = (&self.cluster.model, self.context.config, self.context.now);
        let (waiting, current) = (model.pods.waiting(job), model.holds.get(job).cloned());
        let Some(since) = waiting.first().map(|pod| model.pods[*pod].rank().since).filter(|_| self.lacks_minimum(job))
        else {
            return;
        };
        if current.as_ref().and_then(Hold::for_move).is_some() {
            return;
        }
        let is_replacing = current.as_ref().is_some_and(|hold| hold.purpose != HoldPurpose::Waiting);
        let needed = needed_pods(model, job, waiting.clone());
        let is_due = hold_due(model, config, job, &needed, since).is_some_and(|due| due <= now);
        let holders = Holders::of(model, config);
        let may_hold_room = is_replacing || (is_due && holders.have_one_to_spare(job, &needed));
        let may_hold_quota = is_due && !is_replacing && holders.let_its_queue_pass(job, &needed);
        let basis = current.clone().unwrap_or(Hold { since: now, ..Hold::default() });
        let room =
            may_hold_room.then(|| self.cluster.planner(job, &waiting, self.context).plan_hold(job, &waiting, &basis));
        let hold = room.flatten().or_else(|| {
            let alone = may_hold_quota.then(|| self.unbound_planner().plan_hold(job, &waiting, &basis))??;
            Some(Hold { room: Vec::new(), devices: Vec::new(), start: None, ..alone })
        });
        if let (Some(hold), None) = (&hold, &current) {
            self.record_hold(job, hold);
        }
        if hold.is_some() || (current.is_some() && !is_replacing) {
            self.journal.put_hold(self.cluster, job.clone(), hold);
        }
    }

    fn record_hold(&mut self, job: &Job, hold: &Hold) {
        let outlook = match hold.start {
            Some(start) => format!(
                "It can start within {} s; jobs that end by then may backfill.",
                start.since(self.context.now).as_secs()
            ),
            None => "A pod in its way declares no run time, so only jobs that it may evict can backfill.".into(),
        };
        let what = if hold.room.is_empty() { "Quota".into() } else { format!("Room on {} node(s)", hold.room.len()) };
        let (kind, held) = match (job, self.cluster.pod(job.key())) {
            (Job::Pod(_), Some(record)) => ("Pod", Decision::about(record, Outcome::RoomHeld, Reason::None)),
            _ => (
                "PodGroup",
                Decision { outcome: Outcome::RoomHeld, group: Some(job.key().clone()), ..Decision::default() },
            ),
        };
        self.record(held.saying(format!("{what} is held for {kind} {}. {outlook}", job.key())));
    }

    /// Brings the job's hold in line with its pods. `is_admitted` says that its minimum has just been given room.
    pub(super) fn update_hold(&mut self, job: &Job, is_admitted: bool) {
        let model = &self.cluster.model;
        let group = model.group_of(job);
        let current = model.holds.get(job).cloned();
        if current.is_none() && !(is_admitted && group.is_some_and(|group| !group.min_resources.is_empty())) {
            return;
        }
        let counts = model.pods.counts(job);
        let need = if matches!(job, Job::Pod(_)) { 1 } else { group.map_or(0, |group| model.shortfall(group)) };
        let (is_running, is_nominated) = (counts.live > 0, counts.nominated > 0);
        let hold = match current.clone() {
            Some(hold @ Hold { purpose: HoldPurpose::Replacement { .. }, .. }) if need > 0 && is_running => {
                // Nominees have room of their own, but the time limit still runs.
                Some(if is_nominated {
                    Hold { purpose: hold.purpose, since: hold.since, ..Hold::default() }
                } else {
                    hold
                })
            }
            Some(hold @ Hold { purpose: HoldPurpose::Move(_), .. }) if !is_running && !is_nominated => Some(hold),
            Some(hold @ Hold { purpose: HoldPurpose::Waiting, .. })
                if !is_nominated && (1..=counts.waiting).contains(&need) =>
            {
                Some(hold)
            }
            other if (is_running || is_nominated) && !self.lacks_minimum(job) => {
                let basis = other.filter(|hold| hold.purpose == HoldPurpose::MinResources);
                let basis = basis.unwrap_or(Hold {
                    purpose: HoldPurpose::MinResources,
                    since: self.context.now,
                    ..Hold::default()
                });
                group
                    .filter(|group| !group.min_resources.is_empty())
                    .cloned()
                    .and_then(|group| self.unbound_planner().plan_min_resources(&group, &basis))
            }
            _ => None,
        };
        if hold != current {
            self.journal.put_hold(self.cluster, job.clone(), hold);
        }
    }
}
