//! Sends the requests in the fleet queue to whichever cluster first has room.
//!
//! One replica does this, so that requests get their turns in order. Nothing depends on its being the only one.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::Labels;
use berth_store::{ClusterRow, Head, Loss, Token};
use tonic::{Code, Status};

use super::choice::{self, Choice};
use super::dispatch::{Dispatched, dispatch, probe};
use super::offer::Offer;
use super::rank::{Contender, Ranking};
use super::reserve::{Order, Source};
use crate::access::Caller;
use crate::app::App;
use crate::status;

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
    token: Token,
    order: Arc<Order>,
    caller: Caller,
    choice: Choice,
    message: String,
    /// When every one of its clusters last refused it.
    refused_by_all: Option<Instant>,
}

#[derive(Default)]
struct Clusters {
    rows: Vec<ClusterRow>,
    stamps: HashMap<String, Stamp>,
    /// Since the last pass.
    changed: HashSet<String>,
    /// Those that failed to answer, and when. They are left alone for a while, so that they do not hold up every turn.
    silent: HashMap<String, Instant>,
}

pub(crate) async fn run_queue(app: Arc<App>) {
    let serving = async {
        let mut queue = Queue::default();
        loop {
            let started = Instant::now();
            if !app.is_first_replica() {
                queue = Queue::default();
            } else if let Err(error) = queue.pass(&app).await {
                tracing::debug!(error = error.message(), "could not read the fleet queue");
            }
            // However long the queue is, it takes at most half of any worker's time.
            tokio::time::sleep(started.elapsed().max(POLL)).await;
        }
    };
    app.shutdown.run_until_cancelled(serving).await;
}

impl Queue {
    /// Gives each request a turn in the clusters that have changed since the last pass.
    async fn pass(&mut self, app: &Arc<App>) -> Result<(), Status> {
        let tokens = app.store.queue_tokens().await.map_err(status::from_store)?;
        let present: HashSet<_> = tokens.iter().collect();
        self.waiting.retain(|token, _| present.contains(token));
        if tokens.is_empty() {
            return Ok(());
        }
        self.clusters.update(app.clusters().await?);
        for token in tokens {
            if let Err(error) = self.give_turn(app, token).await {
                tracing::debug!(?token, error = error.message(), "a turn in the fleet queue failed");
                // Its next turn starts afresh, in every cluster.
                self.waiting.remove(&token);
            }
        }
        Ok(())
    }

    async fn give_turn(&mut self, app: &Arc<App>, token: Token) -> Result<(), Status> {
        let waiting = match self.waiting.entry(token) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => match Waiting::load(app, token).await? {
                Some(waiting) => new.insert(waiting),
                None => return Ok(()),
            },
        };
        waiting.take_turn(app, &mut self.clusters).await
    }
}

impl Clusters {
    fn update(&mut self, rows: Vec<ClusterRow>) {
        let is_changed = |row: &&ClusterRow| self.stamps.insert(row.name.clone(), stamp(row)) != Some(stamp(row));
        self.changed = rows.iter().filter(is_changed).map(|row| row.name.clone()).collect();
        self.changed.extend(self.silent.extract_if(|_, since| since.elapsed() > FULL_PASS).map(|(name, _)| name));
        self.silent.retain(|name, _| !self.changed.contains(name));
        self.rows = rows;
    }

    async fn probe(&mut self, app: &Arc<App>, waiting: &Waiting, only_changed: bool) -> Ranking {
        let mut candidates = waiting.choice.candidates(&self.rows, &waiting.caller);
        candidates.retain(|candidate| !only_changed || self.changed.contains(&candidate.name));
        for candidate in candidates.iter_mut().filter(|candidate| self.silent.contains_key(&candidate.name)) {
            candidate.closed = Some(Loss::Unavailable);
        }
        let ranking = probe(app, &waiting.caller, &waiting.order.offer, candidates, waiting.choice.policy).await;
        for contender in ranking.contenders.iter().filter(|contender| contender.closed != Some(Loss::Unavailable)) {
            if contender.fit.as_ref().is_err_and(|error| error.code() == Code::Unavailable) {
                self.silent.insert(contender.cluster.clone(), Instant::now());
            }
        }
        ranking
    }
}

impl Waiting {
    async fn load(app: &App, token: Token) -> Result<Option<Self>, Status> {
        let stored = app.store.queued_schedule(token).await.map_err(status::from_store)?;
        let Some((request, schedule)) = stored else { return Ok(None) };
        let terms = request.terms;
        let caller = Caller::on_behalf_of(terms.caller.clone(), terms.confined_to.clone());
        let (choice, message) = (Choice::parse(&choice::of_terms(&terms), &caller)?, terms.message.clone());
        let order = Order {
            offer: Arc::new(Offer::new(schedule)?),
            tokens: request.jobs.into_iter().map(|job| (job, Some(token))).collect(),
            terms,
            since: Some(request.since),
            source: Source::FleetQueue,
            warnings: Vec::new(),
        };
        Ok(Some(Self { token, order: Arc::new(order), caller, choice, message, refused_by_all: None }))
    }

    async fn take_turn(&mut self, app: &Arc<App>, clusters: &mut Clusters) -> Result<(), Status> {
        if self.refused_by_all.is_some_and(|then| then.elapsed() < FULL_PASS)
            && !clusters.probe(app, self, true).await.contenders.iter().any(Contender::is_viable)
        {
            return Ok(());
        }
        // All are asked before one is chosen, so that the decision says why each other lost.
        let ranking = clusters.probe(app, self, false).await;
        self.refused_by_all = Some(Instant::now());
        if ranking.contenders.iter().all(|contender| contender.fit.is_err()) {
            return Ok(());
        }
        match dispatch(app, &self.caller, self.order.clone(), ranking).await? {
            Dispatched::StillWaiting(terms) if terms.message != self.message => {
                app.store.update_terms(self.token, &terms).await.map_err(status::from_store)?;
                self.message = terms.message;
            }
            Dispatched::StillWaiting(_) => {}
            Dispatched::Answered(_) | Dispatched::Outdated => self.refused_by_all = None,
        }
        Ok(())
    }
}
