//! The queue tree, and what its queues use.

use std::time::Duration;

use berth_engine::{Name, Object};

use super::{Amounts, KIND, RESOURCES, State, Status};

/// Also the queue of work that is in no queue.
pub(crate) const ROOT: usize = 0;

/// A resource on one kind of node, or on all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Dimension {
    pub(crate) resource: usize,
    pub(super) kind: Option<Name>,
}

impl Dimension {
    /// Whether it could include a node of this kind. `None` is any kind.
    pub(crate) fn suits(&self, kind: &Option<Name>) -> bool {
        self.kind.is_none() || kind.is_none() || self.kind == *kind
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Quota {
    pub(crate) reserved: i64,
    pub(crate) deserved: i64,
    pub(crate) limit: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Queue {
    pub(crate) name: Name,
    namespace: Option<Name>,
    /// Itself first, and not the root.
    pub(crate) path: Vec<usize>,
    pub(crate) weight: i64,
    pub(crate) min_run: Duration,
    /// By dimension.
    pub(crate) quotas: Vec<Quota>,
}

#[derive(Clone, Default)]
pub(crate) struct Tree {
    /// Parents come before their children.
    pub(crate) queues: Vec<Queue>,
    pub(crate) dimensions: Vec<Dimension>,
    /// It is made of ElasticQuotas, which no scenario mixes with Queues.
    pub(crate) is_elastic: bool,
}

impl Tree {
    /// A parent's name must sort before its children's.
    pub(super) fn of(objects: &[Object]) -> Self {
        let mut tree = Self::default();
        tree.queues.push(Queue { name: "no queue".into(), weight: 1000, ..Queue::default() });
        for object in objects {
            match object {
                Object::Queue(queue) => {
                    let named = |name| tree.queues.iter().position(|it| it.name == name).unwrap();
                    let id = tree.add(&queue.name, queue.parent.clone().map_or(ROOT, named), queue.namespaces.first());
                    let own = queue.min_run_seconds.map(|seconds| Duration::from_secs(seconds.into()));
                    tree.queues[id].min_run = own.unwrap_or(tree.queues[id].min_run);
                    tree.queues[id].weight = queue.weight_millis.into();
                    for it in &queue.quotas {
                        *tree.quota(id, &it.resource, it.node_labels.get(KIND)) =
                            Quota { reserved: it.reserved, deserved: it.deserved, limit: it.limit };
                    }
                }
                Object::ElasticQuota(quota) => {
                    if !std::mem::replace(&mut tree.is_elastic, true) {
                        tree.add(&"all quotas".into(), ROOT, None);
                    }
                    let id = tree.add(&quota.key.namespace, 1, Some(&quota.key.namespace));
                    for (resource, &deserved) in quota.min.iter() {
                        let limit = quota.max.get(resource).copied();
                        *tree.quota(id, resource, None) = Quota { reserved: 0, deserved, limit };
                        *tree.quota(1, resource, None).limit.get_or_insert(0) += deserved;
                    }
                }
                _ => {}
            }
        }
        // A Queue deserves at least what its children do, as far as its limit allows.
        for id in (1..tree.queues.len()).rev().filter(|_| !tree.is_elastic) {
            for index in 0..tree.dimensions.len() {
                let below: i64 = tree.children(id).map(|child| tree.queues[child].quotas[index].deserved).sum();
                let quota = &mut tree.queues[id].quotas[index];
                quota.deserved = quota.deserved.max(below.min(quota.limit.unwrap_or(below)));
            }
        }
        tree
    }

    fn add(&mut self, name: &Name, parent: usize, namespace: Option<&Name>) -> usize {
        let (id, above) = (self.queues.len(), &self.queues[parent]);
        self.queues.push(Queue {
            name: name.clone(),
            namespace: namespace.cloned(),
            path: [id].into_iter().chain(above.path.clone()).collect(),
            weight: 1000,
            min_run: above.min_run,
            quotas: vec![Quota::default(); self.dimensions.len()],
        });
        id
    }

    fn quota(&mut self, queue: usize, resource: &str, kind: Option<&Name>) -> &mut Quota {
        let resource = RESOURCES.iter().position(|name| *name == resource).unwrap();
        let dimension = Dimension { resource, kind: kind.cloned() };
        let index = self.dimensions.iter().position(|it| *it == dimension).unwrap_or_else(|| {
            self.dimensions.push(dimension);
            self.queues.iter_mut().for_each(|queue| queue.quotas.push(Quota::default()));
            self.dimensions.len() - 1
        });
        &mut self.queues[queue].quotas[index]
    }

    pub(super) fn queue_of(&self, namespace: &Name) -> usize {
        self.queues.iter().position(|queue| queue.namespace.as_ref() == Some(namespace)).unwrap_or(ROOT)
    }

    fn parent(&self, queue: usize) -> usize {
        self.queues[queue].path.get(1).copied().unwrap_or(ROOT)
    }

    fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        (1..self.queues.len()).filter(move |queue| self.parent(*queue) == parent)
    }

    /// Itself included.
    pub(super) fn siblings(&self, queue: usize) -> impl Iterator<Item = usize> {
        self.children(self.parent(queue))
    }

    /// The queues from `queue` upward that are below its common ancestor with `other`.
    pub(crate) fn branch(&self, queue: usize, other: usize) -> impl Iterator<Item = usize> + Clone {
        self.queues[queue].path.iter().copied().filter(move |above| !self.queues[other].path.contains(above))
    }

    /// Whether the queue, or one above it, deserves any.
    pub(crate) fn deserves(&self, queue: usize, dimension: usize) -> bool {
        self.queues[queue].path.iter().any(|above| self.queues[*above].quotas[dimension].deserved > 0)
    }

    pub(crate) fn is_shared(&self, dimension: usize) -> bool {
        self.queues.iter().any(|queue| queue.quotas[dimension].deserved > 0)
    }

    /// Each queue's load, given each one's own use: a child counts as at least what it has reserved.
    pub(crate) fn loads(&self, dimension: usize, mut own: Vec<i64>) -> Vec<i64> {
        for queue in (1..own.len()).rev() {
            own[self.parent(queue)] += own[queue].max(self.queues[queue].quotas[dimension].reserved);
        }
        own
    }
}

impl std::fmt::Display for Tree {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.dimensions)?;
        for Queue { name, weight, min_run, quotas, .. } in &self.queues[1..] {
            let quotas: Vec<_> = quotas.iter().map(|it| (it.reserved, it.deserved, it.limit)).collect();
            write!(f, "\n{name}: {quotas:?}, weight {weight}, minimum run {min_run:?}")?;
        }
        Ok(())
    }
}

impl State {
    pub(crate) fn dimensions(&self) -> std::ops::Range<usize> {
        0..self.tree.dimensions.len()
    }

    /// What this much on a node counts for.
    pub(crate) fn charge(&self, size: Amounts, node: Option<usize>, dimension: usize) -> i64 {
        let dimension = &self.tree.dimensions[dimension];
        if node.is_some_and(|node| dimension.suits(&self.nodes[node].kind)) { size[dimension.resource] } else { 0 }
    }

    pub(crate) fn charge_of(&self, pods: &[usize], dimension: usize) -> i64 {
        pods.iter().map(|pod| self.charge(self.pods[*pod].size, self.pods[*pod].node, dimension)).sum()
    }

    pub(crate) fn capacity(&self, dimension: usize) -> i64 {
        (0..self.nodes.len()).map(|node| self.charge(self.nodes[node].size, Some(node), dimension)).sum()
    }

    /// What a queue and those below it will use beyond what it deserves, once victims have left.
    pub(crate) fn borrowed(&self, queue: usize, dimension: usize) -> i64 {
        let within = self.pods.iter().filter(|pod| self.tree.queues[pod.queue].path.contains(&queue));
        let lasting = within.filter(|pod| pod.status != Status::Leaving);
        lasting.map(|pod| self.charge(pod.size, pod.node, dimension)).sum::<i64>()
            - self.tree.queues[queue].quotas[dimension].deserved
    }
}
