//! Keeps the tree in step with the objects that it follows from.

use super::{Dimensions, Tree};
use crate::model::{Model, NodeId, Nodes, PodId};
use crate::{Kind, Object, ObjectRef};

impl Model {
    /// Called once an object has been written.
    pub(in crate::model) fn update_tree(&mut self, reference: &ObjectRef, previous: Option<&Object>) {
        match reference.kind {
            Kind::Queue | Kind::ElasticQuota | Kind::LocalQueue | Kind::ResourceFlavor => self.tree.is_stale = true,
            Kind::Namespace => self.tree.is_stale |= self.tree.selects_namespaces,
            Kind::PodGroup => {
                let terms = |object: Option<&Object>| match object {
                    Some(Object::PodGroup(group)) => (group.queue.clone(), group.preemptible),
                    _ => (None, None),
                };
                let has_changed = terms(previous) != terms(self.catalog.get(reference.kind, &reference.key));
                for pod in self.pods.members(&reference.key).collect::<Vec<_>>() {
                    // The gang's minimum decides where its queue begins to borrow.
                    self.tree.queues[self.pods[pod].membership.queue].first_borrowers.take();
                    if has_changed {
                        let record = self.pods[pod].record.clone();
                        self.put_pod(&record.pod.key.clone(), Some(record));
                    }
                }
            }
            _ => {}
        }
    }

    /// Adds a node and its pods to the tree's sums, or takes them out when `sign` is -1.
    pub(in crate::model) fn count_node(&mut self, node: NodeId, sign: i32) {
        if self.tree.is_empty() || self.tree.is_stale {
            return;
        }
        let tree = &mut self.tree;
        // A resource that comes or goes adds or drops a dimension.
        let is_new_or_last = |(resource, amount): (&crate::Name, &i64)| {
            self.nodes.resource(resource).is_some_and(|column| column.total_allocatable == i128::from(*amount))
        };
        if self.nodes.allocatable(node).iter().any(is_new_or_last) {
            tree.is_stale = true;
            return;
        }
        tree.count_capacity(node, &self.nodes, sign);
        if tree.has_node_kinds() {
            for pod in self.nodes.pods(node).iter().map(|pod| &self.pods[*pod]) {
                tree.queues[pod.membership.queue].first_borrowers.take();
                tree.charge(pod, node, &self.templates[pod.template].demand.requests, sign);
            }
        }
    }

    pub(in crate::model) fn rebuild_tree_if_stale(&mut self) {
        if !self.tree.is_stale {
            return;
        }
        self.tree = Tree { version: self.tree.version + 1, ..Tree::build(self) };
        self.tree.correct_weights(&self.past_use);
        self.nodes.present.iter().for_each(|node| self.tree.count_capacity(node, &self.nodes, 1));
        for id in self.pods.iter().map(|(id, _)| id).collect::<Vec<PodId>>() {
            self.pods.slot_mut(id).membership = self.tree.membership(&self.catalog, &self.pods[id].record);
            let pod = &self.pods[id];
            self.tree.relist(None, Some((id, pod)));
            self.tree.count_work(pod, &self.templates[pod.template], 1);
            if let Some(node) = pod.node {
                self.tree.charge(pod, node, &self.templates[pod.template].demand.requests, 1);
            }
        }
    }

    /// The queues whose running sums differ from those of a tree that is built afresh.
    pub(crate) fn miscounted_queues(&self) -> Vec<String> {
        let mut fresh = Tree::build(self);
        self.nodes.present.iter().for_each(|node| fresh.count_capacity(node, &self.nodes, 1));
        for (id, pod) in self.pods.iter() {
            fresh.relist(None, Some((id, pod)));
            fresh.count_work(pod, self.template(id), 1);
            pod.node.inspect(|node| fresh.charge(pod, *node, &self.template(id).demand.requests, 1));
        }
        let pairs = self.tree.queues.iter().zip(&fresh.queues);
        let wrong = pairs.filter(|(a, b)| {
            (&a.accounts, &a.priorities, &a.work) != (&b.accounts, &b.priorities, &b.work)
                || (&a.unfinished, &a.waiting, &a.running) != (&b.unfinished, &b.waiting, &b.running)
        });
        wrong.map(|(queue, _)| queue.to_string()).collect()
    }
}

impl Tree {
    fn count_capacity(&mut self, id: NodeId, nodes: &Nodes, sign: i32) {
        self.by_node.resize(self.by_node.len().max(id + 1), Dimensions::NONE);
        self.by_node[id] = self.all_dimensions().filter(|index| self.dimensions[index].includes(&nodes[id]));
        for index in self.by_node[id].iter() {
            self.dimensions[index].capacity += self.amount(nodes.allocatable(id), index) * i128::from(sign);
        }
    }
}
