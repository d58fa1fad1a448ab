//! One run: a fresh database, a series of faults under load, and the verdict.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use berth_proto::v1::{PodState, VerifyRequest};
use berth_tests::WAIT_LIMIT;
use fastrand::Rng;
use futures::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::check::{Breach, Findings, check};
use crate::fault::Fault;
use crate::history::Timeline;
use crate::job::{self, BOOKED_NODE, CLUSTERS, Job};
use crate::rig::Rig;
use crate::room::Room;
use crate::tally::Tally;
use crate::workload::Clients;

const REPLICAS: usize = 3;
/// A later kill replaces a replica's memory, so it is also compared with the database along the way.
const FAULTS_BETWEEN_VERIFICATIONS: usize = 8;

pub(crate) struct Run {
    /// Calls and streams that faults leave open.
    pub background: JoinSet<()>,
    pub clients: Clients,
    pub rig: Rig,
    pub rng: Rng,
    pub started: Instant,
    pub clocks_right_since: SystemTime,
}

impl Run {
    pub(crate) async fn start(replicas: usize, seed: u64) -> Self {
        let rig = Rig::start(replicas).await;
        let clients = Clients::start(rig.clients()).await;
        let (started, clocks_right_since) = (Instant::now(), SystemTime::now());
        Self { background: JoinSet::new(), clients, rig, rng: Rng::with_seed(seed), started, clocks_right_since }
    }

    /// Panics if any promise was broken.
    pub(crate) async fn endure(seed: u64, faults: Vec<Fault>) -> Tally {
        let mut run = Self::start(REPLICAS, seed).await;
        let (mut tally, mut trail) = (Tally::default(), Trail { seed, faults: Vec::new() });
        let mut watchers = run.clients.watch();
        let mut churn = run.clients.churn(&mut run.rng);
        for fault in faults {
            trail.faults.push(fault);
            let started = Instant::now();
            run.inject(fault).await;
            run.recover().await;
            let (count, time) = tally.faults.entry(fault).or_default();
            (*count, *time) = (*count + 1, *time + started.elapsed());
            assert!(run.rig.replicas.iter_mut().all(|replica| replica.is_running()), "a replica ended by itself");
            if trail.faults.len().is_multiple_of(FAULTS_BETWEEN_VERIFICATIONS) {
                assert_eq!(run.verify().await, Findings::default());
            }
        }
        for client in [churn.try_join_next(), watchers.try_join_next()].into_iter().flatten() {
            client.expect("a client panicked");
        }
        churn.shutdown().await;
        run.background.shutdown().await;
        let present = run.settle().await;

        let ledger = run.clients.ledger();
        tally.acknowledged = ledger.acknowledged.len();
        tally.expired_cursors = ledger.watched.values().map(|lists| lists.len() - 1).sum();
        for event in present.events.values().flatten() {
            let mut count =
                |what: &str, is_so: bool| *tally.stored.entry(what.into()).or_default() += usize::from(is_so);
            count(&event.outcome, true);
            if event.outcome == "placed" {
                let number = job::number_of(&event.pod);
                count("placed in a queue", ledger.jobs[number].queue.is_some());
                count("placed with a device", ledger.devices.contains_key(event));
                count("placed in a reservation", event.node == BOOKED_NODE);
                count("placed from the fleet queue", ledger.fleet_queued.contains_key(&number));
            }
        }
        tally
    }

    /// Waits until every cluster has committed a new job.
    pub(crate) async fn recover(&self) {
        let probes = join_all(CLUSTERS.map(|cluster| self.clients.submit(Job::pod(cluster, 0))));
        timeout(WAIT_LIMIT, probes).await.expect("a cluster did not recover");
    }

    /// Waits for queues to drain and watchers to catch up, and then asserts that nothing is amiss.
    async fn settle(&self) -> Timeline {
        let started = Instant::now();
        loop {
            let (mut findings, present) = self.judge_history().await;
            self.compare_pods(&present, &mut findings).await;
            let may_yet_pass = |breach: &Breach| matches!(breach, Breach::WatchDiffers | Breach::MemoryDiffers);
            if findings.0.is_empty() || !findings.0.keys().all(may_yet_pass) || started.elapsed() > WAIT_LIMIT {
                assert_eq!(findings, Findings::default());
                assert_eq!(self.verify().await, Findings::default());
                return present;
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    pub(crate) async fn judge_history(&self) -> (Findings, Timeline) {
        let mut timelines = self.rig.abandoned.clone();
        timelines.push(Timeline::read(&self.rig.database).await);
        (check(&self.clients.ledger(), &timelines), timelines.pop().unwrap())
    }

    /// Compares the placements that each owner lists with those that follow from the stored decisions.
    async fn compare_pods(&self, present: &Timeline, findings: &mut Findings) {
        for cluster in CLUSTERS {
            let mut room = Room::default();
            present.of(cluster).iter().for_each(|event| room.apply(event));
            let pods = timeout(WAIT_LIMIT, self.clients.pods(cluster)).await.expect("the pods cannot be listed");
            let placed = pods.iter().filter(|pod| matches!(pod.state(), PodState::Reserved | PodState::Bound));
            let listed: BTreeMap<_, _> = placed.map(|pod| (pod.pod.as_str(), pod.node.as_str())).collect();
            let stored: BTreeMap<_, _> = room.placements.iter().map(|(pod, it)| (*pod, it.node.as_str())).collect();
            if listed != stored {
                findings.note(Breach::MemoryDiffers, ("listed", listed, "stored", stored));
            }
        }
    }

    /// Has the server check its hash chain, and each owner's memory against a fresh load. Then checks usage.
    async fn verify(&self) -> Findings {
        let clients: Vec<_> = self.rig.replicas.iter().map(|replica| replica.client()).collect();
        let report = clients[fastrand::usize(..clients.len())].verify(VerifyRequest::default()).await.unwrap();
        let mut findings = Findings::default();
        if !report.ok || report.clusters.len() != CLUSTERS.len() {
            findings.note(Breach::MemoryDiffers, report);
        }
        self.compare_usage(&mut findings).await;
        findings
    }
}

/// Says what led up to a failure.
struct Trail {
    seed: u64,
    faults: Vec<Fault>,
}

impl Drop for Trail {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the run with seed {} failed after {:?}", self.seed, self.faults);
        }
    }
}
