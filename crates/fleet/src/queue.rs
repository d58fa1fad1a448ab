//! Sends the requests in the fleet queue to whichever cluster first has room.
//!
//! One replica does this, so that requests are tried in order. Nothing depends on its being the only one.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::Labels;
use berth_runtime::{Caller, Replicas};
use berth_store::{ClusterRow, Head, Loss, Token};

use crate::choice::{self, Choice};
use crate::dispatch::{Dispatched, dispatch, probe};
use crate::error::{Error, Result};
use crate::fleet::Fleet;
use crate::offer::Offer;
use crate::rank::{Contender, Ranking};
use crate::reserve::{Order, Source};

const POLL: Duration = Duration::from_millis(200);
/// Every cluster is asked this often, changed or not. It also brings a request's reason up to date.
const FULL_PASS: Duration = Duration::from_secs(30);

/// What must change before a cluster can answer differently.
type Stamp = (Head, u64, u64, bool, bool, Labels);

fn stamp(row: &ClusterRow) -> Stamp {
    (row.head, row.epoch, row.profile_version, row.cordoned, row.stale, row.labels.clone())
}

#[derive(Default)]
struct Queue {
    waiting: HashMap<Token, Waiting>,
    clusters: Clusters,
}

struct Waiting {
    order: Arc<Order>,
    caller: Caller,
    choice: Choice,
    message: String,
    /// When all its clusters were last asked.
    ranked: Option<Instant>,
}

#[derive(Default)]
struct Clusters {
    rows: Vec<ClusterRow>,
    stamps: HashMap<String, Stamp>,
    /// Those that failed to answer, and when. They are left alone for a while, so that they do not delay every request.
    silent: HashMap<String, Instant>,
}

/// Never completes.
pub async fn run_queue(fleet: &Fleet, replicas: &Replicas) {
    let mut queue = Queue::default();
    loop {
        let started = Instant::now();
        if !replicas.is_first() {
            queue = Queue::default();
        } else if let Err(error) = queue.pass(fleet).await {
            log_failure(&error);
        }
        // However long the queue is, it takes at most half of any worker's time.
        tokio::time::sleep(started.elapsed().max(POLL)).await;
    }
}

/// Takes the request that has this job out of the queue. Returns whether the caller could see one.
pub async fn cancel(fleet: &Fleet, caller: &Caller, job: &str) -> Result<bool> {
    let store = &fleet.database.store;
    // Starts again when the request is replaced between the read and the write.
    loop {
        let row = store.job_rows(&[job]).await?.pop();
        let Some(row) = row.filter(|row| row.cluster.is_none()) else { return Ok(false) };
        if let Some(request) = store.queued(Some(&[row.token])).await?.pop() {
            if !choice::covers(caller, &request.terms) {
                return Ok(false);
            }
            choice::check_queues(caller, &request)?;
            if store.dequeue(&request).await? {
                return Ok(true);
            }
        }
        tokio::task::yield_now().await;
    }
}

impl Queue {
    /// Tries each request in the clusters that have changed since the last pass.
    async fn pass(&mut self, fleet: &Fleet) -> Result<()> {
        let tokens = fleet.database.store.queue_tokens().await?;
        let present: HashSet<_> = tokens.iter().collect();
        self.waiting.retain(|token, _| present.contains(token));
        if tokens.is_empty() {
            return Ok(());
        }
        let changed = self.clusters.update(fleet.database.clusters().await?);
        let mut found_with_room = HashSet::new();
        for (index, &token) in tokens.iter().enumerate() {
            let Some(ranking) = self.look(fleet, token, &changed).await else { continue };
            // The room may have come after the requests ahead of this one were tried, so they are tried again.
            let viable = ranking.contenders.iter().filter(|it| it.is_viable()).map(|it| it.cluster.clone());
            let newly: HashSet<_> = viable.filter(|cluster| found_with_room.insert(cluster.clone())).collect();
            for &ahead in tokens[..index].iter().take_while(|_| !newly.is_empty()) {
                if self.waiting.contains_key(&ahead)
                    && let Some(ranking) = self.look(fleet, ahead, &newly).await
                {
                    self.act(fleet, ahead, ranking).await;
                }
            }
            self.act(fleet, token, ranking).await;
        }
        Ok(())
    }

    /// Ranks all of a request's clusters, unless it was refused lately and none of those `changed` has room.
    async fn look(&mut self, fleet: &Fleet, token: Token, changed: &HashSet<String>) -> Option<Ranking> {
        let waiting = match self.waiting.entry(token) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Waiting::load(fleet, token).await.inspect_err(log_failure).ok()??),
        };
        if waiting.ranked.is_some_and(|then| then.elapsed() < FULL_PASS)
            && !self.clusters.probe(fleet, waiting, Some(changed)).await.contenders.iter().any(Contender::is_viable)
        {
            return None;
        }
        // All are asked before one is chosen, so that the decision says why each other lost.
        waiting.ranked = Some(Instant::now());
        let ranking = self.clusters.probe(fleet, waiting, None).await;
        ranking.contenders.iter().any(|contender| contender.fit.is_ok()).then_some(ranking)
    }

    /// Forgets the request unless it was refused. If it is still in the queue, its next try then starts afresh.
    async fn act(&mut self, fleet: &Fleet, token: Token, ranking: Ranking) {
        let Some(mut waiting) = self.waiting.remove(&token) else { return };
        let dispatched = dispatch(fleet, &waiting.caller, waiting.order.clone(), ranking).await;
        let Ok(Dispatched::StillWaiting(terms)) = dispatched.inspect_err(log_failure) else { return };
        if terms.message != waiting.message && fleet.database.store.update_terms(token, &terms).await.is_ok() {
            waiting.message = terms.message;
        }
        self.waiting.insert(token, waiting);
    }
}

fn log_failure(error: &Error) {
    tracing::debug!(%error, "could not try a request of the fleet queue");
}

impl Clusters {
    /// Gives those that have changed since the last update.
    fn update(&mut self, rows: Vec<ClusterRow>) -> HashSet<String> {
        let is_changed = |row: &&ClusterRow| self.stamps.insert(row.name.clone(), stamp(row)) != Some(stamp(row));
        let mut changed: HashSet<_> = rows.iter().filter(is_changed).map(|row| row.name.clone()).collect();
        changed.extend(self.silent.extract_if(|_, since| since.elapsed() > FULL_PASS).map(|(name, _)| name));
        self.silent.retain(|name, _| !changed.contains(name));
        self.rows = rows;
        changed
    }

    async fn probe(&mut self, fleet: &Fleet, waiting: &Waiting, only: Option<&HashSet<String>>) -> Ranking {
        let mut candidates = waiting.choice.candidates(&self.rows, &waiting.caller);
        candidates.retain(|candidate| only.is_none_or(|only| only.contains(&candidate.name)));
        for candidate in candidates.iter_mut().filter(|candidate| self.silent.contains_key(&candidate.name)) {
            candidate.closed = Some(Loss::Unavailable);
        }
        let ranking = probe(fleet, &waiting.caller, &waiting.order.offer, candidates, waiting.choice.policy).await;
        for contender in ranking.contenders.iter().filter(|contender| contender.closed != Some(Loss::Unavailable)) {
            if contender.fit.as_ref().is_err_and(Error::is_unavailable) {
                self.silent.insert(contender.cluster.clone(), Instant::now());
            }
        }
        ranking
    }
}

impl Waiting {
    async fn load(fleet: &Fleet, token: Token) -> Result<Option<Self>> {
        let stored = fleet.database.store.queued_schedule(token).await?;
        let Some((request, schedule)) = stored else { return Ok(None) };
        let terms = request.terms;
        let caller = Caller::on_behalf_of(terms.caller.clone(), terms.confined_to.clone(), terms.queues.clone());
        let (choice, message) = (Choice::parse(&choice::of_terms(&terms), &caller)?, terms.message.clone());
        let order = Order {
            offer: Arc::new(Offer::new(schedule)?),
            tokens: request.jobs.into_iter().map(|job| (job, Some(token))).collect(),
            terms,
            since: Some(request.since),
            source: Source::FleetQueue,
            digest_without_file_names: None,
            warnings: Vec::new(),
        };
        Ok(Some(Self { order: Arc::new(order), caller, choice, message, ranked: None }))
    }
}
