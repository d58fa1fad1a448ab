//! Objects drawn from so few names that they keep meeting one another.

use std::sync::Arc;

use berth_engine::*;
use fastrand::Rng;

pub(crate) const HOST: &str = "kubernetes.io/hostname";
pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";
pub(crate) const GPU: &str = "nvidia.com/gpu";
const RACK: &str = "rack";
const APPS: [&str; 3] = ["web", "db", "job"];
const NAMESPACES: [&str; 2] = ["a", "b"];
const IMAGES: [(&str, i64); 3] = [("small:1", 90 << 20), ("medium:1", 700 << 20), ("large:1", 5 << 30)];

pub(crate) fn soft_spread(key: &str, max_skew: i32) -> SpreadConstraint {
    SpreadConstraint {
        topology_key: key.into(),
        selector: None,
        max_skew,
        min_domains: 1,
        when_unsatisfiable: WhenUnsatisfiable::ScheduleAnyway,
        node_affinity: Inclusion::Honor,
        node_taints: Inclusion::Ignore,
    }
}

pub(crate) struct Random {
    rng: Rng,
    pub(crate) node_count: usize,
    /// Specs come round again, so that whatever the engine remembers of one gets used after the cluster has changed.
    specs: Vec<Arc<PodSpec>>,
    pods: usize,
    /// One in this many specs has each constraint on other pods. Where it is large, the engine's shortcuts run.
    rarity: usize,
}

impl Random {
    pub(crate) fn new(seed: u64) -> Self {
        let mut random = Self { rng: Rng::with_seed(seed), node_count: 0, specs: Vec::new(), pods: 0, rarity: 0 };
        random.node_count = random.pick(&[5, 12, 12, 20, 200]);
        random.rarity = random.pick(&[4, 8, 1000]);
        random.specs = (0..10).map(|_| Arc::new(random.spec())).collect();
        random
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.rng.usize(..bound)
    }

    pub(crate) fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub(crate) fn choose<'a, T: Clone + 'a>(&mut self, items: impl ExactSizeIterator<Item = &'a T>) -> Option<T> {
        self.rng.choice(items).cloned()
    }

    fn one_in<T>(&mut self, chances: usize, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.below(chances) == 0).then(|| make(self))
    }

    /// Usually none, else one or two.
    fn few<T>(&mut self, chances: usize, make: impl Fn(&mut Self) -> T) -> Vec<T> {
        let count = self.one_in(chances, |it| 1 + it.below(2)).unwrap_or(0);
        (0..count).map(|_| make(self)).collect()
    }

    pub(crate) fn args(&mut self) -> PluginArgs {
        let mut args = PluginArgs::default();
        let ratio = FitStrategy::RequestedToCapacityRatio(vec![(10, 0), (60, 10), (90, 3)]);
        args.fit.strategy = self.pick(&[FitStrategy::LeastAllocated, FitStrategy::MostAllocated, ratio]);
        args.fit.resources.extend(self.one_in(2, |_| (GPU.into(), 5)));
        args.spread.default_constraints = self.one_in(3, |it| vec![it.spread(RACK)]);
        args.spread.default_constraints.iter_mut().flatten().for_each(|constraint| constraint.selector = None);
        args.pod_affinity.hard_weight = self.pick(&[0, 1, 50]);
        args.pod_affinity.ignore_preferred_terms_of_existing_pods = self.below(4) == 0;
        args
    }

    fn node_name(&mut self) -> Name {
        format!("node-{}", self.below(self.node_count)).into()
    }

    fn domain(&mut self) -> Name {
        self.pick(&["1", "2", "3"]).into()
    }

    fn taint(&mut self) -> Taint {
        let effect = self.pick(&[TaintEffect::NoSchedule, TaintEffect::PreferNoSchedule, TaintEffect::NoExecute]);
        Taint { key: self.pick(&["spot", "old"]).into(), value: "".into(), effect }
    }

    pub(crate) fn node(&mut self) -> Object {
        let name = self.node_name();
        let mut labels: Labels =
            [(HOST, name.clone()), (ZONE, self.domain()), (RACK, self.domain())].into_iter().collect();
        self.one_in(4, |it| labels.remove(it.pick(&[ZONE, RACK])));
        // The largest is past what a float holds exactly.
        let memory = self.pick(&[4 << 30, 16 << 30, 64_000_000_000, (1 << 55) + 1]);
        let room = [
            (CPU, self.pick(&[2000, 7900, 32_000])),
            (MEMORY, memory),
            (PODS, self.pick(&[3, 110])),
            (GPU, self.pick(&[0, 4000])),
        ];
        Object::Node(Node {
            name,
            labels,
            allocatable: room.into_iter().collect(),
            taints: self.few(4, Self::taint),
            unschedulable: self.below(12) == 0,
            images: self.few(2, |it| it.pick(&IMAGES)).into_iter().collect(),
            features: Vec::new(),
        })
    }

    pub(crate) fn other_object(&mut self) -> Object {
        let key = Key::new(self.pick(&NAMESPACES), self.pick(&APPS));
        let selector = Selector::matching(&self.labels());
        match self.below(3) {
            0 => Object::Namespace(Namespace { name: key.namespace, labels: self.labels() }),
            1 => Object::Service(PodSelection { key, selector }),
            _ => Object::ReplicaSet(PodSelection { key, selector }),
        }
    }

    fn labels(&mut self) -> Labels {
        [("app", self.pick(&APPS).into())].into_iter().collect()
    }

    fn requirement(&mut self, key: &str, value: Name) -> Selector {
        let (is, is_not) = (Operator::In(vec![value.clone()]), Operator::NotIn(vec![value]));
        let operator = self.pick(&[is.clone(), is.clone(), is, is_not, Operator::Exists]);
        Selector(vec![Requirement { key: key.into(), operator }])
    }

    fn selector(&mut self) -> Option<Selector> {
        let app = self.pick(&APPS);
        match self.below(12) {
            0 => None,
            1 => Some(Selector::default()),
            _ => Some(self.requirement("app", app.into())),
        }
    }

    fn node_term(&mut self) -> NodeTerm {
        let (key, domain) = (self.pick(&[ZONE, RACK]), self.domain());
        NodeTerm {
            labels: self.requirement(key, domain),
            name: self.few(6, |it| Operator::NotIn(vec![it.node_name()])),
        }
    }

    fn pod_term(&mut self) -> PodTerm {
        PodTerm {
            topology_key: self.pick(&[HOST, HOST, RACK, ZONE]).into(),
            selector: self.selector(),
            namespaces: self.few(4, |it| it.pick(&NAMESPACES).into()),
            namespace_selector: self.one_in(4, Self::selector).flatten(),
        }
    }

    fn pod_affinity(&mut self) -> PodAffinity {
        PodAffinity {
            required: self.few(2 * self.rarity, Self::pod_term),
            preferred: self.few(self.rarity, |it| Weighted { weight: it.rng.i32(1..=100), term: it.pod_term() }),
        }
    }

    fn spread(&mut self, key: &str) -> SpreadConstraint {
        let inclusions = [Inclusion::Honor, Inclusion::Ignore];
        let mut constraint = SpreadConstraint {
            selector: self.selector(),
            node_affinity: self.pick(&inclusions),
            node_taints: self.pick(&inclusions),
            ..soft_spread(key, self.rng.i32(1..4))
        };
        if self.rng.bool() {
            constraint.when_unsatisfiable = WhenUnsatisfiable::DoNotSchedule;
            constraint.min_domains = self.pick(&[1, 1, 4]);
        }
        constraint
    }

    fn container(&mut self, role: ContainerRole) -> Container {
        let amounts = [(CPU, self.pick(&[0, 50, 333, 1500])), (MEMORY, self.pick(&[0, 129_000_000, 1 << 30]))];
        let mut requests: Resources = amounts.into_iter().filter(|_| self.below(5) > 0).collect();
        self.one_in(8, |_| requests.insert(GPU, 1000));
        Container { role, image: self.pick(&IMAGES).0.into(), requests }
    }

    fn spec(&mut self) -> PodSpec {
        let mut containers = self.few(4, |it| {
            let role = it.pick(&[ContainerRole::Init, ContainerRole::Sidecar]);
            it.container(role)
        });
        containers.push(self.container(ContainerRole::Main));
        let owner = |name: &str| Owner {
            api_version: "apps/v1".into(),
            kind: "ReplicaSet".into(),
            name: name.into(),
            controller: true,
        };
        let port = |ip: Option<&str>| HostPort { port: 80, protocol: "TCP".into(), ip: ip.map(Name::from) };
        PodSpec {
            labels: self.labels(),
            owners: Vec::from_iter(self.one_in(self.rarity, |it| owner(it.pick(&APPS)))),
            containers,
            overhead: self.one_in(6, |_| (CPU, 250)).into_iter().collect(),
            host_ports: Vec::from_iter(
                self.one_in(6, |it| port(it.pick(&[None, Some("127.0.0.1"), Some("127.0.0.2")]))),
            ),
            tolerations: self
                .few(3, |it| Toleration { key: it.pick(&[None, Some("spot".into())]), ..Toleration::default() }),
            node_selector: self.one_in(8, |it| (ZONE, it.domain())).into_iter().collect(),
            node_affinity: NodeAffinity {
                required: self.one_in(5, |it| vec![it.node_term(), it.node_term()]),
                preferred: self.few(3, |it| Weighted { weight: it.rng.i32(1..=100), term: it.node_term() }),
            },
            affinity: self.pod_affinity(),
            anti_affinity: self.pod_affinity(),
            spread: [HOST, RACK, ZONE]
                .into_iter()
                .filter_map(|key| self.one_in(self.rarity, |it| it.spread(key)))
                .collect(),
            ..PodSpec::default()
        }
    }

    fn pod(&mut self) -> Pod {
        self.pods += 1;
        let spec = self.one_in(6, |it| Arc::new(it.spec())).unwrap_or_else(|| self.specs[self.rng.usize(..10)].clone());
        Pod { key: Key::new(self.pick(&NAMESPACES), format!("pod-{}", self.pods)), spec, ..Pod::default() }
    }

    /// A few pods, often alike.
    pub(crate) fn pending_pods(&mut self) -> Vec<Pod> {
        let mut pods: Vec<Pod> = (0..=self.below(4)).map(|_| self.pod()).collect();
        if self.rng.bool() {
            let spec = pods[0].spec.clone();
            pods.iter_mut().for_each(|pod| pod.spec = spec.clone());
        }
        pods
    }

    /// Placed by someone else, perhaps on a node that is full or unknown.
    pub(crate) fn running_pod(&mut self) -> Pod {
        Pod { node: Some(self.node_name()), phase: PodPhase::Running, ..self.pod() }
    }

    pub(crate) fn changed(&mut self, mut pod: Pod) -> Pod {
        match self.below(5) {
            0 => pod.terminating = true,
            1 => pod.phase = PodPhase::Succeeded,
            2 => pod.node = Some(self.node_name()),
            3 => Arc::make_mut(&mut pod.spec).labels = self.labels(),
            _ => Arc::make_mut(&mut pod.spec).containers = vec![self.container(ContainerRole::Main)],
        }
        pod
    }
}
