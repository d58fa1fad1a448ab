//! The clients, and their own log of what they were told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use berth_client::{Client, Error};
use berth_proto::v1::{CancelFleetJobRequest, Decision, ListFleetJobsRequest, ListPodsRequest};
use berth_proto::v1::{Pod, PodReference, ReleaseRequest, WatchPlacementsRequest};
use berth_tests::{EVERY_OUTCOME, WAIT_LIMIT};
use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::Code;

use crate::history::Event;
use crate::job::{self, CLUSTERS, Job};

const SUBMITTERS: usize = 4;
const LONGEST_THINK_MS: u64 = 150;
/// More than a cluster has room for, so that it stays full and has a queue.
const JOBS_KEPT: usize = 7;
const FLEET_JOBS_KEPT: usize = 3;
const BOOKING_PERIOD: Duration = Duration::from_millis(1_500);
const REAP_PERIOD: Duration = Duration::from_millis(150);
/// After this a call is first given up, and tried at another replica. The one it went to may be frozen.
const FIRST_ATTEMPT: Duration = Duration::from_millis(400);
const RETRY_PAUSE: Duration = Duration::from_millis(30);
const WATCH_SILENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Ledger {
    /// By number.
    pub jobs: Vec<Job>,
    /// Each with the number of restores that had ended when its call was sent.
    pub acknowledged: Vec<(Event, usize)>,
    pub restores: usize,
    /// What each cluster's watcher saw. It starts a new list, from the start of history, when its cursor expires.
    pub watched: BTreeMap<&'static str, Vec<Vec<Event>>>,
    /// What the watchers saw each placement get, as `pool/device`.
    pub devices: BTreeMap<Event, Vec<String>>,
    /// The jobs that the fleet queue said it took, with the restores as for `acknowledged`.
    pub fleet_queued: BTreeMap<usize, usize>,
    pub cancels_sent: BTreeSet<usize>,
    /// Those that succeeded with no restore meanwhile, with the restores before them.
    pub cancelled: Vec<(usize, usize)>,
    /// Errors that no fault excuses.
    pub refusals: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Clients {
    replicas: Vec<Client>,
    ledger: Arc<Mutex<Ledger>>,
}

impl Clients {
    /// Also creates the clusters.
    pub(crate) async fn start(replicas: Vec<Client>) -> Self {
        let clients = Self { replicas, ledger: Arc::default() };
        for cluster in CLUSTERS {
            clients.insist(|client| async move { client.apply(job::set_up(cluster)).await }).await.unwrap();
        }
        clients
    }

    /// Clients that know only one replica, and share this log.
    pub(crate) fn through(&self, replica: usize) -> Self {
        Self { replicas: vec![self.replicas[replica].clone()], ledger: self.ledger.clone() }
    }

    pub(crate) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap()
    }

    /// Keeps jobs arriving and leaving until the set is dropped.
    pub(crate) fn churn(&self, rng: &mut Rng) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        for _ in 0..SUBMITTERS {
            tasks.spawn(self.clone().submit_forever(rng.fork()));
        }
        for cluster in CLUSTERS {
            tasks.spawn(self.clone().reap_forever(cluster));
        }
        tasks.spawn(self.clone().cancel_forever());
        tasks.spawn(self.clone().book_forever());
        tasks
    }

    pub(crate) fn watch(&self) -> JoinSet<()> {
        CLUSTERS.into_iter().map(|cluster| self.clone().watch_forever(cluster)).collect()
    }

    /// Repeats a call, at one replica after another, until it gets an answer that is final.
    pub(crate) async fn insist<T, F>(&self, call: impl Fn(Client) -> F) -> Option<T>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut limit = if self.replicas.len() == 1 { WAIT_LIMIT } else { FIRST_ATTEMPT };
        for client in self.replicas.iter().cycle().skip(fastrand::usize(..self.replicas.len())) {
            match timeout(limit, call(client.clone())).await {
                Ok(Ok(answer)) => return Some(answer),
                Ok(Err(error)) if error.is_transient() => sleep(RETRY_PAUSE).await,
                Ok(Err(error)) => {
                    self.ledger().refusals.push(format!("{:?}: {error}", error.code()));
                    break;
                }
                Err(_) => limit = WAIT_LIMIT.min(limit.mul_f64(1.5)),
            }
        }
        None
    }

    pub(crate) async fn submit(&self, job: Job) {
        self.send(self.enrol(job)).await;
    }

    /// Cancels the call after `delay`. Half of such jobs are then sent again, and the others are left to their fate.
    pub(crate) async fn submit_and_cancel(&self, job: Job, delay: Duration) {
        let number = self.enrol(job);
        let _ = timeout(delay, self.send(number)).await;
        if number.is_multiple_of(2) {
            self.send(number).await;
        }
    }

    fn enrol(&self, job: Job) -> usize {
        let mut ledger = self.ledger();
        ledger.jobs.push(job);
        ledger.jobs.len() - 1
    }

    async fn send(&self, number: usize) {
        let request = &self.ledger().jobs[number].request(number);
        let schedule = async |client: Client| {
            let restores = self.ledger().restores;
            let response = client.schedule(request.clone()).await?;
            if !response.fleet_job.is_empty() {
                self.ledger().fleet_queued.insert(number, restores);
            }
            Ok(response.decisions)
        };
        self.insist(|client| self.logged(schedule(client))).await;
    }

    async fn logged(&self, call: impl Future<Output = Result<Vec<Decision>, Error>>) -> Result<(), Error> {
        let restores = self.ledger().restores;
        let decisions = call.await?;
        let mut ledger = self.ledger();
        for decision in decisions {
            match Event::of(&decision) {
                Some(event) => ledger.acknowledged.push((event, restores)),
                None if decision.node.is_empty() => {}
                None => ledger.refusals.push(format!("a placement has no id: {decision:?}")),
            }
        }
        Ok(())
    }

    pub(crate) async fn pods(&self, cluster: &str) -> Vec<Pod> {
        let mut request = ListPodsRequest { cluster: cluster.into(), page_size: 1000, ..Default::default() };
        let mut pods = Vec::new();
        loop {
            let asked = &request;
            let page =
                self.insist(|client| async move { client.list_pods(asked.clone()).await }).await.unwrap_or_default();
            pods.extend(page.pods);
            if page.next_page_token.is_empty() {
                return pods;
            }
            request.page_token = page.next_page_token;
        }
    }

    async fn submit_forever(self, mut rng: Rng) {
        loop {
            sleep(Duration::from_millis(rng.u64(..LONGEST_THINK_MS))).await;
            let job = Job::random(&mut rng);
            match rng.u32(..10) {
                0 => self.submit_and_cancel(job, Duration::from_micros(rng.u64(..20_000))).await,
                _ => self.submit(job).await,
            }
        }
    }

    /// Plays the cluster: evicted jobs leave, and the oldest end. It goes by what the server lists, so it also
    /// clears jobs whose submitter gave up, and jobs that a restore brought back.
    async fn reap_forever(self, cluster: &'static str) {
        for round in 0.. {
            sleep(REAP_PERIOD).await;
            let pods = self.pods(cluster).await;
            let numbers: BTreeSet<_> = pods.iter().map(|pod| job::number_of(&pod.pod)).collect();
            let takes_room = |number: &usize| self.ledger().jobs[*number].gpus > 0;
            let kept: BTreeSet<_> = numbers.into_iter().filter(takes_room).rev().take(JOBS_KEPT).collect();
            let (mut groups, mut lone) = (BTreeSet::new(), Vec::new());
            for pod in pods.into_iter().filter(|pod| pod.evicted || !kept.contains(&job::number_of(&pod.pod))) {
                if pod.group.is_empty() {
                    lone.push(PodReference { pod: pod.pod, ..Default::default() });
                } else {
                    groups.insert(pod.group);
                }
            }
            if groups.is_empty() && lone.is_empty() {
                continue;
            }
            let request = &ReleaseRequest {
                cluster: cluster.into(),
                pods: lone,
                groups: groups.into_iter().collect(),
                request_id: format!("reap-{cluster}-{round}"),
                ..Default::default()
            };
            self.insist(|client| self.logged(async move { Ok(client.release(request.clone()).await?.decisions) }))
                .await;
        }
    }

    /// Keeps the fleet queue short.
    async fn cancel_forever(self) {
        loop {
            sleep(2 * REAP_PERIOD).await;
            let list = |client: Client| async move { client.list_fleet_jobs(ListFleetJobsRequest::default()).await };
            let jobs = self.insist(list).await.unwrap_or_default().jobs.into_iter().filter_map(|job| job.entry);
            let by_number: BTreeMap<_, _> = jobs.map(|entry| (job::number_of(&entry.job), entry.job)).collect();
            for (number, job) in by_number.into_iter().rev().skip(FLEET_JOBS_KEPT) {
                self.ledger().cancels_sent.insert(number);
                self.insist(|client| self.cancel(client, number, job.clone())).await;
            }
        }
    }

    async fn cancel(&self, client: Client, number: usize, job: String) -> Result<(), Error> {
        let restores = self.ledger().restores;
        match client.cancel_fleet_job(CancelFleetJobRequest { job }).await {
            Ok(_) if self.ledger().restores == restores => self.ledger().cancelled.push((number, restores)),
            Err(error) if error.code() != Code::NotFound => return Err(error),
            _ => {}
        }
        Ok(())
    }

    /// Makes reservations that evict, and end. Any may be refused, for a pod or a reservation that is in its way.
    async fn book_forever(self) {
        for (number, cluster) in CLUSTERS.into_iter().cycle().enumerate() {
            sleep(BOOKING_PERIOD).await;
            let client = &self.replicas[fastrand::usize(..self.replicas.len())];
            let _ = timeout(FIRST_ATTEMPT, client.apply(job::brief_reservation(cluster, number))).await;
        }
    }

    async fn watch_forever(self, cluster: &'static str) {
        let mut cursor = String::new();
        self.ledger().watched.insert(cluster, vec![Vec::new()]);
        for client in self.replicas.iter().cycle() {
            let mut watch = client.watch(WatchPlacementsRequest {
                cluster: cluster.into(),
                from_start: cursor.is_empty(),
                cursor: cursor.clone(),
                outcomes: EVERY_OUTCOME.into(),
            });
            while let Ok(next) = timeout(WATCH_SILENCE, watch.next()).await {
                let mut ledger = self.ledger();
                let lists = ledger.watched.get_mut(cluster).unwrap();
                match next {
                    Ok(response) => {
                        lists.last_mut().unwrap().extend(response.decisions.iter().filter_map(Event::of));
                        for decision in response.decisions.iter().filter(|decision| !decision.devices.is_empty()) {
                            let devices = decision.devices.iter().map(|it| format!("{}/{}", it.pool, it.device));
                            ledger.devices.insert(Event::of(decision).unwrap(), devices.collect());
                        }
                        cursor = response.cursor;
                        continue;
                    }
                    Err(error) if error.is_cursor_expired() => {
                        lists.push(Vec::new());
                        cursor.clear();
                    }
                    Err(error) if error.is_transient() => {}
                    Err(error) => ledger.refusals.push(format!("a watch: {:?}: {error}", error.code())),
                }
                break;
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}
