//! What the fleet queue remembers of the clusters between its passes.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use berth_engine::Labels;
use berth_store::{ClusterRow, Head, Loss};

use super::request::Request;
use crate::choice::Candidate;
use crate::dispatch::probe;
use crate::fleet::Fleet;
use crate::rank::Ranking;
use crate::set_aside::{SetAside, is_bug, stand_in};

/// How long a cluster that failed to answer is left alone, unless it changes.
const SILENCE: Duration = Duration::from_secs(30);

/// What must change before a cluster can answer differently.
type Stamp = (Head, u64, u64, bool, bool, Labels);

fn stamp(row: &ClusterRow) -> Stamp {
    (row.head, row.epoch, row.profile_version, row.cordoned, row.stale, row.labels.clone())
}

#[derive(Default)]
pub(super) struct Clusters {
    rows: Vec<ClusterRow>,
    stamps: HashMap<String, Stamp>,
    /// Those that failed to answer, and when. They are left alone for a while, so that they do not delay every request.
    silent: HashMap<String, Instant>,
    pub(super) set_aside: SetAside,
}

impl Clusters {
    /// Those that answer.
    pub(super) fn names(&self) -> Vec<String> {
        self.rows.iter().map(|row| row.name.clone()).filter(|name| !self.silent.contains_key(name)).collect()
    }

    /// Gives those that have changed since the last update.
    pub(super) fn update(&mut self, rows: Vec<ClusterRow>) -> HashSet<String> {
        let is_changed = |row: &&ClusterRow| self.stamps.insert(row.name.clone(), stamp(row)) != Some(stamp(row));
        let mut changed: HashSet<_> = rows.iter().filter(is_changed).map(|row| row.name.clone()).collect();
        changed.extend(self.silent.extract_if(|_, since| since.elapsed() > SILENCE).map(|(name, _)| name));
        self.silent.retain(|name, _| !changed.contains(name));
        self.set_aside.expire();
        self.rows = rows;
        changed
    }

    pub(super) async fn probe(&mut self, fleet: &Fleet, request: &Request, only: Option<&HashSet<String>>) -> Ranking {
        let mut candidates = request.choice.candidates(&self.rows, &request.caller);
        candidates.retain(|candidate| only.is_none_or(|only| only.contains(&candidate.name)));
        for candidate in candidates.iter_mut().filter(|candidate| self.silent.contains_key(&candidate.name)) {
            candidate.closed = Some(Loss::Unavailable);
        }
        let is_set_aside = |candidate: &mut Candidate| self.set_aside.contains(request.token, &candidate.name);
        let stand_ins: Vec<_> = candidates.extract_if(.., is_set_aside).map(|it| stand_in(it.name)).collect();
        let mut ranking = probe(fleet, &request.caller, &request.order.offer, candidates, request.choice.policy).await;
        for contender in ranking.contenders.iter_mut().filter(|contender| contender.closed != Some(Loss::Unavailable)) {
            match &contender.fit {
                Err(error) if error.is_unavailable() => {
                    self.silent.insert(contender.cluster.clone(), Instant::now());
                }
                Err(error) if is_bug(error) => {
                    self.set_aside.insert(request.token, &contender.cluster);
                    *contender = stand_in(contender.cluster.clone());
                }
                _ => {}
            }
        }
        ranking.contenders.extend(stand_ins);
        ranking
    }
}
