//! The jobs whose pods are withheld. They are never tried, and are kept here only to be listed and counted.

use foldhash::HashMap;

use crate::Job;
use crate::cluster::indexed_set::IndexedSet;
use crate::cluster::order::Place;
use crate::model::{Model, Rank};

#[derive(Default)]
pub(in crate::cluster) struct WithheldJobs {
    /// Each with how many of its pods are withheld.
    ranks: HashMap<Job, (Rank, usize)>,
    places: IndexedSet<Place>,
    pod_count: usize,
}

impl WithheldJobs {
    /// A job that also has a pod in the backlog is listed there.
    pub(super) fn update(&mut self, model: &Model, job: &Job) {
        if self.ranks.is_empty() && !model.pods.has_withheld() {
            return;
        }
        if let Some((rank, pods)) = self.ranks.remove(job) {
            self.places.remove(&(rank, job.clone()));
            self.pod_count -= pods;
        }
        let counts = model.pods.counts(job);
        let pods = if counts.waiting == 0 { model.pods.withheld_of(job) } else { Vec::new() };
        if let Some(rank) = pods.iter().map(|pod| model.pods[*pod].rank()).min() {
            self.ranks.insert(job.clone(), (rank, pods.len()));
            self.places.insert((rank, job.clone()));
            self.pod_count += pods.len();
        }
    }

    pub(in crate::cluster) fn pod_count(&self) -> usize {
        self.pod_count
    }

    pub(in crate::cluster) fn rank(&self, job: &Job) -> Option<Rank> {
        self.ranks.get(job).map(|(rank, _)| *rank)
    }

    /// By priority and age.
    pub(in crate::cluster) fn places(&self) -> &IndexedSet<Place> {
        &self.places
    }
}
