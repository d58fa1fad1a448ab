//! Makes the tree from the stored objects. A queue with a fault is kept, and starts no job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Account, Dimension, Dimensions, Origin, QueueId, ROOT, Tree, TreeNode};
use crate::model::{Catalog, Model, Nodes};
use crate::{ElasticQuota, Labels, Name, PODS, PastUse, Queue, QueueSource, Quota, WhenSpent};

/// The name of the parent of all ElasticQuotas. No object can have it.
const ELASTIC_QUOTAS: &str = "(ElasticQuotas)";

impl Tree {
    /// With no node or pod counted yet.
    pub(super) fn build(model: &Model) -> Self {
        let Model { catalog, nodes, .. } = model;
        let mut tree = Self::default();
        let implied = implied_parents(catalog);
        let queues: BTreeMap<&Name, &Queue> =
            catalog.queues().chain(&implied).map(|queue| (&queue.name, queue)).collect();
        let mut quotas = vec![Vec::new()];
        for queue in tree.add_queues(&queues) {
            let with_labels = |quota: &Quota| {
                let of_flavor = |name| catalog.flavor(name).map(|flavor| flavor.node_labels.clone());
                (quota.flavor.as_ref().map_or_else(|| Some(quota.node_labels.clone()), of_flavor), quota.clone())
            };
            quotas.push(queue.quotas.iter().map(with_labels).collect());
        }
        if catalog.quotas().next().is_some() {
            let parent = tree.push(ELASTIC_QUOTAS.into(), Origin::ElasticQuotas, ROOT);
            quotas.push(total_min(catalog));
            for quota in catalog.quotas() {
                let id = tree.push(quota.key.to_string().into(), Origin::ElasticQuota, parent);
                tree.by_namespace.entry(quota.key.namespace.clone()).or_insert(id);
                quotas.push(min_and_max(quota));
            }
        }
        if !tree.is_empty() {
            tree.add_budgets(model);
            tree.add_accounts(quotas, nodes);
            tree.sum_upward();
            tree.inherit_downward(&queues);
        }
        tree
    }

    fn push(&mut self, name: Name, origin: Origin, parent: QueueId) -> QueueId {
        let (id, depth) = (self.queues.len(), self.queues[parent].depth + 1);
        self.queues[parent].children.push(id);
        let given_weight = Queue::DEFAULT_WEIGHT_MILLIS;
        self.queues.push(TreeNode { name, origin, parent, depth, given_weight, ..TreeNode::default() });
        id
    }

    /// Adds them by depth and then name, and returns them in that order.
    fn add_queues<'a>(&mut self, queues: &BTreeMap<&Name, &'a Queue>) -> Vec<&'a Queue> {
        let mut sorted: Vec<_> = queues.values().map(|queue| (depth(queues, queue), *queue)).collect();
        sorted.sort_by_key(|(depth, _)| depth.as_ref().ok().copied());
        for (depth, queue) in &sorted {
            let parent = queue.parent.as_ref().filter(|_| depth.is_ok()).and_then(|name| self.named(name));
            let id = self.push(queue.name.clone(), Origin::Queue(queue.source), parent.unwrap_or(ROOT));
            self.queues[id].given_weight = queue.weight_millis;
            self.queues[id].fault = depth.clone().err().map(|problem| ("spec.parent", problem));
            self.by_name.insert(queue.name.clone(), id);
            self.selects_namespaces |= queue.namespace_selector.is_some();
            if !self.sources.contains(&queue.source) {
                self.sources.push(queue.source);
            }
            for namespace in &queue.namespaces {
                let home = self.by_namespace.entry(namespace.clone()).or_insert(id);
                if self.queues[*home].depth < self.queues[id].depth {
                    *home = id;
                }
            }
        }
        sorted.into_iter().map(|(_, queue)| queue).collect()
    }

    /// `None` when there is no room for another.
    fn dimension(&mut self, resource: &Name, node_labels: Option<Labels>) -> Option<usize> {
        let known = self.dimensions.iter().position(|it| it.resource == *resource && it.node_labels == node_labels);
        known.or_else(|| {
            let index = Some(self.dimensions.len()).filter(|count| *count < Queue::MOST_QUOTA_KINDS)?;
            self.dimensions.push(Dimension {
                resource: resource.clone(),
                node_labels,
                capacity: 0,
                siblings: Dimensions::NONE,
            });
            Some(index)
        })
    }

    fn add_budgets(&mut self, Model { catalog, spending, .. }: &Model) {
        for id in self.ids().skip(1) {
            self.queues[id].spent = self[self[id].parent].spent.clone();
            for budget in catalog.queue(&self[id].name).into_iter().flat_map(|queue| &queue.budgets) {
                let dimension = self.dimension(&budget.resource, Some(Labels::new()));
                let queue = &mut self.queues[id];
                match dimension {
                    Some(dimension) => queue.budgets.push((budget.clone(), dimension)),
                    None => queue.fault = Some(("spec.budgets", too_many_dimensions())),
                }
                queue.spent.extend(spending.is_spent(&queue.name, budget).then(|| (budget.clone(), id)));
                self.recharged.insert(id);
            }
        }
    }

    fn add_accounts(&mut self, quotas: Vec<Vec<(Option<Labels>, Quota)>>, nodes: &Nodes) {
        for (id, quotas) in quotas.into_iter().enumerate() {
            for (labels, quota) in quotas {
                let dimension = self.dimension(&quota.resource, labels);
                let queue = &mut self.queues[id];
                let Some(index) = dimension else {
                    queue.fault = Some(("spec.resources", too_many_dimensions()));
                    continue;
                };
                queue.accounts.resize(queue.accounts.len().max(index + 1), Account::default());
                // Two flavors may stand for the same nodes, and their quotas then add up.
                let only_borrows = queue.only_borrows(&quota.resource);
                let (account, limit) = (&mut queue.accounts[index], quota.limit.map(i128::from));
                if !only_borrows {
                    account.reserved += i128::from(quota.reserved);
                    account.deserved += i128::from(quota.deserved);
                }
                account.limit =
                    if queue.named.contains(index) { account.limit.zip(limit).map(|(a, b)| a + b) } else { limit };
                queue.named = queue.named | Dimensions::only(index);
            }
        }
        // Weights divide resources that no queue names, too.
        for resource in nodes.resources().map(|(name, _)| name).filter(|name| *name != PODS).collect::<BTreeSet<_>>() {
            self.dimension(resource, Some(Labels::new()));
        }
        let all = self.all_dimensions();
        self.unlabelled = all.filter(|index| self.dimensions[index].node_labels.as_ref().is_some_and(Labels::is_empty));
        for index in all.iter() {
            self.dimensions[index].siblings =
                all.filter(|other| self.dimensions[other].resource == self.dimensions[index].resource);
        }
        self.queues.iter_mut().for_each(|queue| queue.accounts.resize(self.dimensions.len(), Account::default()));
    }

    /// Gives each queue the load of its children's reservations, and at least what they deserve.
    fn sum_upward(&mut self) {
        for id in self.ids().rev() {
            let (above, below) = self.queues.split_at_mut(id + 1);
            let queue = &mut above[id];
            let children = || queue.children.iter().map(|child| &below[child - id - 1]);
            queue.named = children().fold(queue.named, |named, child| named | child.named);
            for index in queue.named.iter() {
                let deserved: i128 = children().map(|child| child.accounts[index].deserved).sum();
                let loads =
                    children().map(|child| &child.accounts[index]).map(|it| it.reserved.max(it.ledgers[0].load));
                let (load, account) = (loads.sum(), &mut queue.accounts[index]);
                account.ledgers.iter_mut().for_each(|ledger| ledger.load = load);
                match queue.origin {
                    Origin::Root | Origin::ElasticQuotas | Origin::ElasticQuota => {}
                    Origin::Queue(QueueSource::Cohort) => {
                        account.deserved += deserved;
                        let own_limit = account.limit.map(|limit| limit + deserved);
                        account.limit = if queue.parent == ROOT { Some(account.deserved) } else { own_limit };
                    }
                    Origin::Queue(_) => {
                        account.deserved = account.deserved.max(deserved.min(account.limit.unwrap_or(i128::MAX)))
                    }
                }
                if let Some(limit) = account.limit.filter(|limit| load > *limit) {
                    let [load, limit] = [load, limit].map(|amount| self.dimensions[index].describe(amount));
                    queue.fault = Some((
                        "spec.resources",
                        format!("the queues below it reserve {load}, and its limit is {limit}"),
                    ));
                }
            }
        }
    }

    fn inherit_downward(&mut self, objects: &BTreeMap<&Name, &Queue>) {
        let all = self.all_dimensions();
        self.queues[ROOT].limited = all.filter(|index| self.queues[ROOT].accounts[index].ledgers[0].load > 0);
        for id in self.ids().skip(1) {
            let (above, below) = self.queues.split_at_mut(id);
            let queue = &mut below[0];
            let (parent, object) = (&above[queue.parent], objects.get(&queue.name));
            let min_run = object.and_then(|it| it.min_run_seconds).map(|seconds| Duration::from_secs(seconds.into()));
            queue.min_run = min_run.unwrap_or(parent.min_run);
            let fault =
                queue.fault.as_ref().map(|(field, problem)| format!("{queue} is not valid: {field}: {problem}."));
            let pause = object.filter(|it| it.paused).map(|_| format!("{queue} is paused."));
            queue.obstacle = fault.or(pause).map(Name::from).or_else(|| parent.obstacle.clone());
            queue.deserving = parent.deserving | all.filter(|index| queue.accounts[index].deserved > 0);
            queue.deserving = queue.deserving.filter(|index| !queue.only_borrows(&self.dimensions[index].resource));
            queue.limited = parent.limited | all.filter(|index| queue.accounts[index].limit.is_some());
            self.shared = self.shared | queue.deserving;
        }
    }

    /// Among siblings, a part `w` of the weight and a part `u` of the past use give `max(0, w + (w - u))`.
    pub(in crate::model) fn correct_weights(&mut self, past: &PastUse) {
        for parent in self.ids() {
            let of = |id: &QueueId| {
                (*id, i128::from(self[*id].given_weight), i128::from(past.by_queue.amount(&self[*id].name)))
            };
            let children: Vec<_> = self[parent].children.iter().map(of).collect();
            let (weights, uses) = children.iter().fold((0, 0), |(weights, uses), it| (weights + it.1, uses + it.2));
            for (id, weight, used) in children {
                let corrected = (used * weights).checked_div(uses).map_or(weight, |due| 2 * weight - due);
                self.queues[id].weight = corrected.clamp(0, u32::MAX.into()) as u32;
            }
        }
    }
}

impl TreeNode {
    fn only_borrows(&self, resource: &Name) -> bool {
        self.spent.iter().any(|(budget, _)| budget.when_spent == WhenSpent::Borrow && budget.resource == *resource)
    }
}

fn too_many_dimensions() -> String {
    format!("a cluster's queues may name at most {} pairs of resource and node labels", Queue::MOST_QUOTA_KINDS)
}

/// Parents that other projects let a queue name without making them.
fn implied_parents(catalog: &Catalog) -> Vec<Queue> {
    let implied = |queue: &Queue| {
        let name = queue.parent.clone().filter(|name| catalog.queue(name).is_none())?;
        let source = match queue.source {
            QueueSource::ClusterQueue | QueueSource::Cohort => QueueSource::Cohort,
            QueueSource::Volcano if name == "root" => QueueSource::Volcano,
            _ => return None,
        };
        Some(Queue { name, source, ..Queue::default() })
    };
    catalog.queues().filter_map(implied).collect()
}

/// How many queues are above it, or what is wrong with the way up. A queue whose parent is at fault is not.
fn depth(queues: &BTreeMap<&Name, &Queue>, queue: &Queue) -> Result<usize, String> {
    let mut path = vec![queue.name.as_str()];
    let mut above = queue;
    while let Some(name) = &above.parent {
        let is_cycle = path.contains(&name.as_str());
        path.push(name);
        above = match queues.get(name) {
            _ if is_cycle => return Err(format!("the parents form a cycle: {}", path.join(" -> "))),
            _ if path.len() > Queue::DEEPEST => {
                return Err(format!("the tree may have at most {} levels", Queue::DEEPEST));
            }
            Some(parent) => parent,
            None if path.len() == 2 => return Err(format!("Queue {name} does not exist")),
            None => return Ok(path.len() - 2),
        };
    }
    Ok(path.len() - 1)
}

fn everywhere(quota: Quota) -> (Option<Labels>, Quota) {
    (Some(Labels::new()), quota)
}

fn min_and_max(quota: &ElasticQuota) -> Vec<(Option<Labels>, Quota)> {
    let resources: BTreeSet<&Name> = quota.min.iter().chain(quota.max.iter()).map(|(resource, _)| resource).collect();
    let of = |resource: &Name| Quota {
        resource: resource.clone(),
        deserved: quota.min.amount(resource),
        limit: quota.max.get(resource).copied(),
        ..Quota::default()
    };
    resources.into_iter().map(of).map(everywhere).collect()
}

fn total_min(catalog: &Catalog) -> Vec<(Option<Labels>, Quota)> {
    let mut total = crate::Resources::new();
    catalog.quotas().for_each(|quota| total.add(&quota.min));
    let of =
        |(resource, min): (&Name, &i64)| Quota { resource: resource.clone(), limit: Some(*min), ..Quota::default() };
    total.iter().map(of).map(everywhere).collect()
}
