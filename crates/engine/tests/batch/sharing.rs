//! Builders and steps for the tests of queues, holds and evictions.

use berth_engine::*;

use crate::harness::*;

pub(crate) const NOBODY: [&str; 0] = [];

/// Nodes of 8 GPUs, named `n0`, `n1` and so on.
pub(crate) fn nodes(count: usize) -> Vec<Object> {
    (0..count).map(|index| node(&format!("n{index}"), 8)).collect()
}

/// A queue that deserves so many GPUs, and that the namespace of the same name joins.
pub(crate) fn team(name: &str, deserved: i64) -> Queue {
    let quota = Quota { resource: GPU.into(), deserved: deserved * ONE_GPU, ..Quota::default() };
    Queue { name: name.into(), namespaces: vec![name.into()], quotas: vec![quota], ..Queue::default() }
}

pub(crate) trait BuildQueue {
    fn under(self, parent: &str) -> Self;
    fn weight(self, weight: u32) -> Self;
    fn limit(self, gpus: i64) -> Self;
    fn reserved(self, gpus: i64) -> Self;
}

impl BuildQueue for Queue {
    fn under(self, parent: &str) -> Self {
        Self { parent: Some(parent.into()), ..self }
    }

    fn weight(self, weight: u32) -> Self {
        Self { weight_millis: weight * 1000, ..self }
    }

    fn limit(mut self, gpus: i64) -> Self {
        self.quotas[0].limit = Some(gpus * ONE_GPU);
        self
    }

    fn reserved(mut self, gpus: i64) -> Self {
        self.quotas[0].reserved = gpus * ONE_GPU;
        self
    }
}

pub(crate) fn shared(nodes: Vec<Object>, queues: impl IntoIterator<Item = Queue>) -> World {
    cluster(nodes.into_iter().chain(queues.into_iter().map(Object::Queue)))
}

/// Lone pods named `<name>-0`, `<name>-1` and so on.
pub(crate) fn pods(name: &str, count: usize, gpus: i64) -> Input {
    Input { objects: Vec::new(), pods: (0..count).map(|index| pod(&format!("{name}-{index}"), gpus)).collect() }
}

pub(crate) fn together(inputs: impl IntoIterator<Item = Input>) -> Input {
    inputs.into_iter().fold(Input::default(), |mut all, input| {
        all.objects.extend(input.objects);
        all.pods.extend(input.pods);
        all
    })
}

/// A gang whose members run on these nodes.
pub(crate) fn running(mut gang: Input, nodes: &[&str]) -> Input {
    gang.pods = gang.pods.into_iter().zip(nodes).map(|(pod, node)| pod.on(node)).collect();
    gang
}

impl World {
    pub(crate) fn holding_at_once(self) -> Self {
        self.policy(|policy| policy.hold_after = Some(std::time::Duration::ZERO))
    }

    /// Schedules, and leaves what is not placed in the backlog.
    pub(crate) fn submit(&mut self, input: impl Build) -> Vec<Decision> {
        self.schedule_with(Schedule {
            input: input.into_input(),
            if_unplaced: IfUnplaced::Queue,
            ..Schedule::default()
        })
    }

    pub(crate) fn let_victims_leave(&mut self) {
        let victims = self.cluster.pods().filter(|it| it.evicted).map(|it| removal(Kind::Pod, it.pod.key.clone()));
        let mut victims: Vec<_> = victims.collect();
        victims.sort_by(|a, b| a.object.cmp(&b.object));
        self.run(Command::Delete(victims));
    }

    pub(crate) fn ever_evicted(&self) -> Vec<&str> {
        let evictions = self.history.iter().filter(|it| it.outcome == Outcome::Evicted);
        let mut names: Vec<_> = evictions.filter_map(|it| Some(it.pod.as_ref()?.name.as_str())).collect();
        names.sort_unstable();
        names
    }

    /// The message of the latest decision about the pod with this outcome.
    pub(crate) fn said(&self, pod: &str, outcome: Outcome) -> &str {
        &self.history.iter().rfind(|it| it.pod == Some(key(pod)) && it.outcome == outcome).unwrap().message
    }

    /// The GPUs that each queue's pods use, in the tree's order.
    pub(crate) fn gpus_used(&self) -> Vec<i64> {
        let gpus =
            |report: QueueReport| report.resources.iter().filter(|it| it.resource == GPU).map(|it| it.used).sum();
        self.cluster.queues().into_iter().map(gpus).map(whole_gpus).collect()
    }

    /// Over and over, a pod like `small` comes and the oldest of `running` ends. Returns after how many rounds
    /// `waiting` was placed.
    pub(crate) fn rounds_until_placed(
        &mut self,
        waiting: &str,
        running: &Input,
        small: impl Fn(usize) -> Pod,
    ) -> Option<usize> {
        let mut stream: Vec<Key> = running.pods.iter().map(|pod| pod.key.clone()).collect();
        (0..3 * stream.len())
            .find(|round| {
                stream.push(small(*round).key);
                self.submit(small(*round));
                let oldest =
                    stream.iter().find(|pod| self.cluster.pod(pod).is_some_and(|it| it.state.placement().is_some()));
                self.run(Command::Delete(oldest.map(|pod| removal(Kind::Pod, pod.clone())).into_iter().collect()));
                self.node_of(waiting).is_some()
            })
            .map(|round| round + 1)
    }
}

#[test]
fn shortest_first_reorders_only_the_borrowers_of_one_priority() {
    let order = |borrower_order| {
        let mut world = cluster([node("a", 1)])
            .policy(|policy| (policy.borrower_order, policy.hold_after) = (borrower_order, None));
        world.apply(pod("running", 1).priority(1));
        world.apply(pod("open-ended", 1));
        world.apply(pod("long", 1).runs_for(86_400));
        world.apply(pod("short", 1).runs_for(600));
        world.apply(pod("shorter", 1).runs_for(60));
        world.apply(pod("urgent", 1).runs_for(86_400).priority(1));
        let listed: Vec<_> = world.cluster.queue(&world.config).map(|entry| entry.job.key().name.to_string()).collect();
        let next = |_| {
            let ended = world.placed()[0].to_owned();
            world.delete(&[&ended]);
            world.placed()[0].to_owned()
        };
        assert_eq!((0..5).map(next).collect::<Vec<_>>(), listed);
        listed
    };
    assert_eq!(order(BorrowerOrder::OldestFirst), ["urgent", "open-ended", "long", "short", "shorter"]);
    assert_eq!(order(BorrowerOrder::ShortestFirst), ["urgent", "short", "shorter", "long", "open-ended"]);
}
