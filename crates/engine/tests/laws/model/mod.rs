//! A naive model of a cluster, read from its public records. It counts everything afresh, and searches by brute force.

mod cost;
mod fit;
mod moves;
mod rights;
mod tree;
mod victims;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use berth_engine::{CPU, HoldPurpose, Job, Name, Object, PodRecord, PodState, QueuePolicy, Reason, Resources, Time};
pub(crate) use cost::Cost;
pub(crate) use fit::{Ask, Holds, View};
pub(crate) use rights::Ground;
pub(crate) use tree::{ROOT, Tree};
pub(crate) use victims::Unit;

use crate::harness::{GPU, World};

/// The resources that can run out.
pub(crate) const RESOURCES: [&str; 2] = [GPU, CPU];
/// The label that gives a node's kind.
pub(crate) const KIND: &str = "kind";
/// The label that names a pod's disruption budget.
pub(crate) const BUDGET: &str = "budget";

pub(crate) type Amounts = [i64; RESOURCES.len()];

fn amounts(resources: &Resources) -> Amounts {
    RESOURCES.map(|name| resources.amount(name))
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) name: Name,
    pub(crate) kind: Option<Name>,
    pub(crate) size: Amounts,
    pub(crate) is_cordoned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Waiting,
    Nominated,
    Running,
    Leaving,
    /// It outlasted a nomination, so nobody counts on its room.
    Stuck,
}

#[derive(Clone, Debug)]
pub(crate) struct Pod {
    pub(crate) name: Name,
    pub(crate) job: Name,
    /// Its gang's, or 1.
    pub(crate) minimum: usize,
    pub(crate) is_lone: bool,
    pub(crate) queue: usize,
    pub(crate) size: Amounts,
    pub(crate) kind: Option<Name>,
    pub(crate) priority: i32,
    pub(crate) submitted: Time,
    arrival: (u64, u32),
    /// The revision of the latest decision about it.
    pub(crate) decided: u64,
    pub(crate) is_preemptible: bool,
    run_time: Option<Duration>,
    checkpoint: Option<u32>,
    budget: Option<Name>,
    pub(crate) status: Status,
    /// `None` while it waits, and once its node is gone.
    pub(crate) node: Option<usize>,
    /// When it got its node.
    pub(crate) since: Time,
    pub(crate) lent_by: Vec<Name>,
    /// The victims that it was promised as a nominee.
    pub(crate) awaits: Vec<Name>,
    /// How often its job has been evicted, as of its start if it has started.
    pub(crate) evictions: u32,
    /// Its refusal says that it would be evicted at once.
    pub(crate) gives_way: bool,
    /// The command being judged gave it its node.
    pub(crate) is_new: bool,
}

impl Pod {
    /// Its place in its queue's line. Lower goes first.
    pub(crate) fn rank(&self) -> (i32, Time, (u64, u32)) {
        (-self.priority, self.submitted, self.arrival)
    }

    pub(crate) fn is_unfinished(&self) -> bool {
        !matches!(self.status, Status::Leaving | Status::Stuck)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HoldKind {
    Waiting,
    Replacement,
    Move,
}

#[derive(Clone, Debug)]
pub(crate) struct Hold {
    pub(crate) job: Name,
    pub(crate) kind: HoldKind,
    pub(crate) since: Time,
    pub(crate) room: Vec<(usize, Amounts)>,
    amount: Amounts,
    start: Option<Time>,
}

/// What the checker has seen happen.
#[derive(Clone, Default)]
pub(crate) struct Past {
    /// When the first job last evicted the second, or took its place as a nominee in a queue.
    pub(crate) evictions: BTreeMap<(Name, Name), Time>,
    /// Each job's latest move.
    pub(crate) moved: BTreeMap<Name, moves::Moved>,
    /// When a pod or a hold last changed.
    pub(crate) latest_change: Time,
    /// Since when each running gang has been below its minimum.
    pub(crate) short_since: BTreeMap<Name, Time>,
    /// The pods that have started since anything happened outside the engine, each with the state that its start left.
    pub(crate) just_started: Vec<(Name, Rc<State>)>,
}

#[derive(Clone)]
pub(crate) struct State {
    pub(crate) now: Time,
    pub(crate) policy: QueuePolicy,
    pub(crate) nodes: Vec<Node>,
    pub(crate) tree: Tree,
    /// In order of rank.
    pub(crate) pods: Vec<Pod>,
    pub(crate) holds: Vec<Hold>,
    /// The disruptions that each budget allows.
    budgets: BTreeMap<Name, i32>,
    /// Each job with one that the engine says it may not evict.
    pub(crate) bans: Vec<(Name, Name)>,
    pub(crate) past: Past,
}

impl State {
    pub(crate) fn of(world: &World) -> Self {
        let records = world.cluster.snapshot();
        let (mut nodes, mut budgets, mut minimums) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for object in &records.objects {
            match object {
                Object::Node(node) => nodes.push(Node {
                    name: node.name.clone(),
                    kind: node.labels.get(KIND).cloned(),
                    size: amounts(&node.allocatable),
                    is_cordoned: node.unschedulable,
                }),
                Object::PodDisruptionBudget(it) => drop(budgets.insert(it.key.name.clone(), it.disruptions_allowed)),
                Object::PodGroup(group) => drop(minimums.insert(&group.key.name, group.min_member as usize)),
                _ => {}
            }
        }
        let (now, policy, tree) = (world.now, world.config.queue().clone(), Tree::of(&records.objects));
        let (pods, holds, bans, past) = Default::default();
        let mut state = Self { now, policy, nodes, tree, pods, holds, budgets, bans, past };
        state.pods = records.pods.iter().map(|record| state.read_pod(record, &minimums)).collect();
        state.pods.sort_by_key(Pod::rank);
        for (job, past) in &records.evictions {
            let waiting = state
                .pods
                .iter_mut()
                .filter(|pod| pod.job == job.key().name && matches!(pod.status, Status::Waiting | Status::Nominated));
            waiting.for_each(|pod| pod.evictions = past.as_ref().unwrap().count);
            state.bans.extend(
                past.iter().flat_map(|it| &it.by).map(|other| (job.key().name.clone(), other.key().name.clone())),
            );
        }
        for (job, hold) in world.cluster.holds() {
            state.holds.push(Hold {
                job: job.key().name.clone(),
                kind: match hold.purpose {
                    HoldPurpose::Waiting => HoldKind::Waiting,
                    HoldPurpose::Replacement { .. } | HoldPurpose::MinResources => HoldKind::Replacement,
                    HoldPurpose::Move(_) => HoldKind::Move,
                },
                since: hold.since,
                room: hold.room.iter().filter_map(|(node, room)| Some((state.node(node)?, amounts(room)))).collect(),
                amount: amounts(&hold.amount),
                start: hold.start,
            });
        }
        state
    }

    fn read_pod(&self, record: &PodRecord, minimums: &BTreeMap<&Name, usize>) -> Pod {
        let (spec, assignment) = (&record.pod.spec, record.state.assignment());
        let submission = assignment.and_then(|it| it.submission);
        let waited = record.state.waiting().map(|it| (it.since, it.arrival));
        let (submitted, arrival) = waited.or(submission.map(|it| (it.since, it.arrival))).unwrap_or_default();
        let name_of = |job: &Job| job.key().name.clone();
        Pod {
            name: record.pod.key.name.clone(),
            job: name_of(&Job::of(&record.pod)),
            minimum: spec.group.as_ref().map_or(1, |group| minimums[group]),
            is_lone: spec.group.is_none(),
            queue: self.tree.queue_of(&record.pod.key.namespace),
            size: amounts(&spec.containers[0].requests),
            kind: spec.node_selector.get(KIND).cloned(),
            priority: record.priority,
            submitted,
            arrival,
            decided: record.decision.map_or(0, |it| it.revision),
            is_preemptible: spec.preemptible != Some(false),
            run_time: spec.run_seconds.map(Duration::from_secs),
            checkpoint: spec.checkpoint_seconds,
            budget: spec.labels.get(BUDGET).cloned(),
            status: match record.state {
                _ if record.stuck => Status::Stuck,
                _ if record.evicted => Status::Leaving,
                PodState::Queued(_) => Status::Waiting,
                PodState::Nominated(..) => Status::Nominated,
                PodState::Reserved(_) | PodState::Bound(_) => Status::Running,
                PodState::Observed | PodState::Withheld(..) | PodState::Finished => {
                    panic!("{} is in no state that is modelled", record.pod.key)
                }
            },
            node: assignment.and_then(|it| self.node(&it.node)),
            since: assignment.map(|it| it.since).unwrap_or_default(),
            lent_by: assignment.iter().flat_map(|it| &it.lent_by).map(name_of).collect(),
            awaits: record.state.waiting().iter().flat_map(|it| &it.victims).map(|key| key.name.clone()).collect(),
            evictions: submission.map_or(0, |it| it.evictions),
            gives_way: record
                .state
                .waiting()
                .and_then(|it| it.refusal.as_ref())
                .is_some_and(|it| matches!(it.reason, Reason::Preemption | Reason::Reclaim)),
            is_new: false,
        }
    }

    pub(crate) fn node(&self, name: &str) -> Option<usize> {
        self.nodes.iter().position(|node| node.name == name)
    }

    pub(crate) fn pod(&self, name: &str) -> Option<usize> {
        self.pods.iter().position(|pod| pod.name == name)
    }

    pub(crate) fn members(&self, job: &Name, status: Status) -> Vec<usize> {
        (0..self.pods.len()).filter(|pod| self.pods[*pod].status == status && self.pods[*pod].job == *job).collect()
    }

    /// The jobs that have a pod with this status, each as the first such pod.
    pub(crate) fn jobs(&self, status: Status) -> Vec<&Pod> {
        let mut firsts = Vec::<&Pod>::new();
        for pod in self.pods.iter().filter(|pod| pod.status == status) {
            firsts.extend(firsts.iter().all(|first| first.job != pod.job).then_some(pod));
        }
        firsts
    }

    /// How many more members the pod's job needs running.
    pub(crate) fn shortfall(&self, pod: &Pod) -> usize {
        pod.minimum.saturating_sub(self.members(&pod.job, Status::Running).len())
    }

    pub(crate) fn hold(&self, job: &Name) -> Option<&Hold> {
        self.holds.iter().find(|hold| hold.job == *job)
    }

    pub(crate) fn names(&self, pods: &[usize]) -> Vec<&str> {
        pods.iter().map(|pod| self.pods[*pod].name.as_str()).collect()
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let seconds = |time: Time| time.0 / 1_000_000;
        writeln!(f, "at {} s, {:?}\n{}", seconds(self.now), self.policy, self.tree)?;
        self.nodes.iter().try_for_each(|node| writeln!(f, "{node:?}"))?;
        for pod in &self.pods {
            let Pod { name, minimum, size, priority, status, .. } = pod;
            write!(f, "{name} in {}, {size:?}, priority {priority}, ", self.tree.queues[pod.queue].name)?;
            write!(f, "minimum {minimum}, from {}: {status:?}", seconds(pod.submitted))?;
            let notes = [
                pod.node.map(|node| format!("on {} since {}", self.nodes[node].name, seconds(pod.since))),
                pod.kind.as_ref().map(|kind| format!("needs kind {kind}")),
                pod.run_time.map(|time| format!("declares {time:?}")),
                pod.budget.as_ref().map(|name| format!("budget {name} allows {:?}", self.budgets.get(name))),
                (!pod.is_preemptible).then(|| "not preemptible".into()),
                (!pod.lent_by.is_empty()).then(|| format!("lent by {:?}", pod.lent_by)),
            ];
            writeln!(f, " {}", notes.into_iter().flatten().collect::<Vec<_>>().join(", "))?;
        }
        self.holds.iter().try_for_each(|hold| writeln!(f, "{hold:?}"))?;
        writeln!(f, "evictions: {:?}", self.past.evictions.keys())
    }
}
