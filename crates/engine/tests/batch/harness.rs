//! Builders, and a cluster on virtual time that audits itself after every command.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::*;

pub(crate) const GPU: &str = "nvidia.com/gpu";
/// The engine counts GPUs in thousandths. The builders take whole ones.
pub(crate) const ONE_GPU: i64 = 1000;

pub(crate) fn key(name: &str) -> Key {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    Key::new(namespace, name)
}

pub(crate) fn gpus(count: i64) -> Resources {
    [(GPU, count * ONE_GPU)].into_iter().collect()
}

#[track_caller]
pub(crate) fn whole_gpus(amount: i64) -> i64 {
    assert_eq!(amount % ONE_GPU, 0, "{amount} thousandths are not whole GPUs");
    amount / ONE_GPU
}

pub(crate) fn node(name: &str, gpus: i64) -> Object {
    labelled_node(name, gpus, [])
}

pub(crate) fn labelled_node<const N: usize>(name: &str, gpus: i64, labels: [(&str, &str); N]) -> Object {
    Object::Node(Node {
        name: name.into(),
        labels: labels.into_iter().map(|(key, value)| (key, value.into())).collect(),
        allocatable: [(CPU, 64_000), (MEMORY, 256 << 30), (PODS, 110), (GPU, gpus * ONE_GPU)].into_iter().collect(),
        ..Node::default()
    })
}

pub(crate) fn quota(namespace: &str, min: i64, max: Option<i64>) -> Object {
    let max = max.map(gpus).unwrap_or_default();
    Object::ElasticQuota(ElasticQuota { key: Key::new(namespace, "quota"), min: gpus(min), max })
}

pub(crate) fn pod(name: &str, gpus: i64) -> Pod {
    let requests = [(CPU, 1000), (MEMORY, 1 << 30), (GPU, gpus.saturating_mul(ONE_GPU))].into_iter().collect();
    let spec = PodSpec { containers: vec![Container { requests, ..Container::default() }], ..PodSpec::default() };
    Pod { key: key(name), spec: Arc::new(spec), ..Pod::default() }
}

/// A group whose members `<name>-0`, `<name>-1` and so on ask for these GPUs, and are all needed.
pub(crate) fn gang(name: &str, members: &[i64]) -> Input {
    let group = PodGroup { key: key(name), min_member: members.len() as u32, ..PodGroup::default() };
    let member = |(index, gpus): (usize, &i64)| {
        pod(&format!("{name}-{index}"), *gpus).spec(|spec| spec.group = Some(group.key.name.clone()))
    };
    Input { pods: members.iter().enumerate().map(member).collect(), objects: vec![Object::PodGroup(group)] }
}

pub(crate) trait Build: Sized {
    fn into_input(self) -> Input;

    fn pods(self, change: impl Fn(&mut Pod)) -> Self;

    fn spec(self, change: impl Fn(&mut PodSpec)) -> Self {
        self.pods(|pod| change(Arc::make_mut(&mut pod.spec)))
    }

    fn priority(self, priority: i32) -> Self {
        self.spec(|spec| spec.priority = Some(priority))
    }

    fn runs_for(self, seconds: u64) -> Self {
        self.spec(|spec| spec.run_seconds = Some(seconds))
    }

    fn on(self, node: &str) -> Self {
        self.pods(|pod| (pod.node, pod.phase) = (Some(node.into()), PodPhase::Running))
    }

    fn with_group(self, change: impl Fn(&mut PodGroup)) -> Input {
        let mut input = self.into_input();
        for object in &mut input.objects {
            if let Object::PodGroup(group) = object {
                change(group);
            }
        }
        input
    }

    fn minimum(self, members: u32) -> Input {
        self.with_group(|group| group.min_member = members)
    }
}

impl Build for Pod {
    fn into_input(self) -> Input {
        Input { objects: Vec::new(), pods: vec![self] }
    }

    fn pods(mut self, change: impl Fn(&mut Pod)) -> Self {
        change(&mut self);
        self
    }
}

impl Build for Input {
    fn into_input(self) -> Input {
        self
    }

    fn pods(mut self, change: impl Fn(&mut Pod)) -> Self {
        self.pods.iter_mut().for_each(change);
        self
    }
}

pub(crate) fn removal(kind: Kind, key: Key) -> Removal {
    Removal { object: ObjectRef { kind, key }, uid: Name::default() }
}

pub(crate) struct World {
    pub(crate) cluster: Cluster,
    pub(crate) config: Config,
    pub(crate) now: Time,
    pub(crate) history: Vec<Decision>,
    /// Whether each command that does anything is also run on a cluster loaded from the stored changes.
    pub(crate) audited: bool,
    stored: Cluster,
    revision: u64,
}

pub(crate) fn cluster(objects: impl IntoIterator<Item = Object>) -> World {
    let (cluster, stored, config, history) = Default::default();
    let mut world = World { cluster, stored, config, history, now: Time(1_000_000_000), audited: true, revision: 0 };
    world.add(objects);
    world
}

impl World {
    pub(crate) fn policy(mut self, change: impl Fn(&mut QueuePolicy)) -> Self {
        let mut policy = QueuePolicy::default();
        change(&mut policy);
        self.config =
            Config::new(vec![Profile::with_default_plugins(DEFAULT_SCHEDULER_NAME, PluginArgs::default())], policy);
        self
    }

    pub(crate) fn try_execute(&mut self, command: &Command) -> Result<Effects, Error> {
        let context = Context::new(&self.config, self.now, self.revision + 1);
        let effects = self.cluster.execute(command, &context);
        if self.audited && !effects.as_ref().is_ok_and(Effects::is_empty) {
            let logged = effects.as_ref().map_or_else(|_| command.clone(), |effects| command.clone().trimmed(effects));
            let replayed = reload(&self.stored).execute(&logged, &context);
            assert_eq!(decided(&replayed), decided(&effects), "a fresh load decides {command:?} otherwise");
            self.stored.restore(effects.clone().unwrap_or_default().changes);
            let stored = self.stored.snapshot();
            assert_eq!(stored, self.cluster.snapshot(), "the changes of {command:?} are incomplete");
            assert_eq!(self.cluster.check(), [""; 0]);
            assert!(self.cluster.list_pods(&PodFilter::default(), &Key::default()).eq(&stored.pods));
            let differing = self.stored.subjects().find(|it| self.stored.facts(it) != self.cluster.facts(it));
            assert_eq!(differing.map(|subject| subject.to_string()), None, "after {command:?}");
        }
        let effects = effects?;
        self.revision += u64::from(!effects.is_empty());
        self.history.extend(effects.decisions.iter().cloned());
        Ok(effects)
    }

    /// Runs a command, and then whatever falls due.
    pub(crate) fn run(&mut self, command: Command) -> Effects {
        let effects = self.try_execute(&command).unwrap();
        self.settle();
        effects
    }

    pub(crate) fn step(&mut self) -> Option<Effects> {
        let command = self.cluster.next_due(&self.config, self.now)?;
        Some(self.try_execute(&command).unwrap())
    }

    pub(crate) fn settle(&mut self) {
        assert!((0..100_000).any(|_| self.step().is_none()), "the queue never rests");
    }

    pub(crate) fn wait(&mut self, seconds: u64) {
        let until = self.now + Duration::from_secs(seconds);
        while let Some(wake) = self.cluster.next_wake().filter(|wake| *wake <= until) {
            self.now = self.now.max(wake);
            self.settle();
        }
        self.now = until;
    }

    pub(crate) fn reload(&mut self) {
        self.cluster = reload(&self.cluster);
    }

    pub(crate) fn restart(&mut self) {
        self.reload();
        self.settle();
    }

    pub(crate) fn add(&mut self, objects: impl IntoIterator<Item = Object>) {
        self.apply(Input { objects: objects.into_iter().collect(), pods: Vec::new() });
    }

    pub(crate) fn apply(&mut self, input: impl Build) -> Effects {
        self.run(Command::Apply(input.into_input()))
    }

    pub(crate) fn schedule(&mut self, input: impl Build) -> Vec<Decision> {
        self.schedule_with(Schedule { input: input.into_input(), ..Schedule::default() })
    }

    pub(crate) fn schedule_with(&mut self, request: Schedule) -> Vec<Decision> {
        self.run(Command::Schedule(request)).answered().cloned().collect()
    }

    pub(crate) fn observe(&mut self, pods: impl Build) -> Effects {
        self.run(Command::Reconcile { group: None, observed: pods.into_input().pods, removed: Vec::new() })
    }

    pub(crate) fn delete(&mut self, pods: &[&str]) -> Effects {
        self.run(Command::Delete(pods.iter().map(|name| removal(Kind::Pod, key(name))).collect()))
    }

    pub(crate) fn context(&self) -> Context<'_> {
        Context::new(&self.config, self.now, self.revision + 1)
    }

    /// Asks a question that needs the cluster to try something, and checks that it changes nothing.
    pub(crate) fn ask<T>(&mut self, question: impl FnOnce(&mut Cluster, Context) -> T) -> T {
        let (before, mut cluster) = (self.cluster.snapshot(), std::mem::take(&mut self.cluster));
        let answer = question(&mut cluster, self.context());
        assert_eq!((cluster.snapshot(), cluster.check()), (before, Vec::new()));
        self.cluster = cluster;
        answer
    }

    /// The node that a pod may run on.
    pub(crate) fn node_of(&self, pod: &str) -> Option<&str> {
        Some(self.cluster.pod(&key(pod))?.state.placement()?.node.as_str())
    }

    fn names(&self, holds: impl Fn(&PodRecord) -> bool) -> Vec<&str> {
        let mut names: Vec<_> = self.cluster.pods().filter(|it| holds(it)).map(|it| it.pod.key.name.as_str()).collect();
        names.sort_unstable();
        names
    }

    pub(crate) fn placed(&self) -> Vec<&str> {
        self.names(|record| record.state.placement().is_some())
    }

    pub(crate) fn holders(&self) -> Vec<&str> {
        self.cluster.holds().map(|(job, _)| job.key().name.as_str()).collect()
    }

    pub(crate) fn evicted(&self) -> Vec<&str> {
        self.names(|record| record.evicted)
    }

    pub(crate) fn free_gpus(&self, node: &str) -> i64 {
        let report = self.cluster.node(node).unwrap();
        whole_gpus(report.node.allocatable.amount(GPU) - report.requested.amount(GPU))
    }

    pub(crate) fn outcomes_of(&self, pod: &str) -> Vec<Outcome> {
        self.history.iter().filter(|it| it.pod == Some(key(pod))).map(|it| it.outcome).collect()
    }
}

pub(crate) fn outcomes(decisions: &[Decision]) -> Vec<Outcome> {
    decisions.iter().map(|decision| decision.outcome).collect()
}

fn decided(effects: &Result<Effects, Error>) -> Result<(&[Decision], &[Answer]), &Error> {
    effects.as_ref().map(|effects| (&effects.decisions[..], &effects.answers[..]))
}

/// In reverse, so that nothing can lean on the order in which records arrived.
fn reload(cluster: &Cluster) -> Cluster {
    let (mut snapshot, mut fresh) = (cluster.snapshot(), Cluster::default());
    snapshot.objects.reverse();
    snapshot.pods.reverse();
    fresh.restore(Changes { pods: std::mem::take(&mut snapshot.pods), ..Changes::default() });
    fresh.restore(snapshot);
    fresh
}
