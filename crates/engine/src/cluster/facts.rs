//! A cluster in small parts, by which two are compared without either being copied whole.
//!
//! A part has the running counts as well as the records. So a cluster that agrees in every part with one that passes
//! [`Cluster::check`] would pass it too.

use std::collections::BTreeMap;
use std::fmt;

use super::Cluster;
use crate::model::{Account, JobCounts, QueueId, Rank};
use crate::*;

/// Names a part.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject(Part);

/// Pods come first, since one that differs makes its node and the rest differ too.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Pod(Key),
    Object(ObjectRef),
    Job(Job),
    Namespace(Name),
    Queue(QueueId, String),
    /// Differs if one of the clusters has a record that no subject names.
    Totals,
}

/// All that a cluster keeps about a [`Subject`].
#[derive(PartialEq)]
pub struct Facts(Option<Kept>);

#[derive(PartialEq)]
enum Kept {
    Node(NodeReport, usize),
    Object(Object, Option<GroupStatus>),
    Pod {
        record: PodRecord,
        charged_to: Option<Name>,
        job_rank: Option<Rank>,
        job_counts: JobCounts,
        is_in_its_queue: bool,
    },
    Job(Option<Hold>, Option<Evictions>),
    Usage(Resources),
    Queue {
        accounts: Vec<Account>,
        priorities: BTreeMap<i32, usize>,
        unfinished: usize,
        jobs: [u32; 2],
        spending: Option<Spending>,
    },
    Totals {
        records: usize,
        waiting_pods: usize,
        waiting_jobs: usize,
        past_use: PastUse,
        gpu_mix: GpuMix,
    },
}

impl Cluster {
    /// In no particular order, and some more than once.
    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        let model = &self.model;
        let jobs = model.holds.iter().map(|(job, _)| job).chain(model.evictions.keys());
        (model.catalog.iter().map(|object| Part::Object(object.reference())))
            .chain(self.pods().map(|record| Part::Pod(record.pod.key.clone())))
            .chain(jobs.cloned().map(Part::Job))
            .chain(self.pods().map(|record| Part::Namespace(record.pod.key.namespace.clone())))
            .chain(model.tree.ids().map(|queue| Part::Queue(queue, model.tree[queue].to_string())))
            .chain([Part::Totals])
            .map(Subject)
    }

    pub fn facts(&self, Subject(part): &Subject) -> Facts {
        let model = &self.model;
        Facts(match part {
            Part::Object(ObjectRef { kind: Kind::Node, key }) => (self.node(&key.name).zip(model.nodes.id(&key.name)))
                .map(|(report, node)| Kept::Node(report, model.nodes.pods(node).len())),
            Part::Object(reference) => self.object(reference).map(|object| {
                let status = self.statuses.get(&reference.key).filter(|_| reference.kind == Kind::PodGroup);
                Kept::Object(object.clone(), status.cloned())
            }),
            Part::Pod(key) => model.pods.id(key).map(|id| {
                let pod = &model.pods[id];
                let node = pod.node.filter(|node| model.nodes.pods(*node).get(pod.index_on_node as usize) == Some(&id));
                Kept::Pod {
                    record: pod.record.clone(),
                    charged_to: node.map(|node| model.nodes[node].name.clone()),
                    job_rank: self.backlog.rank(&pod.job()),
                    job_counts: model.pods.counts(&pod.job()),
                    is_in_its_queue: model.tree[pod.membership.queue].unfinished.get(&(pod.rank(), key.clone()))
                        == Some(&id),
                }
            }),
            Part::Job(job) => Some(Kept::Job(model.holds.get(job).cloned(), model.evictions.get(job).cloned())),
            Part::Namespace(namespace) => Some(Kept::Usage(model.usage(namespace).saturated())),
            Part::Queue(id, _) => model.tree.ids().contains(id).then(|| {
                let queue = &model.tree[*id];
                let (accounts, priorities) = (queue.accounts.clone(), queue.priorities.clone());
                let jobs = [queue.work.running.count(), queue.work.waiting.count()];
                let spending = model.spending.get(&queue.name).cloned();
                Kept::Queue { accounts, priorities, unfinished: queue.unfinished.len(), jobs, spending }
            }),
            Part::Totals => Some(Kept::Totals {
                records: self.record_count(),
                waiting_pods: self.backlog.pod_count(),
                waiting_jobs: self.backlog.job_count(),
                past_use: model.past_use().clone(),
                gpu_mix: model.gpu_mix().clone(),
            }),
        })
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Part::Object(reference) => reference.fmt(f),
            Part::Pod(key) => write!(f, "Pod {key}"),
            Part::Job(job) => write!(f, "the hold or the evictions of {job}"),
            Part::Namespace(namespace) => write!(f, "the usage of namespace {namespace}"),
            Part::Queue(_, queue) => write!(f, "the use of {queue}"),
            Part::Totals => {
                f.write_str("the number of records, the backlog's length, the queues' past use or the GPU mix")
            }
        }
    }
}
