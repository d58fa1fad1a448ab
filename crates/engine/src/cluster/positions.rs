//! The backlog as callers see it: where each job stands, and why it waits.

use std::sync::Arc;

use foldhash::HashMap;

use super::Cluster;
use super::order::{Place, Precedence};
use crate::model::ROOT;
use crate::*;

/// The order of the jobs where shares decide it. Any change can move every job, so it is kept only until the next.
pub(super) struct SharedOrder {
    policy: QueuePolicy,
    jobs: Vec<Job>,
    positions: HashMap<Job, usize>,
}

impl Cluster {
    /// The waiting jobs in the order that they are tried. Between queues, that is at their present shares. Withheld
    /// jobs come last.
    pub fn queue(&self, config: &Config) -> impl Iterator<Item = QueueEntry> {
        self.queue_after(config, 0)
    }

    /// As [`Self::queue`], from the first job after `position`.
    pub fn queue_after(&self, config: &Config, position: usize) -> impl Iterator<Item = QueueEntry> {
        let jobs: Box<dyn Iterator<Item = Job>> = match self.shared_order(config) {
            Some(order) => Box::new((position..order.jobs.len()).map(move |index| order.jobs[index].clone())),
            None => Box::new(self.backlog.places().iter().skip(position).map(|(_, job)| job.clone())),
        };
        let withheld = self.backlog.withheld.places().iter().skip(position.saturating_sub(self.backlog.job_count()));
        let jobs = jobs.chain(withheld.map(|(_, job)| job.clone()));
        jobs.enumerate().filter_map(move |(offset, job)| self.entry_at(job, (position + offset + 1) as u32))
    }

    /// `None` unless the job waits.
    pub fn queue_entry(&self, config: &Config, job: &Job) -> Option<QueueEntry> {
        self.entry_at(job.clone(), self.position(config, job)?)
    }

    /// From 1. `None` unless the job waits.
    pub fn position(&self, config: &Config, job: &Job) -> Option<u32> {
        let Some(rank) = self.backlog.rank(job) else {
            let withheld = &self.backlog.withheld;
            let index = withheld.places().position(&(withheld.rank(job)?, job.clone()))?;
            return Some((self.backlog.job_count() + index + 1) as u32);
        };
        let index = match self.shared_order(config) {
            Some(order) => order.positions.get(job).copied(),
            None => self.backlog.places().position(&(rank, job.clone())),
        };
        Some(index? as u32 + 1)
    }

    fn entry_at(&self, job: Job, position: u32) -> Option<QueueEntry> {
        let (model, rank) = (&self.model, self.backlog.rank(&job).or_else(|| self.backlog.withheld.rank(&job))?);
        let waiting = || model.pods.of_job(&job).filter_map(|pod| model.pods[pod].record.state.waiting());
        let counts = model.pods.counts(&job);
        let refusal = match counts.waiting {
            0 => self.withholding(&job),
            _ => waiting().find_map(|waiting| waiting.refusal.as_ref()),
        };
        let (reason, message) = match refusal {
            _ if counts.nominated > 0 && waiting().any(|it| !it.victims.is_empty()) => {
                (Reason::Preemption, "Nominated, and waiting for its victims to leave.".into())
            }
            Some(refusal) => (refusal.reason, refusal.message.clone()),
            None => Default::default(),
        };
        let first = self.backlog.needed(&job).first().copied().or_else(|| model.pods.of_job(&job).next());
        let queue = first.map(|pod| model.pods[pod].membership.queue);
        Some(QueueEntry {
            queue: queue.filter(|queue| *queue != ROOT).map(|queue| model.tree[queue].name.clone()),
            position,
            priority: rank.priority.0,
            since: rank.since,
            pods: (counts.waiting + counts.withheld) as u32,
            reason,
            message,
            holds_room: model.holds.get(&job).is_some(),
            job,
        })
    }

    /// Why the first of the job's withheld pods waits.
    pub(super) fn withholding(&self, job: &Job) -> Option<&Refusal> {
        let pods = &self.model.pods;
        let first = pods.of_job(job).find(|pod| pods[*pod].is_withheld())?;
        pods[first].record.state.waiting_or_withheld()?.refusal.as_ref()
    }

    /// `None` where priority and age alone decide.
    fn shared_order(&self, config: &Config) -> Option<Arc<SharedOrder>> {
        let policy = config.queue();
        if (policy.order, policy.borrower_order) == (QueueOrder::Priority, BorrowerOrder::OldestFirst)
            && self.model.tree.is_empty()
        {
            return None;
        }
        let work_out = || {
            let mut places: Vec<&Place> = self.backlog.places().iter().collect();
            places.sort_by_cached_key(|place| {
                let needed = self.backlog.needed(&place.1);
                Precedence::of(&self.model, config, (*place).clone(), needed, |_| Resources::new())
            });
            let jobs: Vec<Job> = places.into_iter().map(|(_, job)| job.clone()).collect();
            Arc::new(SharedOrder { policy: policy.clone(), positions: jobs.iter().cloned().zip(0..).collect(), jobs })
        };
        let mut known = self.shared_order.borrow_mut();
        known.take_if(|order| order.policy != *policy);
        Some(known.get_or_insert_with(work_out).clone())
    }
}
