//! Verify: the hash chain, the engine's invariants, and three views of the state that must agree.

use std::sync::Arc;

use berth_engine::{Changes, Cluster};
use berth_proto::v1::ClusterVerification;
use berth_runtime::{Caller, Calls, ClusterCall, OwnedCluster, Result, blocking};
use berth_store::{AsOf, Error, Loaded};

use crate::audit::{Audit, Slots};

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
        let slot = self.0.take().await?;
        // Only the worker can see its own counters. Everything else is done beside it.
        let (revision, memory, faults) =
            owned.run(|cx| Result::<_>::Ok((cx.revision(), cx.cluster().snapshot(), cx.cluster().check()))).await?;
        let mut problems: Vec<_> = faults.into_iter().map(|fault| format!("in memory: {fault}")).collect();

        let (store, as_of, memory) = (&owned.database.store, AsOf::Before(revision + 1), Arc::new((memory, slot)));
        let compare = async |source: &'static str, loaded: berth_store::Result<Loaded>| match loaded {
            Ok(Loaded { cluster, .. }) => {
                let memory = memory.clone();
                blocking(move || findings(source, &cluster, &memory.0)).await
            }
            Err(damage @ Error::Corrupt(_)) => Ok(vec![format!("{source}: {damage}")]),
            Err(error) => Err(error.into()),
        };
        problems.extend(compare("a fresh load", store.load(&owned.name, as_of).await).await?);
        problems.extend(compare("the whole log", store.load_without_checkpoints(&owned.name, as_of).await).await?);
        Ok(Findings { problems })
    }

    fn is_repeatable(&self) -> bool {
        true
    }
}

fn findings(source: &str, loaded: &Cluster, memory: &Changes) -> Vec<String> {
    let stored = loaded.snapshot();
    let differences = [
        first_difference(&memory.objects, &stored.objects, |object| object.reference().to_string()),
        first_difference(&memory.pods, &stored.pods, |record| format!("Pod {}", record.pod.key)),
        first_difference(&memory.statuses, &stored.statuses, |(group, _)| format!("the status of PodGroup {group}")),
        (memory.holds != stored.holds).then(|| "the room that is held".into()),
        (memory.evictions != stored.evictions).then(|| "the jobs' recent evictions".into()),
        (memory.past_use != stored.past_use).then(|| "the queues' past use".into()),
    ];
    let differences =
        differences.into_iter().flatten().map(|at| format!("memory differs from {source}, first at {at}"));
    differences.chain(loaded.check().into_iter().map(|fault| format!("in {source}: {fault}"))).collect()
}

/// Both lists are sorted, so the first difference is a record that changed, or that one of them lacks.
fn first_difference<T: PartialEq>(ours: &[T], theirs: &[T], name: impl Fn(&T) -> String) -> Option<String> {
    let index = (0..ours.len().max(theirs.len())).find(|index| ours.get(*index) != theirs.get(*index))?;
    let mut names: Vec<_> = ours.get(index).into_iter().chain(theirs.get(index)).map(name).collect();
    names.dedup();
    Some(names.join(" or "))
}
