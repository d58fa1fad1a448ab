//! The faults. Each ends with everything running again, though perhaps not yet recovered.

use std::time::{Duration, SystemTime};

use berth_proto::v1::WatchPlacementsRequest;
use berth_proto::v1::scheduler_service_client::SchedulerServiceClient;
use berth_tests::{EVERY_OUTCOME, Signal, WAIT_LIMIT, eventually};
use futures::future::join_all;
use tokio::time::{sleep, timeout};
use tonic::transport::Endpoint;

use crate::check::Findings;
use crate::history::Timeline;
use crate::job::{CLUSTERS, Job};
use crate::proxy::{Caught, Link, Point};
use crate::run::Run;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    Kill,
    KillMidGang,
    KillMidPreemption,
    Terminate,
    CommitReplyDropped,
    CommitReplyDelayed,
    CommitDeliveredLate,
    Freeze,
    FreezeBeforeCommit,
    FreezeInTransaction,
    PostgresCrash,
    PostgresUnreachable,
    PostgresReadOnly,
    PostgresRestored,
    DiskFull,
    ClocksStepped,
    OwnersClockStepped,
    CallsCancelled,
    ReaderNeverReads,
}

use Fault::*;

pub(crate) const FAULTS: [Fault; 19] = [
    Kill,
    KillMidGang,
    KillMidPreemption,
    Terminate,
    CommitReplyDropped,
    CommitReplyDelayed,
    CommitDeliveredLate,
    Freeze,
    FreezeBeforeCommit,
    FreezeInTransaction,
    PostgresCrash,
    PostgresUnreachable,
    PostgresReadOnly,
    PostgresRestored,
    DiskFull,
    ClocksStepped,
    OwnersClockStepped,
    CallsCancelled,
    ReaderNeverReads,
];

pub(crate) const CLOCK_STEP: Duration = Duration::from_hours(6);

impl Run {
    pub(crate) async fn inject(&mut self, fault: Fault) {
        let cluster = self.rng.choice(CLUSTERS).unwrap();
        let mut gang = Job { members: 3, ..Job::pod(cluster, 0) };
        match fault {
            Kill => self.kill(self.rig.owner(cluster).await, None).await,
            KillMidGang => {
                let point = self.rng.choice([Point::BeforeWrite, Point::InTransaction, Point::BeforeReply]).unwrap();
                if point == Point::InTransaction {
                    gang = Job::wide(cluster);
                }
                let caught = self.catch(point, "/gang-", &[gang]).await;
                self.kill(caught.replica, Some(caught)).await;
            }
            KillMidPreemption => {
                let point = self.rng.choice([Point::BeforeWrite, Point::BeforeReply]).unwrap();
                let caught = self.catch(point, "evicted", &[Job::pod(cluster, 1), Job::preemptor(cluster)]).await;
                self.kill(caught.replica, Some(caught)).await;
            }
            Terminate => {
                let owner = self.rig.owner(cluster).await;
                assert!(self.rig.replicas[owner].stop().await.success(), "SIGTERM did not end the replica cleanly");
                self.rig.replicas[owner].restart().await;
            }
            CommitReplyDropped => drop(self.catch(Point::BeforeReply, "", &[gang]).await),
            CommitReplyDelayed => {
                let caught = self.catch(Point::BeforeReply, "", &[gang]).await;
                self.rig.proxy.set(caught.replica, Link::Down);
                self.rig.until_deposed(caught.replica).await;
                self.rig.proxy.set(caught.replica, Link::Up);
                self.rig.replicas[caught.replica].wait_until_ready().await;
                caught.deliver().await;
            }
            CommitDeliveredLate => {
                let mut caught = self.catch(Point::BeforeWrite, "", &[gang]).await;
                caught.hang_up();
                self.recover().await;
                caught.deliver().await;
            }
            Freeze => self.freeze(self.rig.owner(cluster).await, None).await,
            FreezeBeforeCommit => {
                let caught = self.catch(Point::BeforeWrite, "", &[gang]).await;
                self.freeze(caught.replica, Some(caught)).await;
            }
            FreezeInTransaction => {
                let caught = self.catch(Point::InTransaction, "", &[Job::wide(cluster)]).await;
                self.freeze(caught.replica, Some(caught)).await;
            }
            PostgresCrash => {
                self.rig.postgres.crash().await;
                self.pause(200).await;
                self.rig.postgres.resume().await;
            }
            PostgresUnreachable => {
                self.rig.proxy.set_all(self.rng.choice([Link::Down, Link::Silent]).unwrap());
                self.pause(800).await;
                self.rig.proxy.set_all(Link::Up);
            }
            PostgresReadOnly => {
                self.set_read_only(true).await;
                self.pause(600).await;
                self.set_read_only(false).await;
            }
            PostgresRestored => self.restore().await,
            DiskFull => self.fill_disk(cluster).await,
            ClocksStepped => self.step_clocks(None, 1).await,
            OwnersClockStepped => {
                let direction = self.rng.choice([-1, 1]).unwrap();
                self.step_clocks(Some(self.rig.owner(cluster).await), direction).await;
            }
            CallsCancelled => {
                let mut call = |_| (Job::random(&mut self.rng), Duration::from_micros(self.rng.u64(..40_000)));
                let calls: Vec<_> = (0..16).map(&mut call).collect();
                join_all(calls.into_iter().map(|(job, delay)| self.clients.submit_and_cancel(job, delay))).await;
            }
            ReaderNeverReads => self.open_deaf_watch(cluster).await,
        }
    }

    /// For between half of `longest_ms` and all of it.
    async fn pause(&mut self, longest_ms: u64) {
        sleep(Duration::from_millis(self.rng.u64(longest_ms / 2..longest_ms))).await;
    }

    /// Submits the bait until a commit is caught. The other clients' commits may spring the trap too.
    pub(crate) async fn catch(&mut self, point: Point, text: &'static str, bait: &[Job]) -> Caught {
        let caught = self.rig.proxy.catch(point, text);
        let (clients, bait) = (self.clients.clone(), bait.to_vec());
        let (stop, mut stopped) = tokio::sync::oneshot::channel::<()>();
        self.background.spawn(async move {
            for job in bait.iter().cycle() {
                clients.submit(job.clone()).await;
                if timeout(Duration::from_millis(20), &mut stopped).await.is_ok() {
                    return;
                }
            }
        });
        let caught = timeout(WAIT_LIMIT, caught).await.expect("no commit reached the trap").unwrap();
        // The call whose commit is paused goes on waiting for its answer, as a client would.
        drop(stop);
        caught
    }

    async fn kill(&mut self, replica: usize, caught: Option<Caught>) {
        self.rig.replicas[replica].kill().await;
        // What a process has sent may arrive after its death.
        if let Some(caught) = caught.filter(|_| self.rng.bool()) {
            caught.deliver().await;
        }
        self.rig.replicas[replica].restart().await;
    }

    /// Stops a replica until the others own its clusters and have written to them.
    async fn freeze(&mut self, replica: usize, caught: Option<Caught>) {
        self.rig.replicas[replica].signal(Signal::SIGSTOP);
        self.rig.until_deposed(replica).await;
        self.recover().await;
        if let Some(caught) = caught {
            caught.deliver().await;
        }
        self.rig.replicas[replica].signal(Signal::SIGCONT);
    }

    async fn set_read_only(&self, read_only: bool) {
        self.rig.postgres.execute(&format!("ALTER SYSTEM SET default_transaction_read_only = {read_only}")).await;
        self.rig.postgres.execute("SELECT pg_reload_conf()").await;
    }

    /// Until some time after Postgres has met it. If that was in its write-ahead log, it stops.
    async fn fill_disk(&mut self, cluster: &'static str) {
        self.rig.postgres_machine.set_disk_full(true);
        let clients = self.clients.clone();
        self.background.spawn(async move { clients.submit(Job::wide(cluster)).await });
        eventually("a write is refused", async || self.rig.postgres_machine.has_refused_a_write()).await;
        self.pause(400).await;
        self.rig.postgres_machine.set_disk_full(false);
        self.rig.postgres.revive().await;
    }

    /// Steps one replica's clock, or else every clock, until each cluster has taken work. Then puts it right.
    async fn step_clocks(&mut self, replica: Option<usize>, direction: i64) {
        let mut findings = Findings::default();
        self.compare_usage(&mut findings).await;
        let machines = match replica {
            Some(replica) => vec![&self.rig.machines[replica]],
            None => self.rig.machines.iter().chain([&self.rig.postgres_machine]).collect(),
        };
        machines.iter().for_each(|machine| machine.set_clock_ahead(direction * CLOCK_STEP.as_secs() as i64));
        self.recover().await;
        self.check_no_step_is_billed(&mut findings).await;
        assert_eq!(findings, Findings::default());
        machines.iter().for_each(|machine| machine.set_clock_ahead(0));

        const AHEAD: &str = "SELECT count(*) FROM (
                SELECT DISTINCT ON (cluster) time FROM berth.decision_rows ORDER BY cluster, revision DESC
            ) last WHERE time > clock_timestamp() + '1 hour'";
        eventually("every cluster has the right time", async || {
            self.recover().await;
            self.rig.database.count(AHEAD).await == 0
        })
        .await;
        self.clocks_right_since = SystemTime::now();
    }

    /// Takes a backup, lets decisions be made after it, and then puts it back under the running replicas.
    async fn restore(&mut self) {
        let postgres = self.rig.postgres.clone();
        postgres.crash().await;
        postgres.back_up().await;
        postgres.resume().await;
        self.recover().await;

        // The crash ends commits that are under way, so that what is read here is the whole of what is given up.
        self.rig.proxy.set_all(Link::Down);
        postgres.crash().await;
        postgres.resume().await;
        self.rig.abandoned.push(Timeline::read(&self.rig.database).await);
        postgres.crash().await;
        postgres.restore();
        postgres.resume().await;
        self.clients.ledger().restores += 1;
        self.rig.proxy.set_all(Link::Up);
    }

    /// Its window is full after a few decisions. It stays open until its replica or the run ends.
    async fn open_deaf_watch(&mut self, cluster: &str) {
        let address = format!("http://{}", self.rig.replicas[self.rig.owner(cluster).await].address());
        let channel = Endpoint::from_shared(address).unwrap().initial_stream_window_size(1024).connect_lazy();
        let request = WatchPlacementsRequest {
            cluster: cluster.into(),
            from_start: true,
            outcomes: EVERY_OUTCOME.into(),
            ..Default::default()
        };
        let mut client = SchedulerServiceClient::new(channel);
        let stream = eventually("a watch opens", async || client.watch_placements(request.clone()).await.ok()).await;
        self.background.spawn(async move {
            let _open = (client, stream);
            std::future::pending().await
        });
    }
}
