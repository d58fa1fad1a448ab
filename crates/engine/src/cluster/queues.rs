//! The queue tree as callers see it: what they may store and delete, and what each queue has.

use std::collections::BTreeSet;

use super::Cluster;
use super::transaction::Transaction;
use crate::model::{Ledger, Model, Objection, Origin, QueueId, ROOT, TreeNode, saturate};
use crate::sharing::divide;
use crate::*;

fn queue_ref(name: &Name) -> ObjectRef {
    ObjectRef { kind: Kind::Queue, key: Key::global(name.clone()) }
}

impl Transaction<'_> {
    /// Refuses input that leaves a fault in its queues, or in one above them.
    pub(super) fn check_queues(&mut self, objects: &[Object]) -> Result<(), Error> {
        let mut queues =
            objects.iter().filter_map(|it| if let Object::Queue(queue) = it { Some(queue) } else { None }).peekable();
        if let Some(queue) = queues.peek().filter(|_| self.cluster.model.catalog.count(Kind::Queue) > Queue::MOST) {
            let problem = format!("a cluster may have at most {} queues", Queue::MOST);
            return Err(Error::Invalid { object: queue_ref(&queue.name), field: "metadata.name", problem });
        }
        self.cluster.model.tidy();
        let tree = &self.cluster.model.tree;
        let stored: BTreeSet<QueueId> = queues.filter_map(|queue| tree.named(&queue.name)).collect();
        if stored.is_empty() {
            return Ok(());
        }
        // A queue that is moved can take those below it too deep, and they then hang from the root.
        let is_below_stored = |id: QueueId| {
            let catalog = &self.cluster.model.catalog;
            let above = std::iter::successors(Some(&tree[id].name), |name| catalog.queue(name)?.parent.as_ref());
            above.take(Queue::DEEPEST + 1).filter_map(|name| tree.named(name)).any(|above| stored.contains(&above))
        };
        let below = tree.ids().filter(|id| tree[*id].fault.is_some() && is_below_stored(*id));
        let mut touched = stored.iter().flat_map(|queue| tree.path(*queue)).chain(below);
        touched.find_map(|id| Some((id, tree[id].fault.clone()?))).map_or(Ok(()), |(id, (field, problem))| {
            Err(Error::Invalid { object: queue_ref(&tree[id].name), field, problem })
        })
    }

    /// Refuses a pod that names a queue which it cannot join. One that `exists` in the cluster already waits instead.
    pub(super) fn check_membership(&self, pods: &[Pod], exists: impl Fn(&Pod) -> bool) -> Result<(), Error> {
        let model = &self.cluster.model;
        let is_refused = |pod: &&Pod| {
            model
                .pods
                .id(&pod.key)
                .map(|id| &model.pods[id])
                .is_some_and(|it| it.membership.is_refused && (it.is_waiting() || it.is_withheld()))
        };
        for pod in pods
            .iter()
            .filter(|pod| pod.spec.queue.is_some() || pod.spec.group.is_some())
            .filter(is_refused)
            .filter(|pod| !exists(pod))
        {
            let group = pod.group().and_then(|key| model.catalog.group(&key));
            let Some(Objection::Invalid(problem)) =
                model.tree.resolve(&model.catalog, &pod.key.namespace, &pod.spec, group).1
            else {
                continue;
            };
            let reference = model.tree.reference(&model.catalog, &pod.spec, group);
            let object = match group.filter(|group| group.queue.as_ref() == reference) {
                Some(group) => ObjectRef { kind: Kind::PodGroup, key: group.key.clone() },
                None => ObjectRef { kind: Kind::Pod, key: pod.key.clone() },
            };
            let field = match reference {
                Some(QueueRef::Local(_)) => "metadata.labels[kueue.x-k8s.io/queue-name]",
                Some(QueueRef::Kai(_)) => "metadata.labels[kai.scheduler/queue]",
                Some(QueueRef::Volcano(_)) => "spec.queue",
                Some(QueueRef::Berth(_)) | None => "metadata.labels[berth.dev/queue]",
            };
            return Err(Error::Invalid { object, field, problem });
        }
        Ok(())
    }

    /// Forgets objects and pods, unless that would leave a queue's children, work or reservations without it.
    pub(super) fn delete(&mut self, removals: &[Removal]) -> Result<(), Error> {
        let model = &self.cluster.model;
        let queues = removals
            .iter()
            .map(|it| &it.object)
            .filter(|it| it.kind == Kind::Queue && self.cluster.object(it).is_some());
        let users = |object: &ObjectRef| {
            let id = model.tree.named(&object.key.name)?;
            let queue = &model.tree[id];
            let withheld = model.pods.withheld().map(|pod| &model.pods[pod]).filter(|pod| pod.membership.queue == id);
            let withheld: BTreeSet<_> = withheld.map(|pod| pod.key().clone()).collect();
            let children = queue.children.iter().map(|child| model.tree[*child].name.clone());
            Some((
                object.clone(),
                children.collect::<Vec<_>>(),
                queue.unfinished.keys().map(|(_, key)| key.clone()).chain(withheld).collect::<Vec<_>>(),
            ))
        };
        let users: Vec<_> = queues.filter_map(users).collect();
        self.remove_all(removals, Reason::Removed);
        for (object, mut children, mut pods) in users {
            children.retain(|child| self.cluster.model.catalog.queue(child).is_some());
            pods.retain(|pod| self.cluster.pod(pod).is_some());
            let reservation =
                self.cluster.model.catalog.reservations().find(|it| it.spec.queues.contains(&object.key.name));
            let problem = match (children.first(), pods.first(), reservation) {
                (Some(child), ..) => format!("it is the parent of {} queue(s), such as {child}", children.len()),
                (_, Some(pod), _) => format!("it has {} pod(s) that run or wait, such as {pod}", pods.len()),
                (.., Some(reservation)) => format!("Reservation {} is for it", reservation.name),
                _ => continue,
            };
            return Err(Error::InUse { object, problem });
        }
        Ok(())
    }
}

impl Cluster {
    /// The queue that a pod would be in. `group` is its PodGroup if that comes with it, and otherwise the stored one
    /// counts. `None` for no queue, which is also what a name that means nothing here gives.
    pub fn queue_for(&self, pod: &Pod, group: Option<&PodGroup>) -> Option<&Name> {
        let Model { tree, catalog, .. } = &self.model;
        let group = group.or_else(|| catalog.group(&pod.group()?));
        Some(tree.resolve(catalog, &pod.key.namespace, &pod.spec, group).0)
            .filter(|queue| *queue != ROOT)
            .map(|queue| &tree[queue].name)
    }

    /// The first few amounts of these queues that are valid, but that the nodes make unlikely to be meant.
    pub fn doubts_about(&self, queues: &[Name]) -> Vec<String> {
        const MOST: usize = 10;
        let Model { tree, nodes, .. } = &self.model;
        let of_amount = |queue: &TreeNode, index: usize| {
            let (dimension, reserved) = (&tree.dimensions[index], tree[ROOT].accounts[index].by(Ledger::Lasting).load);
            let is_served = self.model.devices.class_serving(&dimension.resource).is_some();
            if nodes.resource(&dimension.resource).is_none() && !is_served {
                return Some(format!("{queue}: spec.resources: no node offers {}", dimension.resource));
            }
            (queue.accounts[index].reserved > 0 && reserved > dimension.capacity).then(|| {
                let (reserved, all) = (dimension.describe(reserved), dimension.format(dimension.capacity));
                format!("{queue}: spec.resources: queues reserve or use {reserved}, and the nodes have {all}")
            })
        };
        let queues = queues.iter().filter_map(|name| tree.named(name)).filter(|_| !nodes.present.is_empty());
        // Other projects' queues name resources by default.
        let own = queues.map(|id| &tree[id]).filter(|queue| queue.origin == Origin::Queue(QueueSource::Berth));
        own.flat_map(|queue| queue.named.iter().filter_map(move |index| of_amount(queue, index))).take(MOST).collect()
    }

    /// The tree, each queue before its children, and siblings by name.
    pub fn queues(&self) -> Vec<QueueReport> {
        let (model, tree) = (&self.model, &self.model.tree);
        let (mut waiting, mut jobs) =
            (vec![vec![0; tree.ids().len()]; tree.dimensions.len()], vec![[0, 0]; tree.ids().len()]);
        for own in tree.ids() {
            let TreeNode { work, accounts, .. } = &tree[own];
            for queue in tree.path(own) {
                jobs[queue][0] += work.running.count();
                jobs[queue][1] += work.waiting.count();
                waiting.iter_mut().zip(accounts).for_each(|(sums, account)| sums[queue] += account.waiting);
            }
        }
        let used = |queue: QueueId, index: usize| tree[queue].accounts[index].by(Ledger::Present).used;
        let wanted =
            |index: usize| tree.ids().map(|queue| used(queue, index) + waiting[index][queue]).collect::<Vec<_>>();
        let shares: Vec<_> = (0..tree.dimensions.len()).map(|index| divide(model, index, &wanted(index))).collect();

        let (mut reports, mut stack) = (Vec::new(), vec![ROOT]);
        while let Some(id) = stack.pop() {
            let queue = &tree[id];
            let mut children = queue.children.clone();
            children.sort_by_key(|child| std::cmp::Reverse(&tree[*child].name));
            stack.extend(children);
            let is_idle = |index: usize| used(id, index) == 0 && waiting[index][id] == 0;
            let is_shown = |index: usize| {
                queue.named.contains(index)
                    || ((tree[ROOT].named.contains(index) || tree[ROOT].named.is_empty()) && !is_idle(index))
            };
            let resource = |index: usize| {
                let (dimension, account) = (&tree.dimensions[index], &queue.accounts[index]);
                QueueResource {
                    resource: dimension.resource.clone(),
                    node_labels: dimension.node_labels.clone().unwrap_or_default(),
                    reserved: saturate(account.reserved),
                    deserved: saturate(account.deserved),
                    limit: account.limit.map(saturate),
                    used: saturate(used(id, index)),
                    waiting: saturate(waiting[index][id]),
                    share: saturate(shares[index][id]),
                }
            };
            let mut resources: Vec<_> = tree.all_dimensions().filter(is_shown).iter().map(resource).collect();
            resources.sort_by(|a, b| {
                a.resource.cmp(&b.resource).then_with(|| a.node_labels.iter().cmp(b.node_labels.iter()))
            });
            reports.extend((id != ROOT).then(|| QueueReport {
                name: queue.name.clone(),
                parent: (queue.parent != ROOT).then(|| tree[queue.parent].name.clone()),
                depth: queue.depth as u32 - 1,
                queue: model.catalog.queue(&queue.name).cloned(),
                is_elastic_quota: queue.origin == Origin::ElasticQuota,
                weight_millis: queue.weight,
                running_jobs: jobs[id][0],
                waiting_jobs: jobs[id][1],
                obstacle: queue.obstacle.clone(),
                resources,
            }));
        }
        reports
    }
}
