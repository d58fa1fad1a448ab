//! Holds the engine, with its caches and running counts, against an evaluator that works everything out afresh.
//!
//! `BERTH_NAIVE_SEEDS` makes the run longer.

mod evaluator;
mod neighbours;
mod random;

use std::collections::BTreeMap;

use berth_engine::*;
use random::Random;

/// The cluster as plain lists.
#[derive(Default)]
struct World {
    objects: BTreeMap<ObjectRef, Object>,
    pods: BTreeMap<Key, Pod>,
}

impl World {
    fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.objects.values().filter_map(|object| if let Object::Node(node) = object { Some(node) } else { None })
    }

    fn pods_on<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Pod> {
        self.pods.values().filter(|pod| pod.node.as_ref() == Some(&node.name) && !pod.phase.is_finished())
    }
}

struct Run {
    random: Random,
    config: Config,
    cluster: Cluster,
    world: World,
    revision: u64,
    placed: usize,
    refused: usize,
}

impl Run {
    fn execute(&mut self, command: Command, candidates: usize) -> Effects {
        self.revision += 1;
        let context = Context { candidates, ..Context::new(&self.config, Time(0), self.revision) };
        self.cluster.execute(&command, &context).unwrap()
    }

    fn put(&mut self, object: Object) {
        self.world.objects.insert(object.reference(), object.clone());
        self.execute(Command::Apply(Input { objects: vec![object], pods: Vec::new() }), 0);
    }

    fn observe(&mut self, pod: Pod) {
        self.world.pods.insert(pod.key.clone(), pod.clone());
        self.execute(Command::Apply(Input { objects: Vec::new(), pods: vec![pod] }), 0);
    }

    fn delete(&mut self, object: ObjectRef) {
        self.execute(Command::Delete(vec![Removal { object, uid: Name::default() }]), 0);
    }

    /// Schedules a few pods in one command, and checks each against the world as the earlier ones left it.
    fn schedule(&mut self) {
        let pods = self.random.pending_pods();
        let shown = self.random.pick(&[1, 3, usize::MAX]);
        let input = Input { objects: Vec::new(), pods: pods.clone() };
        let effects = self.execute(Command::Schedule(Schedule { input, ..Schedule::default() }), shown);
        assert_eq!(effects.answers.len(), pods.len());
        for (mut pod, decision) in pods.into_iter().zip(effects.answered()) {
            let mut ranking = evaluator::rank(&self.world, self.config.profiles()[0].args(), &pod);
            assert_eq!(decision.feasible_nodes as usize, ranking.len(), "{pod:#?}\n{decision:#?}\n{ranking:#?}");
            ranking.truncate(shown);
            let mut candidates = decision.candidates.clone();
            candidates.iter_mut().for_each(|candidate| candidate.scores.retain(|(_, score)| *score != 0));
            assert_eq!(candidates, ranking, "{pod:#?}");
            assert_eq!(decision.node.as_ref(), ranking.first().map(|best| &best.node));
            pod.node = decision.node.clone();
            if pod.node.is_some() {
                self.world.pods.insert(pod.key.clone(), pod);
                self.placed += 1;
            } else {
                self.refused += 1;
            }
        }
    }

    fn step(&mut self) {
        let some_pod = self.random.choose(self.world.pods.values()).filter(|pod| !pod.phase.is_finished());
        match (self.random.below(20), some_pod) {
            (0..3, _) => {
                let node = self.random.node();
                self.put(node);
            }
            (3..5, _) => {
                let object = self.random.other_object();
                self.put(object);
            }
            (5, _) => {
                if let Some(object) = self.random.choose(self.world.objects.keys()) {
                    self.world.objects.remove(&object);
                    self.delete(object);
                }
            }
            (6, _) => {
                let pod = self.random.running_pod();
                self.observe(pod);
            }
            (7..9, Some(pod)) => {
                let pod = self.random.changed(pod);
                self.observe(pod);
            }
            (9..14, Some(pod)) => {
                self.world.pods.remove(&pod.key);
                self.delete(ObjectRef { kind: Kind::Pod, key: pod.key });
            }
            _ => self.schedule(),
        }
    }
}

#[test]
fn the_engine_agrees_with_the_naive_evaluator_through_adds_updates_and_removals() {
    let seeds = std::env::var("BERTH_NAIVE_SEEDS").map_or(16, |text| text.parse().unwrap());
    let (mut placed, mut refused) = (0, 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut random = Random::new(seed);
        let config = Config::new(
            vec![Profile::with_default_plugins(DEFAULT_SCHEDULER_NAME, random.args())],
            QueuePolicy::default(),
        );
        let (cluster, world) = Default::default();
        let mut run = Run { random, config, cluster, world, revision: 0, placed: 0, refused: 0 };
        for _ in 0..run.random.node_count {
            let node = run.random.node();
            run.put(node);
        }
        (0..150).for_each(|_| run.step());
        assert_eq!(run.cluster.check(), [""; 0]);
        placed += run.placed;
        refused += run.refused;
    }
    assert!(placed > refused && refused > 0, "{placed} placed and {refused} refused is no fair trial");
}
