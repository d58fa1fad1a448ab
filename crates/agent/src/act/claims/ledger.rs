//! Every write to a claim, and what the agent knows from its own writes that the mirror does not show yet.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::Obstacle;
use super::occupancy::{self, Holder};
use crate::Agent;
use crate::kubernetes::Failure;
use crate::mirror::devices::{Allocated, FINALIZER, Pool};
use crate::mirror::sources::RESOURCE_CLAIM;
use crate::mirror::{Key, Mirror, Object, items};

/// Claims take turns by the hash of their key.
const LOCKS: usize = 1024;
/// The API server gives up on a request after a minute, unless it is configured otherwise.
const LONGEST_WRITE: Duration = Duration::from_secs(120);

/// It outlives a session, which may end in the middle of a write.
pub(crate) struct Ledger {
    written: Mutex<HashMap<Key, Written>>,
    locks: Vec<tokio::sync::Mutex<()>>,
    hasher: RandomState,
}

struct Written {
    /// The versions that were written over. Once the mirror has any other, it has each write that will ever land.
    superseded: HashSet<String>,
    latest: Arc<Object>,
    /// For each write over `latest` that has had no clear answer, when it began and what it would allocate.
    unanswered: Vec<(Instant, Vec<Allocated>)>,
}

impl Default for Ledger {
    fn default() -> Self {
        let locks = (0..LOCKS).map(|_| tokio::sync::Mutex::new(())).collect();
        Self { written: Mutex::default(), locks, hasher: RandomState::new() }
    }
}

impl Ledger {
    /// Pods that share a claim write one after another, each over the last one's version.
    pub(super) async fn lock(&self, claim: &Key) -> tokio::sync::MutexGuard<'_, ()> {
        self.locks[self.hasher.hash_one(claim) as usize % LOCKS].lock().await
    }

    /// The latest version that the agent knows of.
    pub(super) fn claim(&self, mirror: &Mirror, key: &Key) -> Option<Arc<Object>> {
        let written = self.written();
        let mirrored = mirror.get(RESOURCE_CLAIM, key)?;
        Some(written.get(key).filter(|it| it.is_ahead_of(&mirrored)).map_or(mirrored, |it| it.latest.clone()))
    }

    /// Whether a write with no clear answer may have changed it since this version.
    pub(super) fn is_in_doubt(&self, claim: &Object) -> bool {
        self.written().get(&claim.key).is_some_and(|it| it.is_ahead_of(claim) && !it.unanswered.is_empty())
    }

    /// Whether the mirror has all the agent's writes to the claim.
    pub(crate) fn is_mirrored(&self, mirror: &Mirror, key: &Key) -> bool {
        self.written().get(key).is_none_or(|written| !written.is_ahead_in(mirror))
    }

    pub(super) fn forget_mirrored(&self, mirror: &Mirror) {
        self.written().retain(|_, written| {
            written.unanswered.retain(|(began, _)| began.elapsed() < LONGEST_WRITE);
            written.is_ahead_in(mirror)
        });
    }

    pub(super) fn check_room(&self, mirror: &Mirror, claim: &Object, results: &[Allocated]) -> Result<(), Obstacle> {
        check_room(&self.written(), mirror, claim, results)
    }

    /// Notes a write before it is sent, unless others hold what it would allocate. The two are one step, so that of two
    /// writes the later sees the earlier.
    pub(super) fn begin(&self, mirror: &Mirror, claim: &Arc<Object>, results: &[Allocated]) -> Result<(), Obstacle> {
        let mut all = self.written();
        check_room(&all, mirror, claim, results)?;
        let new = || Written { superseded: HashSet::new(), latest: claim.clone(), unanswered: Vec::new() };
        let written = all.entry(claim.key.clone()).or_insert_with(new);
        if written.latest.resource_version != claim.resource_version {
            *written = new();
        }
        written.superseded.insert(claim.resource_version.clone());
        written.unanswered.push((Instant::now(), results.to_vec()));
        Ok(())
    }

    pub(super) fn end(&self, key: &Key, answer: &Result<Arc<Object>, Failure>) {
        let mut all = self.written();
        let Some(written) = all.get_mut(key) else { return };
        match answer {
            Ok(latest) => (written.latest, written.unanswered) = (latest.clone(), Vec::new()),
            Err(Failure::Outdated(_) | Failure::Refused(_)) => drop(written.unanswered.pop()),
            Err(Failure::Unknown(_)) => {}
        }
    }

    fn written(&self) -> MutexGuard<'_, HashMap<Key, Written>> {
        self.written.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Written {
    fn is_ahead_of(&self, claim: &Object) -> bool {
        self.superseded.contains(&claim.resource_version)
    }

    fn is_ahead_in(&self, mirror: &Mirror) -> bool {
        mirror.get(RESOURCE_CLAIM, &self.latest.key).is_some_and(|mirrored| self.is_ahead_of(&mirrored))
    }
}

fn check_room(
    written: &HashMap<Key, Written>,
    mirror: &Mirror,
    claim: &Object,
    results: &[Allocated],
) -> Result<(), Obstacle> {
    let pools: BTreeSet<_> = results.iter().map(|result| &result.pool).collect();
    pools.into_iter().try_for_each(|pool| {
        let mut holders = holders(written, mirror, pool);
        holders.retain(|holder| holder.claim.key != claim.key);
        occupancy::check(mirror, pool, results, &holders)
    })
}

/// The claims that have, or may have, devices of the pool.
fn holders(written: &HashMap<Key, Written>, mirror: &Mirror, pool: &Pool) -> Vec<Holder> {
    let holder = |claim: &Arc<Object>, unanswered: &[(Instant, Vec<Allocated>)]| {
        let allocated = claim.claim()?.results.iter().flatten();
        let results = allocated.chain(unanswered.iter().flat_map(|(_, results)| results));
        let results: Vec<_> = results.filter(|result| result.pool == *pool).cloned().collect();
        (!results.is_empty()).then(|| Holder { claim: claim.clone(), results })
    };
    let own = written.values().filter_map(|it| Some((it, holder(&it.latest, &it.unanswered)?)));
    let own = own.filter(|(it, _)| it.is_ahead_in(mirror)).map(|(it, holder)| (it.latest.key.clone(), holder));
    let mut holders: HashMap<_, _> = own.collect();
    // These are read last, so that a write which reaches the mirror meanwhile is not missed.
    for claim in mirror.in_pool(RESOURCE_CLAIM, pool) {
        if written.get(&claim.key).is_none_or(|it| !it.is_ahead_of(&claim)) {
            holders.extend(holder(&claim, &[]).map(|holder| (claim.key.clone(), holder)));
        }
    }
    holders.into_values().collect()
}

/// Merges `status` into the claim's. `results` are what that allocates.
pub(super) async fn write_status(
    agent: &Agent,
    claim: &Arc<Object>,
    status: Value,
    results: &[Allocated],
) -> Result<Arc<Object>, Obstacle> {
    agent.ledger.begin(&agent.mirror, claim, results)?;
    finish(agent, claim, agent.kubernetes.patch_status(claim, status).await)
}

pub(super) async fn set_finalizer(agent: &Agent, claim: &Arc<Object>, is_set: bool) -> Result<Arc<Object>, Obstacle> {
    let tree = claim.tree();
    let others = items(&tree["metadata"]["finalizers"]).filter(|it| *it != FINALIZER).cloned();
    let finalizers: Vec<_> = others.chain(is_set.then(|| FINALIZER.into())).collect();
    agent.ledger.begin(&agent.mirror, claim, &[])?;
    finish(agent, claim, agent.kubernetes.patch(claim, json!({"metadata": {"finalizers": finalizers}})).await)
}

fn finish(
    agent: &Agent,
    claim: &Object,
    answer: Result<kube::api::DynamicObject, Failure>,
) -> Result<Arc<Object>, Obstacle> {
    let answer = answer.and_then(|raw| {
        let latest = Object::read(&claim.resource, raw, &agent.options).map(Arc::new);
        latest.ok_or_else(|| Failure::Unknown("the API server's answer is not a claim".into()))
    });
    agent.ledger.end(&claim.key, &answer);
    Ok(answer?)
}
