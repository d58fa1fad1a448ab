//! The jobs of each array, so that its cap is kept without a look at all of them.

use super::{Multimap, PodSlot, Rank};
use crate::{Job, Key, PodState, Withholding};

/// Each pod counts once for its job.
#[derive(Default)]
pub(crate) struct Arrays {
    unfinished: Multimap<Key, Job>,
    /// Those that count against the cap, since they have a node or are in the backlog.
    active: Multimap<Key, Job>,
    /// Those that only the cap keeps out of the backlog.
    in_line: Multimap<Key, (Rank, Job)>,
}

impl Arrays {
    /// Adds a pod, or takes it out when `sign` is -1.
    pub(super) fn add(&mut self, pod: &PodSlot, sign: i32) {
        let Some(array) = pod.record.pod.array() else { return };
        match pod.record.state {
            PodState::Finished => return,
            PodState::Withheld(Withholding::ArrayCap, _) => {
                self.in_line.add(array.clone(), (pod.rank(), pod.job()), sign);
            }
            PodState::Withheld(..) | PodState::Observed => {}
            PodState::Queued(_) | PodState::Nominated(..) | PodState::Reserved(_) | PodState::Bound(_) => {
                self.active.add(array.clone(), pod.job(), sign);
            }
        }
        self.unfinished.add(array, pod.job(), sign);
    }

    /// By name.
    pub(crate) fn unfinished(&self, array: &Key) -> impl Iterator<Item = &Job> + use<'_> {
        self.unfinished.get(array)
    }

    pub(crate) fn active(&self, array: &Key) -> usize {
        self.active.count(array)
    }

    pub(crate) fn is_active(&self, array: &Key, job: &Job) -> bool {
        self.active.set(array).and_then(|jobs| jobs.starting_at(job.clone()).next()) == Some(job)
    }

    /// By priority, then age.
    pub(crate) fn next_in_line(&self, array: &Key) -> Option<&Job> {
        self.in_line.get(array).next().map(|(_, job)| job)
    }
}
