//! Verify: the hash chain, the engine's invariants, and three views of the state that must agree.

use std::sync::Arc;

use berth_engine::{Changes, Cluster};
use berth_proto::v1::{ClusterVerification, VerifyRequest, VerifyResponse};
use berth_store::{AsOf, Error, Loaded};
use tonic::{Code, Status};

use super::{clusters_in_scope, stored};
use crate::access::Caller;
use crate::app::{App, blocking};
use crate::routing::{ClusterCall, Held};
use crate::status;

pub(super) async fn verify(app: &Arc<App>, caller: &Caller, request: VerifyRequest) -> Result<VerifyResponse, Status> {
    let mut clusters = Vec::new();
    for cluster in clusters_in_scope(app, caller, &request.cluster).await? {
        let slot = app.audit.verifications.take().await?;
        let chain = stored(app, app.store.verify_chain(&cluster)).await?;
        drop(slot);
        let mut problems = chain.problems;
        match app.call(&cluster, caller, CompareMemory {}).await {
            Ok(findings) => problems.extend(findings.problems),
            // No worker can load a damaged cluster, and that is a finding, not a failure to look.
            Err(error) if error.code() == Code::Internal || !problems.is_empty() => {
                problems.push(format!("memory could not be checked: {}", error.message()));
            }
            Err(error) => match app.store.load(&cluster, AsOf::Before(chain.head.revision + 1)).await {
                Err(damage @ Error::Corrupt(_)) => problems.push(damage.to_string()),
                _ => return Err(error),
            },
        }
        let (revision, head_hash) = (chain.head.revision, chain.head.hash_text());
        clusters.push(ClusterVerification { cluster, problems, revision, decisions: chain.decisions, head_hash });
    }
    Ok(VerifyResponse { ok: clusters.iter().all(|cluster| cluster.problems.is_empty()), clusters })
}

/// Holds the worker's memory against a fresh load, and against the log without its checkpoints.
#[derive(prost::Message)]
pub(crate) struct CompareMemory {}

#[derive(prost::Message)]
pub(crate) struct Findings {
    #[prost(string, repeated, tag = "1")]
    problems: Vec<String>,
}

impl ClusterCall for CompareMemory {
    type Reply = Findings;
    const NAME: &str = "CompareMemory";

    async fn run(self: Arc<Self>, held: Held) -> Result<Findings, Status> {
        let slot = held.app.audit.verifications.take().await?;
        // Only the worker can see its own counters. Everything else is done beside it.
        let (revision, memory, faults) =
            held.run(|turn| Ok((turn.revision(), turn.cluster().snapshot(), turn.cluster().check()))).await?;
        let mut problems: Vec<_> = faults.into_iter().map(|fault| format!("in memory: {fault}")).collect();

        let (store, as_of, memory) = (&held.app.store, AsOf::Before(revision + 1), Arc::new((memory, slot)));
        let compare = async |source: &'static str, loaded: berth_store::Result<Loaded>| match loaded {
            Ok(Loaded { cluster, .. }) => {
                let memory = memory.clone();
                blocking(move || findings(source, &cluster, &memory.0)).await
            }
            Err(damage @ Error::Corrupt(_)) => Ok(vec![format!("{source}: {damage}")]),
            Err(error) => Err(status::from_store(error)),
        };
        problems.extend(compare("a fresh load", store.load(&held.cluster, as_of).await).await?);
        problems.extend(compare("the whole log", store.load_without_checkpoints(&held.cluster, as_of).await).await?);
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
        (memory.hold != stored.hold).then(|| "the room that is held".into()),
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
