//! A group's members, with running counts so that a change to one of them need not look at the others.

use std::collections::{BTreeMap, BTreeSet};

use super::{Multiset, PodId, PodSlot};
use crate::{Name, PodPhase, PodState, Time};

/// How many of a job's pods are in each condition. Those of an earlier run are in none.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct JobCounts {
    pub(crate) pods: usize,
    pub(crate) waiting: usize,
    pub(crate) withheld: usize,
    pub(crate) nominated: usize,
    pub(crate) placed: usize,
    pub(crate) live: usize,
    pub(crate) toward_minimum: usize,
    pub(crate) running: usize,
    pub(crate) succeeded: usize,
    pub(crate) failed: usize,
    pub(crate) unfinished: usize,
}

impl JobCounts {
    pub(super) fn add(&mut self, pod: &PodSlot, sign: i32) {
        let (state, phase) = (&pod.record.state, pod.record.pod.phase);
        let conditions = [
            (&mut self.pods, true),
            (&mut self.waiting, pod.is_waiting()),
            (&mut self.withheld, pod.is_withheld()),
            (&mut self.nominated, pod.is_nominated()),
            (&mut self.placed, state.placement().is_some()),
            (&mut self.live, pod.is_live()),
            (&mut self.toward_minimum, pod.counts_toward_minimum()),
            (&mut self.running, phase == PodPhase::Running),
            (&mut self.succeeded, phase == PodPhase::Succeeded),
            (&mut self.failed, phase == PodPhase::Failed),
            (&mut self.unfinished, !matches!(state, PodState::Finished)),
        ];
        for (count, holds) in conditions {
            *count = count.saturating_add_signed(sign as isize * isize::from(holds && !pod.record.superseded));
        }
    }
}

#[derive(Default, PartialEq)]
pub(super) struct Members {
    pub(super) by_name: BTreeMap<Name, PodId>,
    pub(super) waiting: BTreeSet<PodId>,
    pub(super) counts: JobCounts,
    /// Of the members of this run.
    pub(super) owners: Multiset<Name>,
    pub(super) expiries: Multiset<Time>,
}

impl Members {
    /// Adds a member to all but `by_name`, or takes it out when `sign` is -1.
    pub(super) fn add(&mut self, id: PodId, pod: &PodSlot, sign: i32) {
        if sign > 0 {
            self.waiting.extend(pod.is_waiting().then_some(id));
        } else {
            self.waiting.remove(&id);
        }
        self.counts.add(pod, sign);
        let owners = pod.record.pod.spec.owners.iter().filter(|_| !pod.record.superseded);
        owners.for_each(|owner| self.owners.add(owner.name.clone(), sign));
        pod.expiry().into_iter().for_each(|expiry| self.expiries.add(expiry, sign));
    }
}
