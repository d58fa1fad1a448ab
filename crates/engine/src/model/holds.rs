//! The holds, each with what is often asked about its job.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{PodId, PodSlot, Pods, Rank};
use crate::{Hold, Job};

/// The pod that a job with a hold is judged by: its foremost that waits or runs.
#[derive(Clone, Copy)]
pub(crate) struct Holder {
    pub(crate) pod: PodId,
    pub(crate) rank: Rank,
}

#[derive(Default)]
pub(crate) struct Holds(BTreeMap<Job, (Arc<Hold>, OnceCell<Option<Holder>>)>);

impl Holds {
    pub(crate) fn get(&self, job: &Job) -> Option<&Hold> {
        self.0.get(job).map(|(hold, _)| &**hold)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// By job.
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (&Job, &Hold)> {
        self.0.iter().map(|(job, (hold, _))| (job, &**hold))
    }

    /// Leaves out a hold whose job has no pod that waits or runs.
    pub(crate) fn with_holders<'a>(
        &'a self,
        pods: &'a Pods,
    ) -> impl Iterator<Item = (&'a Job, &'a Arc<Hold>, Holder)> + Clone {
        self.0.iter().filter_map(|(job, (hold, holder))| {
            let foremost = || {
                let unfinished = pods.of_job(job).filter(|pod| pods[*pod].is_waiting() || pods[*pod].is_live());
                unfinished.map(|pod| Holder { pod, rank: pods[pod].rank() }).min_by_key(|holder| holder.rank)
            };
            Some((job, hold, (*holder.get_or_init(foremost))?))
        })
    }

    pub(crate) fn put(&mut self, job: &Job, hold: Option<Hold>) -> Option<Hold> {
        let previous = match hold {
            Some(hold) => self.0.insert(job.clone(), (Arc::new(hold), OnceCell::new())),
            None => self.0.remove(job),
        };
        previous.map(|(hold, _)| Arc::unwrap_or_clone(hold))
    }

    pub(super) fn pod_changed(&mut self, pod: &PodSlot) {
        if !self.is_empty()
            && let Some((_, holder)) = self.0.get_mut(&pod.job())
        {
            holder.take();
        }
    }
}
