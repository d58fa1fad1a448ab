//! Who has left which node, from which follows what a job that starts had waited for.

use std::cmp::Reverse;

use berth_engine::{Job, Name};
use foldhash::HashMap;

use crate::Basis;

/// How many jobs an estimate names.
const MOST_NAMED: usize = 3;

#[derive(Default)]
pub(crate) struct Vacancies {
    by_node: HashMap<Name, Vacancy>,
    /// The first few jobs that have left any node in this step, and the least certain basis among all that have.
    latest: (Vec<Job>, Basis),
    step: u64,
}

struct Vacancy {
    /// The last to leave.
    job: Job,
    step: u64,
    /// The least certain among all that have left.
    basis: Basis,
}

impl Vacancies {
    /// Time has moved on.
    pub(crate) fn next_step(&mut self) {
        self.step += 1;
        self.latest = Default::default();
    }

    pub(crate) fn note(&mut self, node: &Name, job: Job, basis: Basis) {
        add(&mut self.latest.0, &job);
        self.latest.1 = self.latest.1.max(basis);
        let basis = self.by_node.get(node).map_or(basis, |earlier| earlier.basis.max(basis));
        self.by_node.insert(node.clone(), Vacancy { job, step: self.step, basis });
    }

    /// What a job waited for that starts on these nodes in this step, and what its start rests on.
    pub(crate) fn awaited<'a>(&self, nodes: impl Iterator<Item = &'a Name>) -> (Vec<Job>, Basis) {
        let mut own: Vec<_> = nodes.filter_map(|node| self.by_node.get(node)).collect();
        own.sort_by_key(|vacancy| Reverse(vacancy.step));
        let basis = own.iter().map(|vacancy| vacancy.basis).max().unwrap_or_default();
        if own.first().is_none_or(|vacancy| vacancy.step < self.step) {
            // Its room was there already. What it lacked was quota that others have just given up, or only time.
            return (self.latest.0.clone(), basis.max(self.latest.1));
        }
        let mut jobs = Vec::new();
        own.iter().for_each(|vacancy| add(&mut jobs, &vacancy.job));
        (jobs, basis)
    }
}

fn add(named: &mut Vec<Job>, job: &Job) {
    if named.len() < MOST_NAMED && !named.contains(job) {
        named.push(job.clone());
    }
}
