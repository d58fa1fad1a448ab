//! Sends the requests in the fleet queue to whichever cluster first has room.
//!
//! One replica does this, so that requests get their turns in order. Nothing depends on its being the only one.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::Labels;
use berth_store::{ClusterRow, Head, Terms, Token};
use tonic::Status;

use super::choice::{self, Choice};
use super::dispatch::{Dispatched, dispatch, probe};
use super::offer::Offer;
use super::reserve::{Order, Source};
use crate::access::Caller;
use crate::app::App;
use crate::status;

const POLL: Duration = Duration::from_millis(200);
/// Every cluster is asked this often, changed or not. It also brings a request's reason up to date.
const FULL_PASS: Duration = Duration::from_secs(30);

/// What must change before a cluster can answer differently.
type Stamp = (Head, u64, bool, bool, Labels);

fn stamp(row: &ClusterRow) -> Stamp {
    (row.head, row.profile_version, row.cordoned, row.stale, row.labels.clone())
}

struct Waiting {
    order: Arc<Order>,
    caller: Caller,
    choice: Choice,
    message: String,
    /// When every one of its clusters last refused it.
    refused_by_all: Option<Instant>,
}

#[derive(Default)]
struct Queue {
    waiting: HashMap<Token, Waiting>,
    stamps: HashMap<String, Stamp>,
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
                queue = Queue::default();
            }
            // However long the queue is, it takes at most half of any worker's time.
            tokio::time::sleep(started.elapsed().clamp(POLL, FULL_PASS)).await;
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
        let clusters = app.clusters().await?;
        let is_changed = |row: &&ClusterRow| self.stamps.insert(row.name.clone(), stamp(row)) != Some(stamp(row));
        let changed: HashSet<_> = clusters.iter().filter(is_changed).map(|row| row.name.as_str()).collect();
        for token in tokens {
            let waiting = match self.waiting.entry(token) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => match Waiting::load(app, token).await? {
                    Some(waiting) => new.insert(waiting),
                    None => continue,
                },
            };
            if let Err(error) = waiting.take_turn(app, token, &clusters, &changed).await {
                tracing::debug!(job = %waiting.order.offer.jobs[0], error = error.message(), "a queued job's turn failed");
                waiting.refused_by_all = None;
            }
        }
        Ok(())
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
            rows: request.jobs.into_iter().map(|job| (job, Some(token))).collect(),
            terms,
            since: Some(request.since),
            source: Source::FleetQueue,
            warnings: Vec::new(),
        };
        Ok(Some(Self { order: Arc::new(order), caller, choice, message, refused_by_all: None }))
    }

    async fn take_turn(
        &mut self,
        app: &Arc<App>,
        token: Token,
        clusters: &[ClusterRow],
        changed: &HashSet<&str>,
    ) -> Result<(), Status> {
        let candidates = || self.choice.candidates(clusters, &self.caller);
        let probe = |candidates| probe(app, &self.caller, &self.order.offer, candidates, self.choice.policy);
        if self.refused_by_all.is_some_and(|then| then.elapsed() < FULL_PASS) {
            let mut fresh = candidates();
            fresh.retain(|candidate| changed.contains(candidate.name.as_str()));
            if probe(fresh).await.contenders.iter().all(|it| it.fit.is_ok() && !it.is_viable()) {
                return Ok(());
            }
        }
        // All are asked before one is chosen, so that the decision says why each other lost.
        let ranking = probe(candidates()).await;
        let all_answered = ranking.contenders.iter().all(|it| it.fit.is_ok() || it.closed.is_some());
        if let Dispatched::StillWaiting(terms) = dispatch(app, &self.caller, self.order.clone(), ranking).await? {
            self.refused_by_all = all_answered.then(Instant::now);
            return self.note(app, token, terms).await;
        }
        self.refused_by_all = None;
        Ok(())
    }

    async fn note(&mut self, app: &App, token: Token, terms: Terms) -> Result<(), Status> {
        if terms.message != self.message {
            app.store.update_terms(token, &terms).await.map_err(status::from_store)?;
            self.message = terms.message;
        }
        Ok(())
    }
}
