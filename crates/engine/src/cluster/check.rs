//! Recomputes from the records what the engine keeps as running counts, and checks the invariants.

use foldhash::HashMap;

use super::Cluster;
use crate::model::{Rank, Totals};
use crate::{Job, Name, PodState};

impl Cluster {
    /// Returns what is wrong. An overfilled node is not, since pods that others place, and nodes that shrink, are facts.
    pub fn check(&self) -> Vec<String> {
        let mut problems = Vec::new();
        self.check_pods(&mut problems);
        self.check_totals(&mut problems);
        problems.extend(
            self.statuses
                .keys()
                .filter(|key| self.model.catalog.group(key).is_none())
                .map(|key| format!("PodGroup {key} has a status but does not exist")),
        );
        let is_unfinished = |pod| self.model.pods[pod].is_waiting() || self.model.pods[pod].is_live();
        let idle = self.model.holds.iter().filter(|(_, hold)| hold.for_move().is_none());
        let idle = idle.filter(|(job, _)| !self.model.pods.of_job(job).any(is_unfinished));
        problems.extend(idle.map(|(job, _)| format!("room is held for {job}, which neither waits nor runs")));
        problems.extend(
            self.model.miscounted_queues().into_iter().map(|queue| format!("the use of {queue} is miscounted")),
        );
        problems.extend(self.model.pods.miscounted_groups().map(|key| format!("the members of {key} are miscounted")));
        problems.extend(self.model.miscounts_devices().then(|| "the use of devices is miscounted".into()));
        problems.extend(self.model.miscounts_shared_gpus().then(|| "the use of shared GPUs is miscounted".into()));
        problems.sort();
        problems
    }

    fn check_pods(&self, problems: &mut Vec<String>) {
        let (model, mut ranks, mut waiting) = (&self.model, HashMap::<Job, Rank>::default(), 0);
        for (id, pod) in model.pods.iter() {
            let (key, state) = (pod.key(), &pod.record.state);
            let charged_to =
                pod.node.filter(|node| model.nodes.pods(*node).contains(&id)).map(|node| &model.nodes[node].name);
            if charged_to != state.assignment().map(|assignment| &assignment.node) {
                problems.push(format!("pod {key} is charged to {charged_to:?}, which is not its assignment"));
            }
            if pod.record.evicted && state.placement().is_none() {
                problems.push(format!("pod {key} is evicted but has no node"));
            }
            if pod.is_withheld() && self.backlog.rank(&pod.job()).or(self.backlog.withheld.rank(&pod.job())).is_none() {
                problems.push(format!("pod {key} is withheld, but its job is not listed"));
            }
            if matches!(state, PodState::Reserved(_) | PodState::Nominated(..)) && pod.record.decision.is_none() {
                problems.push(format!("pod {key} has a node without a decision"));
            }
            if let Some(rank) = pod.is_waiting().then(|| pod.rank()) {
                waiting += 1;
                ranks.entry(Job::of(&pod.record.pod)).and_modify(|best| *best = rank.min(*best)).or_insert(rank);
            }
        }
        let misplaced = ranks.iter().filter(|(job, rank)| self.backlog.rank(job) != Some(**rank));
        problems.extend(misplaced.map(|(job, _)| format!("{job} is not in its place in the queue")));
        if (waiting, ranks.len()) != (self.backlog.pod_count(), self.backlog.places().iter().count()) {
            problems.push(format!("the queue counts {} pods, but {waiting} wait", self.backlog.pod_count()));
        }
    }

    fn check_totals(&self, problems: &mut Vec<String>) {
        let model = &self.model;
        let (mut by_node, mut by_namespace) = <(HashMap<&Name, Totals>, HashMap<&Name, Totals>)>::default();
        for (id, pod) in model.pods.iter() {
            if let Some(assignment) = pod.record.state.assignment() {
                let requests = &model.template(id).demand.requests;
                by_node.entry(&assignment.node).or_default().add_scaled(requests, (!pod.is_nominated()).into());
                by_namespace.entry(&pod.key().namespace).or_default().add_scaled(requests, 1);
            }
        }
        for report in self.nodes("") {
            let sums = by_node.remove(&report.node.name).unwrap_or_default().saturated();
            let offered = report.node.allocatable.iter().filter(|(_, amount)| **amount > 0);
            let wrong = offered.filter(|(resource, _)| sums.amount(resource) != report.requested.amount(resource));
            problems.extend(wrong.map(|(resource, _)| format!("node {} miscounts {resource}", report.node.name)));
        }
        let wrong =
            by_namespace.iter().filter(|(namespace, sums)| sums.saturated() != model.usage(namespace).saturated());
        problems.extend(wrong.map(|(namespace, _)| format!("the usage of namespace {namespace} is miscounted")));
    }
}
