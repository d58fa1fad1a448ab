//! Random clusters, policies and jobs, all small enough for brute force.

use std::time::Duration;

use berth_engine::*;
use fastrand::Rng;

use crate::harness::*;
use crate::model::{BUDGET, KIND};

const KINDS: [&str; 2] = ["a", "b"];
/// Its jobs are in no queue.
const UNQUEUED: &str = "default";

pub(crate) struct Scenario {
    pub(crate) nodes: Vec<Node>,
    /// Queues or ElasticQuotas, and disruption budgets.
    pub(crate) objects: Vec<Object>,
    pub(crate) policy: QueuePolicy,
    pub(crate) namespaces: Vec<Name>,
    /// Out of 10 jobs.
    pub(crate) gangs: u8,
    has_kinds: bool,
    priorities: i32,
}

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

pub(crate) fn one_in(random: &mut Rng, count: u8) -> bool {
    random.u8(..count) == 0
}

/// With no memory, so that the model need know only two resources.
pub(crate) fn sized(pod: Pod, gpus: i64, cpus: i64) -> Pod {
    pod.spec(|spec| spec.containers[0].requests = [(GPU, gpus * ONE_GPU), (CPU, 1000 * cpus)].into_iter().collect())
}

fn draw_policy(random: &mut Rng) -> QueuePolicy {
    let mut seconds = |choices: &[u64]| Duration::from_secs(pick(random, choices));
    QueuePolicy {
        hold_after: Some(seconds(&[0, 60, 300])),
        borrower_hold_after: seconds(&[0, 0, 400]),
        nomination_timeout: seconds(&[90, 600]),
        replacement_timeout: Some(seconds(&[60, 300])),
        restart_cost: seconds(&[10, 60]),
        max_holds: pick(random, &[1, 2, 4]),
        backfill: !one_in(random, 5),
        lend_held_room_to: pick(random, &[Lending::LowerPriority, Lending::SamePriority]),
        borrowers: pick(random, &[Borrowers::AnyJob, Borrowers::LatestJobs]),
        borrower_order: pick(random, &[BorrowerOrder::OldestFirst, BorrowerOrder::ShortestFirst]),
        eviction_budget: pick(random, &[None, None, Some(1)]),
        share_tolerance_percent: pick(random, &[0, 0, 20]),
        ..QueuePolicy::default()
    }
}

impl Scenario {
    pub(crate) fn draw(random: &mut Rng) -> Self {
        let node = |index: usize| {
            let gpus = pick(random, &[4, 4, 8]);
            Node {
                name: format!("n{index}").into(),
                labels: [(KIND, KINDS[index % 2].into())].into_iter().collect(),
                allocatable: [(GPU, gpus * ONE_GPU), (CPU, 4000 * gpus), (PODS, 110)].into_iter().collect(),
                ..Node::default()
            }
        };
        let mut nodes: Vec<_> = (0..4).map(node).collect();
        nodes.truncate(random.usize(2..=4));
        let mut scenario = Self {
            nodes,
            objects: Vec::new(),
            policy: draw_policy(random),
            namespaces: Vec::new(),
            gangs: pick(random, &[0, 3, 3, 6]),
            has_kinds: one_in(random, 3),
            priorities: pick(random, &[1, 3, 3]),
        };
        match random.u8(..8) {
            0 => (scenario.priorities, scenario.gangs) = (3, pick(random, &[0, 0, 3])),
            1 => scenario.add_elastic_quotas(random),
            _ => {
                let dimensions = match scenario.has_kinds {
                    true => KINDS.map(|kind| (GPU, Some(kind))).to_vec(),
                    false => [(GPU, None), (CPU, None)][..pick(random, &[1, 1, 2])].to_vec(),
                };
                let whole = dimensions.iter().map(|(resource, kind)| Quota {
                    resource: (*resource).into(),
                    node_labels: kind.iter().map(|kind| (KIND, (*kind).into())).collect(),
                    deserved: scenario.capacity(resource, *kind),
                    ..Quota::default()
                });
                let whole: Vec<_> = whole.collect();
                scenario.add_queues(random, None, &whole);
            }
        }
        if scenario.namespaces.is_empty() || one_in(random, 3) {
            scenario.namespaces.push(UNQUEUED.into());
        }
        for namespace in &scenario.namespaces {
            scenario.objects.push(Object::PodDisruptionBudget(DisruptionBudget {
                key: Key::new(namespace.clone(), namespace.clone()),
                selector: Some(Selector::matching(&[(BUDGET, namespace.clone())].into_iter().collect())),
                disruptions_allowed: random.i32(0..4),
                ..DisruptionBudget::default()
            }));
        }
        scenario
    }

    fn capacity(&self, resource: &str, kind: Option<&str>) -> i64 {
        let nodes = self.nodes.iter().filter(|node| kind.is_none_or(|kind| node.labels.get(KIND).unwrap() == kind));
        nodes.map(|node| node.allocatable.amount(resource)).sum()
    }

    fn add_elastic_quotas(&mut self, random: &mut Rng) {
        let (count, gpus) = (random.i64(2..=3), whole_gpus(self.capacity(GPU, None)));
        for index in 0..count {
            let (name, min) = (format!("e{index}"), random.i64(1..=gpus * 3 / 2 / count));
            self.objects.push(quota(&name, min, random.bool().then(|| random.i64(min..=gpus))));
            self.namespaces.push(name.into());
        }
    }

    /// Children that share out about what `above` deserves, now and then more. Each leaf has a namespace of its name.
    fn add_queues(&mut self, random: &mut Rng, parent: Option<&Name>, above: &[Quota]) {
        let count = random.i64(2..=if parent.is_none() { 3 } else { 2 });
        for index in 0..count {
            let name: Name = format!("{}{index}", parent.map_or("q", Name::as_str)).into();
            let draw = |above: &Quota| {
                let unit = unit_of(&above.resource);
                let (whole, part) = (above.deserved / unit, above.deserved / unit / count);
                let deserved = if one_in(random, 6) { 0 } else { random.i64(part / 2..=(part * 3 / 2 + 1).min(whole)) };
                let reserved = if one_in(random, 6) { random.i64(0..=deserved.min(part)) } else { 0 };
                let limit = one_in(random, 3).then(|| unit * random.i64(deserved.max(2)..=whole + 4));
                Quota { reserved: unit * reserved, deserved: unit * deserved, limit, ..above.clone() }
            };
            let quotas: Vec<_> = above.iter().map(draw).collect();
            let is_leaf = name.len() > 3 || !one_in(random, 3);
            self.objects.push(Object::Queue(Queue {
                name: name.clone(),
                parent: parent.cloned(),
                weight_millis: pick(random, &[0, 1000, 1000, 1000, 3000]),
                namespaces: is_leaf.then(|| name.clone()).into_iter().collect(),
                quotas: quotas.clone(),
                min_run_seconds: one_in(random, 6).then(|| random.u32(30..200)),
                ..Queue::default()
            }));
            match is_leaf {
                true => self.namespaces.push(name),
                false => self.add_queues(random, Some(&name), &quotas),
            }
        }
    }

    pub(crate) fn world(&self) -> World {
        let objects = self.nodes.iter().cloned().map(Object::Node).chain(self.objects.iter().cloned());
        cluster(objects).policy(|policy| *policy = self.policy.clone())
    }

    /// A job that will run for `seconds`.
    pub(crate) fn draw_job(&self, random: &mut Rng, name: &str, seconds: u64) -> Input {
        let namespace = pick(random, &self.namespaces);
        let size = |random: &mut Rng, gpus: &[i64]| {
            let gpus = pick(random, gpus);
            (gpus, gpus.max(1) * pick(random, &[1, 2, 2, 4, 6]))
        };
        let name = format!("{namespace}/{name}");
        let mut input = if random.u8(..10) < self.gangs {
            let (count, is_unlike) = (random.u32(2..=4), one_in(random, 3));
            let spares = if one_in(random, 3) { random.u32(1..count) } else { 0 };
            let mut input = gang(&name, &vec![0; count as usize]).minimum(count - spares);
            let alike = size(random, &[1, 1, 2, 2, 4]);
            for member in &mut input.pods {
                let (gpus, cpus) = if is_unlike { size(random, &[0, 1, 2, 3, 4]) } else { alike };
                *member = sized(member.clone(), gpus, cpus);
            }
            input
        } else {
            let (gpus, cpus) = size(random, &[0, 1, 1, 1, 2, 2, 2, 3, 4, 4, 8]);
            sized(pod(&name, 0), gpus, cpus).into_input()
        };
        let kind = (self.has_kinds && random.bool()).then(|| pick(random, &KINDS));
        // Most declare more time than they need, and a few less.
        let declared = random.bool().then(|| seconds * pick(random, &[9, 12, 15, 19, 60]) / 10);
        let (checkpoint, has_budget) = (one_in(random, 3).then(|| random.u32(30..200)), one_in(random, 4));
        let preemptible = one_in(random, 10).then_some(false);
        input = input.priority(random.i32(0..self.priorities));
        input.spec(|spec| {
            spec.node_selector = kind.iter().map(|kind| (KIND, (*kind).into())).collect();
            spec.labels = has_budget.then(|| (BUDGET, namespace.clone())).into_iter().collect();
            (spec.run_seconds, spec.checkpoint_seconds, spec.preemptible) = (declared, checkpoint, preemptible);
        })
    }
}
