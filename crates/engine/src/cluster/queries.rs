//! Questions about a cluster.

use super::Cluster;
use crate::model::{NodeId, PodId, Totals, saturate};

use crate::*;

impl Cluster {
    pub fn object(&self, reference: &ObjectRef) -> Option<&Object> {
        self.model.catalog.get(reference.kind, &reference.key)
    }

    pub fn pod(&self, key: &Key) -> Option<&PodRecord> {
        self.model.pods.get(key)
    }

    /// In no particular order.
    pub fn pods(&self) -> impl Iterator<Item = &PodRecord> {
        self.model.pods.iter().map(|(_, pod)| &pod.record)
    }

    /// Sorted by name.
    pub fn members(&self, group: &Key) -> Vec<&PodRecord> {
        self.model.pods.members(group).map(|pod| &self.model.pods[pod].record).collect()
    }

    /// Sorted by key. Includes nominated pods.
    pub fn pods_on(&self, node: &str) -> Vec<&PodRecord> {
        let pods = self.model.nodes.id(node).map_or(&[][..], |node| self.model.nodes.pods(node));
        let mut records: Vec<_> = pods.iter().map(|pod| &self.model.pods[*pod].record).collect();
        records.sort_by_key(|record| &record.pod.key);
        records
    }

    /// What a pod asks for in all, counting init containers, sidecars and overhead, and one of `pods`.
    pub fn requests(&self, pod: &Key) -> Option<&Resources> {
        self.model.pods.id(pod).map(|pod| &self.model.template(pod).demand.requests)
    }

    pub fn node(&self, name: &str) -> Option<NodeReport> {
        self.model.nodes.known(name).map(|node| self.node_report(node))
    }

    /// By name, from the first name after `after`.
    pub fn nodes(&self, after: &str) -> impl Iterator<Item = NodeReport> {
        self.model.catalog.after(Kind::Node, Key::global(after)).filter_map(|(key, _)| self.node(&key.name))
    }

    fn node_report(&self, id: NodeId) -> NodeReport {
        let nodes = &self.model.nodes;
        let node = Node { allocatable: nodes.allocatable(id).clone(), ..nodes[id].clone() };
        let charged =
            node.allocatable.iter().filter_map(|(name, _)| Some((name.clone(), nodes.resource(name)?.requested[id])));
        let nominees = self.model.pods.nominated().next().map(|_| nodes.pods(id)).unwrap_or_default().iter().copied();
        NodeReport { requested: self.without_nominees(charged.collect(), nominees), node }
    }

    /// A nominee is charged on top of the victims that it waits for, which would read as overfilling.
    fn without_nominees(&self, mut charged: Totals, pods: impl Iterator<Item = PodId>) -> Resources {
        for pod in pods.filter(|pod| self.model.pods[*pod].is_nominated()) {
            charged.add_scaled(&self.model.template(pod).demand.requests, -1);
        }
        charged.iter().filter(|(_, total)| **total > 0).map(|(name, total)| (name.clone(), saturate(*total))).collect()
    }

    pub fn group(&self, key: &Key) -> Option<GroupReport> {
        let group = self.model.catalog.group(key)?.clone();
        Some(GroupReport { group, status: self.statuses.get(key).cloned().unwrap_or_default() })
    }

    /// By key, from the first key after `after`.
    pub fn groups(&self, after: &Key) -> impl Iterator<Item = GroupReport> {
        self.model.catalog.after(Kind::PodGroup, after.clone()).filter_map(|(key, _)| self.group(key))
    }

    pub fn quotas(&self) -> Vec<QuotaReport> {
        let report = |quota: &ElasticQuota| QuotaReport {
            quota: quota.clone(),
            used: self.without_nominees(
                self.model.usage(&quota.key.namespace).clone(),
                self.model.pods.nominated().filter(|pod| self.model.pods[*pod].key().namespace == quota.key.namespace),
            ),
        };
        self.model.catalog.quotas().map(report).collect()
    }

    /// By job.
    pub fn holds(&self) -> impl Iterator<Item = (&Job, &Hold)> {
        self.model.holds.iter()
    }

    pub fn hold(&self, job: &Job) -> Option<&Hold> {
        self.model.holds.get(job)
    }

    pub fn evictions(&self, job: &Job) -> Option<&Evictions> {
        self.model.evictions.get(job)
    }

    /// `None` unless the job is in the queue.
    pub fn diagnose(&mut self, job: &Job, context: &Context) -> Option<Diagnosis> {
        let position = self.position(context.config, job)?;
        let waiting = self.model.pods.waiting(job);
        let withheld = || self.withholding(job).filter(|_| waiting.is_empty());
        let untried = super::set_aside::refusal(&self.model, &waiting).or_else(withheld);
        if let Some(Refusal { reason, message, .. }) = untried.cloned() {
            return Some(Diagnosis {
                position,
                reason,
                advice: vec![message.to_string()],
                message,
                ..Diagnosis::default()
            });
        }
        let mut diagnosis = Diagnosis { position, ..self.planner(job, &waiting, context).diagnose(job, &waiting) };
        let hold = self.model.holds.get(job);
        if let Some(&Hold { purpose: HoldPurpose::Replacement { until }, .. }) = hold {
            let advice =
                format!("It has lost a member. If it has no replacement at {until}, the rest is evicted if it may be.");
            diagnosis.advice.push(advice);
        }
        diagnosis.advice.extend(hold.and_then(|hold| match (hold.room.len(), &hold.purpose) {
            (0, HoldPurpose::Replacement { .. }) => None,
            (0, _) => Some("Quota that is freed is held for it.".into()),
            (nodes, _) => Some(format!("Room that is freed on {nodes} node(s) is held for it.")),
        }));
        Some(diagnosis)
    }

    /// Those that are withheld included.
    pub fn queued_pods(&self) -> usize {
        self.backlog.pod_count() + self.backlog.withheld.pod_count()
    }

    /// What all nodes offer.
    pub fn allocatable(&self) -> Resources {
        let totals = self.model.nodes.resources().map(|(name, column)| (name.clone(), column.total_allocatable));
        Totals::from_iter(totals).saturated()
    }

    /// By all placed pods.
    pub fn requested(&self) -> Resources {
        let totals = self.model.nodes.resources().map(|(name, column)| (name.clone(), column.total_requested));
        self.without_nominees(totals.collect(), self.model.pods.nominated())
    }

    /// Looks at every node.
    pub fn summary(&self) -> Summary {
        let nodes = &self.model.nodes;
        let (mut with_gpus, mut using_gpus, mut free) = (nodes.none(), nodes.none(), Resources::new());
        let mut open = nodes.present.clone();
        open.subtract(&nodes.cordoned);
        open.retain(|node| !nodes.tainted.contains(node) || !nodes[node].is_lost());
        for (resource, column) in nodes.resources().filter(|(_, column)| column.total_allocatable > 0) {
            let on_each =
                open.iter().map(|node| (i128::from(column.allocatable[node]) - column.requested[node]).max(0));
            free.insert(resource.clone(), saturate(on_each.sum()));
            let counts_gpus = is_device(resource) && resource.contains("gpu");
            for node in open.iter().filter(|node| counts_gpus && column.allocatable[*node] > 0) {
                with_gpus.set(node, true);
                using_gpus.set(node, using_gpus.contains(node) || column.requested[node] > 0);
            }
        }
        let assumed: usize = (0..nodes.slots()).map(|node| nodes.pods(node).len()).sum();
        Summary {
            nodes: nodes.present.len() as u32,
            nodes_used: nodes.present.iter().filter(|node| !nodes.pods(*node).is_empty()).count() as u32,
            free_gpu_nodes: (with_gpus.len() - using_gpus.len()) as u32,
            placed_pods: (assumed - self.model.pods.nominated().count()) as u32,
            queued_pods: self.queued_pods() as u32,
            groups: self.model.catalog.count(Kind::PodGroup) as u32,
            allocatable: self.allocatable(),
            requested: self.requested(),
            free,
        }
    }
}
