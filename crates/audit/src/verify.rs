//! Verify: the hash chain, the engine's invariants, and three views of the state that must agree.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_engine::{Cluster, Facts, Subject};
use berth_proto::v1::ClusterVerification;
use berth_runtime::{CallContext, Caller, Calls, ClusterCall, OwnedCluster, Result, blocking};
use berth_store::{AsOf, Error};
use tokio::sync::OwnedSemaphorePermit;

use crate::audit::{Audit, Slots};
use crate::counting::CountUsage;

/// What the worker copies at a time, in about a millisecond.
const SUBJECTS_PER_STEP: usize = 2_000;

pub async fn verify(audit: &Audit, caller: &Caller, cluster: String) -> Result<ClusterVerification> {
    let store = &audit.database.store;
    let slot = audit.verifications.take().await?;
    let chain = audit.database.query(store.verify_chain(&cluster)).await?;
    drop(slot);
    let mut problems = chain.problems;
    match audit.router.call(&cluster, caller, CompareMemory(audit.verifications.clone())).await {
        Ok(findings) => problems.extend(findings.problems),
        // No worker can load a damaged cluster, and that is a finding, not a failure to look.
        Err(error) if error.is_internal() || !problems.is_empty() => {
            problems.push(format!("memory could not be checked: {error}"));
        }
        Err(error) => match store.load(&cluster, AsOf::Before(chain.head.revision + 1)).await {
            Err(damage @ Error::Corrupt(_)) => problems.push(damage.to_string()),
            _ => return Err(error),
        },
    }
    let (revision, head_hash) = (chain.head.revision, chain.head.hash_text());
    Ok(ClusterVerification { cluster, problems, revision, decisions: chain.decisions, head_hash })
}

/// Lets other replicas forward Verify's call to this one.
pub fn register<E: From<berth_runtime::Error> + Send + 'static>(audit: &Audit, calls: &mut Calls<E>) {
    let slots = audit.verifications.clone();
    calls.register(move |()| CompareMemory(slots.clone()));
    calls.register::<CountUsage>(std::convert::identity);
}

/// Compares the worker's memory with a fresh load, and with the log without its checkpoints.
struct CompareMemory(Slots);

#[derive(prost::Message)]
struct Findings {
    #[prost(string, repeated, tag = "1")]
    problems: Vec<String>,
}

impl ClusterCall for CompareMemory {
    type Request = ();
    type Reply = Findings;
    type Error = berth_runtime::Error;
    const NAME: &str = "CompareMemory";

    fn request(&self) -> &() {
        &()
    }

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Findings> {
        let slot = Arc::new(self.0.take().await?);
        let (mut subjects, mut problems) = (Vec::new(), Vec::new());
        // The log goes first, so that a record which a checkpoint has lost is among the subjects, and is named.
        for (source, has_checkpoints) in [("the whole log", false), ("a fresh load", true)] {
            let revision = owned.run(|cx| Result::<_>::Ok(cx.revision())).await?;
            let (store, as_of) = (&owned.database.store, AsOf::Before(revision + 1));
            let loaded = match has_checkpoints {
                true => store.load(&owned.name, as_of).await,
                false => store.load_without_checkpoints(&owned.name, as_of).await,
            };
            match loaded {
                Ok(loaded) => {
                    let stored = Stored { cluster: loaded.cluster, revision, _slot: slot.clone() };
                    problems.extend(stored.compare(source, &owned, &mut subjects).await?);
                }
                Err(damage @ Error::Corrupt(_)) => problems.push(format!("{source}: {damage}")),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Findings { problems })
    }

    fn is_repeatable(&self) -> bool {
        true
    }
}

/// The cluster as Postgres has it. It follows the log, so that the worker can go on between the steps of a comparison.
struct Stored {
    cluster: Cluster,
    revision: u64,
    _slot: Arc<OwnedSemaphorePermit>,
}

impl Stored {
    /// Adds its own subjects to those given, and compares them all.
    async fn compare(self, source: &str, owned: &OwnedCluster, subjects: &mut Vec<Subject>) -> Result<Vec<String>> {
        let (earlier, mut problems) = (std::mem::take(subjects), Vec::new());
        let mut stored;
        (*subjects, stored) =
            blocking(move || (BTreeSet::from_iter(self.cluster.subjects().chain(earlier)).into_iter().collect(), self))
                .await?;
        for step in subjects.chunks(SUBJECTS_PER_STEP).map(<[_]>::to_vec) {
            let read = |cx: &mut CallContext| {
                let memory: Vec<(Facts, _)> = step.into_iter().map(|it| (cx.cluster().facts(&it), it)).collect();
                Result::<_>::Ok((cx.revision(), memory))
            };
            let (revision, memory) = owned.run(read).await?;
            stored = stored.follow_log(owned, revision).await?;
            let differing;
            (differing, stored) =
                blocking(move || (memory.into_iter().find(|(facts, it)| stored.cluster.facts(it) != *facts), stored))
                    .await?;
            if let Some((_, subject)) = differing {
                problems.push(format!("memory differs from {source}, first at {subject}"));
                break;
            }
        }
        let faults = blocking(move || stored.faults()).await?;
        problems.extend(faults.into_iter().map(|fault| format!("in {source}: {fault}")));
        Ok(problems)
    }

    /// Takes all of `self`, so that the slot is kept for as long as the cluster is.
    fn faults(self) -> Vec<String> {
        self.cluster.check()
    }

    async fn follow_log(mut self, owned: &OwnedCluster, through: u64) -> Result<Self> {
        while self.revision < through {
            let changes;
            (changes, self.revision) = owned.logged_changes(self.revision + 1..=through).await?;
            self = blocking(move || {
                changes.into_iter().for_each(|changes| self.cluster.restore(changes));
                self
            })
            .await?;
        }
        Ok(self)
    }
}
