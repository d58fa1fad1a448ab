//! One cluster's state machine.
#![allow(unused_variables)]

use crate::*;

/// One cluster's state. The same state, command and context always give the same effects.
#[derive(Default)]
pub struct Cluster {}

impl Cluster {
    /// The most pods that may wait in one cluster.
    pub const QUEUE_LIMIT: usize = 1_000_000;

    /// Applies stored changes, or part of a snapshot.
    pub fn restore(&mut self, changes: Changes) {}

    /// The whole durable state, sorted, so that equal states give equal snapshots.
    pub fn snapshot(&self) -> Changes {
        Changes::default()
    }

    /// The number of records that a snapshot would hold.
    pub fn record_count(&self) -> usize {
        0
    }

    /// Runs a command. On an error nothing has changed.
    pub fn execute(&mut self, command: &Command, context: &Context) -> Result<Effects, Error> {
        Ok(Effects::default())
    }

    /// Gives the effects that a command would have, and leaves the state as it was.
    pub fn preview(&mut self, command: &Command, context: &Context) -> Result<Effects, Error> {
        Ok(Effects::default())
    }

    /// The next piece of the cluster's own work: a retry or an expiry. Execute it, and ask again.
    pub fn next_due(&mut self, config: &Config, now: Time) -> Option<Command> {
        None
    }

    /// When [`Self::next_due`] will next have something, if no command comes first.
    pub fn next_wake(&self) -> Option<Time> {
        None
    }

    /// Gives every waiting job another turn, as after a change of configuration.
    pub fn wake(&mut self) {}

    /// Counts the copies of `job` that fit: all its pods are one copy, and a PodGroup in it lends its topology.
    pub fn estimate(&mut self, job: &Input, context: &Context) -> Result<Estimate, Error> {
        Ok(Estimate::default())
    }

    /// `None` unless the job is in the queue.
    pub fn diagnose(&mut self, job: &Job, context: &Context) -> Option<Diagnosis> {
        None
    }

    /// Recomputes every derived count, and checks the invariants. Returns what is wrong.
    pub fn check(&self) -> Vec<String> {
        Vec::new()
    }

    pub fn summary(&self) -> Summary {
        Summary::default()
    }

    pub fn object(&self, reference: &ObjectRef) -> Option<&Object> {
        None
    }

    pub fn pod(&self, key: &Key) -> Option<&PodRecord> {
        None
    }

    /// In no particular order.
    pub fn pods(&self) -> impl Iterator<Item = &PodRecord> {
        std::iter::empty()
    }

    /// Sorted by name.
    pub fn members(&self, group: &Key) -> Vec<&PodRecord> {
        Vec::new()
    }

    pub fn pods_on(&self, node: &str) -> Vec<&PodRecord> {
        Vec::new()
    }

    /// What a pod asks for in all, counting init containers, sidecars and overhead.
    pub fn requests(&self, pod: &Key) -> Option<&Resources> {
        None
    }

    pub fn node(&self, name: &str) -> Option<NodeReport> {
        None
    }

    /// By name, from the first name after `after`.
    pub fn nodes(&self, after: &str) -> impl Iterator<Item = NodeReport> {
        std::iter::empty()
    }

    pub fn group(&self, key: &Key) -> Option<GroupReport> {
        None
    }

    /// By key, from the first key after `after`.
    pub fn groups(&self, after: &Key) -> impl Iterator<Item = GroupReport> {
        std::iter::empty()
    }

    pub fn quotas(&self) -> Vec<QuotaReport> {
        Vec::new()
    }

    /// The waiting jobs in the order that they get their turn.
    pub fn queue(&self, config: &Config) -> impl Iterator<Item = QueueEntry> {
        std::iter::empty()
    }

    pub fn hold(&self) -> Option<&Hold> {
        None
    }
}
