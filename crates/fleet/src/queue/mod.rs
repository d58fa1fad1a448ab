//! Sends the requests in the fleet queue to whichever cluster first has room.
//!
//! One replica does this, so that requests are tried in order. Nothing depends on its being the only one.
//!
//! When clusters change, a request is tried in them unless one of its shape, and no larger, has just been refused. So a
//! pass costs a few probes for each shape, however many requests wait.

mod clusters;
mod diagnose;
mod request;

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use berth_engine::{RefusedShapes, RequestShape};
use berth_runtime::Replicas;
use berth_store::{Queued, Standing, Token};

use self::clusters::Clusters;
pub use self::diagnose::diagnose_queued;
use self::request::Request;
use crate::dispatch::{Dispatched, dispatch};
use crate::error::{Error, Result};
use crate::fleet::Fleet;
use crate::hold;
use crate::offer::Fit;
use crate::order::Shares;
use crate::rank::{Contender, Ranking};
use crate::recall::recall;
use crate::set_aside::is_bug;
use crate::survey::{Progress, survey};

const POLL: Duration = Duration::from_millis(200);
/// A request is tried in every cluster this often, whatever its shape says. That also brings its reason up to date.
const RECHECK_PERIOD: Duration = Duration::from_secs(30);
/// In a long queue the period stretches, so that rechecks delay no placement.
const RECHECKS_PER_PASS: usize = 20;
/// How soon a request tries again for a hold that its queue's earlier requests kept it from.
const HOLD_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Queue {
    rows: HashMap<Token, Queued>,
    waiting: HashMap<Token, Waiting>,
    /// Held requests whose jobs are suspended in their clusters.
    suspended: HashSet<Token>,
    clusters: Clusters,
}

/// All that is kept of a request between its tries.
struct Waiting {
    shape: RequestShape,
    /// When it was first seen, or last rechecked.
    checked: Instant,
    /// When room is to be held for it, as of its last refusal.
    hold_due: Option<Instant>,
}

/// One walk along the queue.
#[derive(Default)]
struct Walk {
    changed: HashSet<String>,
    rechecks: HashSet<Token>,
    refused_in_changed: RefusedShapes,
    refused_everywhere: RefusedShapes,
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

impl Queue {
    /// Tries each request in the clusters that have changed since the last pass.
    async fn pass(&mut self, fleet: &Fleet) -> Result<()> {
        let tokens = fleet.database.store.queue_tokens().await?;
        let present: HashSet<_> = tokens.iter().collect();
        self.waiting.retain(|token, _| present.contains(token));
        self.rows.retain(|token, _| present.contains(token));
        self.suspended.retain(|token| present.contains(token));
        if tokens.is_empty() {
            return Ok(());
        }
        let new: Vec<_> = tokens.iter().copied().filter(|token| !self.rows.contains_key(token)).collect();
        if !new.is_empty() {
            self.rows.extend(fleet.database.store.queued(&new).await?.into_iter().map(|row| (row.token, row)));
        }
        let changed = self.clusters.update(fleet.database.clusters().await?);
        let mut walk = Walk { changed, rechecks: self.take_rechecks(), ..Walk::default() };
        let is_hold_due = self.waiting.values().any(|it| it.hold_due.is_some_and(|due| due <= Instant::now()));
        if new.is_empty() && walk.changed.is_empty() && walk.rechecks.is_empty() && !is_hold_due && self.is_settled() {
            return Ok(());
        }
        self.follow_held(fleet, &walk.changed, &new).await;
        let tokens = self.in_order(fleet, tokens).await;
        let mut found_with_room = HashSet::new();
        for (index, &token) in tokens.iter().enumerate() {
            let Some((request, ranking)) = self.look(fleet, token, &mut walk).await else { continue };
            // The room may have come after the requests ahead of this one were tried, so they are tried again.
            let viable = ranking.contenders.iter().filter(|it| it.is_viable()).map(|it| it.cluster.clone());
            let changed: HashSet<_> = viable.filter(|cluster| found_with_room.insert(cluster.clone())).collect();
            let ahead = if changed.is_empty() { &[] } else { &tokens[..index] };
            let mut again = Walk { changed, ..Walk::default() };
            for &earlier in ahead {
                if self.waiting.contains_key(&earlier)
                    && let Some((request, ranking)) = self.look(fleet, earlier, &mut again).await
                {
                    self.act(fleet, earlier, request, ranking).await;
                }
            }
            self.act(fleet, token, request, ranking).await;
        }
        self.hold_one(fleet, &tokens).await;
        Ok(())
    }

    /// Whether every request has had its first try.
    fn is_settled(&self) -> bool {
        self.rows.len() == self.waiting.len()
    }

    /// `tokens` are by priority and age.
    async fn in_order(&self, fleet: &Fleet, tokens: Vec<Token>) -> Vec<Token> {
        let rows = tokens.iter().filter_map(|token| self.rows.get(token));
        let entries: Vec<_> = rows.map(|row| (row.token, row.terms.queue.as_str(), &row.terms.demand)).collect();
        let has_rivals = entries.iter().any(|(_, queue, _)| *queue != entries[0].1);
        if !has_rivals {
            return entries.into_iter().map(|(token, ..)| token).collect();
        }
        Shares::read(fleet, self.clusters.names()).await.order(entries)
    }

    /// Lets go of the held requests that no longer wait in their clusters.
    async fn follow_held(&mut self, fleet: &Fleet, changed: &HashSet<String>, new: &[Token]) {
        let is_due =
            |row: &&Queued| row.cluster.as_ref().is_some_and(|it| changed.contains(it) || new.contains(&row.token));
        for row in self.rows.values().filter(is_due).cloned().collect::<Vec<_>>() {
            let progress =
                survey(fleet, &row.cluster.unwrap_or_default(), vec![row.jobs]).await.inspect_err(log_failure);
            match progress.as_deref() {
                Err(_) => {}
                Ok([Progress::Waits]) => drop(self.suspended.remove(&row.token)),
                Ok([Progress::Suspended]) => drop(self.suspended.insert(row.token)),
                Ok(_) if fleet.database.store.mark_sent(row.token).await.is_err() => {}
                Ok(_) => {
                    self.rows.remove(&row.token);
                    self.waiting.remove(&row.token);
                }
            }
        }
    }

    /// Has room held for the first request that is due. A forecast of each cluster is dear, so a pass makes one attempt.
    async fn hold_one(&mut self, fleet: &Fleet, tokens: &[Token]) {
        let now = Instant::now();
        let is_held = |row: &&Queued| row.standing == Standing::Held && !self.suspended.contains(&row.token);
        let held: Vec<_> = self.rows.values().filter(is_held).cloned().collect();
        let clusters = self.clusters.names();
        for token in tokens {
            let Some((row, waiting)) = self.rows.get(token).zip(self.waiting.get_mut(token)) else { continue };
            if waiting.hold_due.is_none_or(|due| due > now) {
                continue;
            }
            // A queue has one request at a time in each cluster, so that its others stay free to go anywhere.
            let is_open = |cluster: &str| {
                let is_ahead = |other: &&Queued| other.terms.queue == row.terms.queue && other.priority >= row.priority;
                !held.iter().filter(is_ahead).any(|other| other.cluster.as_deref() == Some(cluster))
            };
            let may_go_to = |cluster: &&String| row.terms.names.is_empty() || row.terms.names.contains(cluster);
            waiting.hold_due = Some(now + HOLD_PAUSE);
            if !clusters.iter().filter(may_go_to).any(|cluster| is_open(cluster)) {
                continue;
            }
            waiting.hold_due = Some(now + RECHECK_PERIOD);
            if let Ok(Some((request, _))) = Request::load(fleet, *token).await.inspect_err(log_failure) {
                let ranking = self.clusters.probe(fleet, &request, None).await;
                let _ = hold::hold(fleet, &request.caller, &request.order, &ranking, is_open)
                    .await
                    .inspect_err(log_failure);
            }
            return;
        }
    }

    /// Those that are most overdue.
    fn take_rechecks(&mut self) -> HashSet<Token> {
        let now = Instant::now();
        let mut due: Vec<_> = self.waiting.iter_mut().filter(|(_, it)| now - it.checked >= RECHECK_PERIOD).collect();
        due.sort_unstable_by_key(|(_, waiting)| waiting.checked);
        due.truncate(RECHECKS_PER_PASS);
        due.iter_mut().for_each(|(_, waiting)| waiting.checked = now);
        due.into_iter().map(|(token, _)| *token).collect()
    }

    /// Ranks all of a request's clusters, if it is new, is due for a recheck, or has room in one that has changed.
    async fn look(&mut self, fleet: &Fleet, token: Token, walk: &mut Walk) -> Option<(Request, Ranking)> {
        let is_recheck = walk.rechecks.contains(&token);
        let known = self.waiting.get(&token);
        if !is_recheck && known.is_some_and(|known| walk.changed.is_empty() || walk.has_refused(&known.shape)) {
            return None;
        }
        let is_new = known.is_none();
        let Ok(Some((request, shape))) = Request::load(fleet, token).await.inspect_err(log_failure) else {
            // Its next try then starts afresh, since this change will have been forgotten.
            self.waiting.remove(&token);
            return None;
        };
        let Waiting { shape, hold_due, .. } =
            self.waiting.entry(token).or_insert(Waiting { shape, checked: Instant::now(), hold_due: None });
        if let Some(holder) = self.rows.get(&token)?.cluster.clone() {
            let ranking = self.clusters.probe(fleet, &request, None).await;
            let has_room = |other: &Contender| other.cluster != holder && other.has_free_room();
            // It comes back under a new token, and the next pass takes it to that room.
            if ranking.contenders.iter().any(has_room) {
                let _ = recall(fleet, &holder, token).await.inspect_err(log_failure);
            }
            return None;
        }
        if is_new && walk.refused_everywhere.covers(shape) {
            return None;
        }
        if !is_new && !is_recheck {
            let ranking = self.clusters.probe(fleet, &request, Some(&walk.changed)).await;
            if note_refusal(&mut walk.refused_in_changed, shape, &ranking) {
                return None;
            }
        }
        // All are asked before one is chosen, so that the decision says why each other lost.
        let ranking = self.clusters.probe(fleet, &request, None).await;
        let is_refusal = note_refusal(&mut walk.refused_everywhere, shape, &ranking);
        let due_in = hold::due_in(&request.order, &ranking).filter(|_| is_refusal);
        *hold_due = due_in.and_then(|due_in| Instant::now().checked_add(due_in));
        ranking.contenders.iter().any(|contender| contender.fit.is_ok()).then_some((request, ranking))
    }

    /// Forgets the request unless it was refused. If it is still in the queue, its next try then starts afresh.
    async fn act(&mut self, fleet: &Fleet, token: Token, Request { order, caller, .. }: Request, ranking: Ranking) {
        let best = ranking.best().map(|best| ranking.contenders[best].cluster.clone()).unwrap_or_default();
        let dispatched = dispatch(fleet, &caller, order.clone(), ranking).await.inspect_err(log_failure);
        if dispatched.as_ref().is_err_and(is_bug) {
            self.clusters.set_aside.insert(token, &best);
        }
        match dispatched {
            Ok(Dispatched::StillWaiting(terms)) if terms.message == order.terms.message => {}
            // The next recheck makes up for a failure.
            Ok(Dispatched::StillWaiting(terms)) => drop(fleet.database.store.update_terms(token, &terms).await),
            _ => drop(self.waiting.remove(&token)),
        }
    }
}

impl Walk {
    fn has_refused(&self, shape: &RequestShape) -> bool {
        self.refused_in_changed.covers(shape) || self.refused_everywhere.covers(shape)
    }
}

/// Returns whether the ranking is a refusal.
fn note_refusal(refused: &mut RefusedShapes, shape: &RequestShape, ranking: &Ranking) -> bool {
    let is_refusal = !ranking.contenders.iter().any(Contender::is_viable);
    if is_refusal {
        let is_particular = |it: &Contender| matches!(it.fit, Ok(Fit::NoRoom { is_particular: true, .. }));
        refused.insert(shape, ranking.contenders.iter().any(is_particular));
    }
    is_refusal
}

fn log_failure(error: &Error) {
    tracing::debug!(%error, "could not try a request of the fleet queue");
}
