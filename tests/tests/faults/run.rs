//! One run: a fresh database, a series of faults under load, and the verdict.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_proto::v1::{PodState, VerifyRequest};
use berth_tests::WAIT_LIMIT;
use fastrand::Rng;
use futures::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::check::{Breach, Findings, Room, check};
use crate::fault::Fault;
use crate::history::Timeline;
use crate::job::{CLUSTERS, Job};
use crate::rig::Rig;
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
}

impl Run {
    pub(crate) async fn start(replicas: usize, seed: u64) -> Self {
        let rig = Rig::start(replicas).await;
        let clients = Clients::start(rig.clients()).await;
        Self { background: JoinSet::new(), clients, rig, rng: Rng::with_seed(seed) }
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
        for event in present.0.values().flatten() {
            *tally.stored.entry(event.outcome.clone()).or_default() += 1;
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
            if listed != room.nodes {
                findings.note(Breach::MemoryDiffers, ("listed", listed, "stored", room.nodes));
            }
        }
    }

    /// Has the server check its hash chain, and each owner's memory against a fresh load.
    async fn verify(&self) -> Findings {
        let clients: Vec<_> = self.rig.replicas.iter().map(|replica| replica.client()).collect();
        let report = clients[fastrand::usize(..clients.len())].verify(VerifyRequest::default()).await.unwrap();
        let mut findings = Findings::default();
        if !report.ok || report.clusters.len() != CLUSTERS.len() {
            findings.note(Breach::MemoryDiffers, report);
        }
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
