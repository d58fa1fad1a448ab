//! Explain: finds the decision that a request asks about.

use berth_audit::Audit;
use berth_engine::{Key, Outcome};
use berth_proto::v1::{ExplainRequest, ExplainResponse};
use berth_runtime::{Caller, Database};
use berth_store::{Filter, Record};
use berth_wire as wire;

use crate::error::{Error, Result};
use crate::history::{ATTEMPTS, message, parse_text, record_by_id};
use crate::limits::counted;

pub(crate) async fn explain(
    database: &Database,
    audit: &Audit,
    caller: &Caller,
    request: ExplainRequest,
) -> Result<ExplainResponse> {
    let node = parse_text("node", &request.node)?;
    let (record, eviction) = find_records(database, caller, &request).await?;
    let explanation = berth_audit::explain(audit, &record, node, request.max_nodes).await?;
    let eviction = eviction.map(|eviction| message(&eviction, caller));
    counted(ExplainResponse { decision: Some(message(&record, caller)), eviction, ..explanation }, caller.footprint())
}

/// The decision to explain, and the eviction that goes with it.
async fn find_records(
    database: &Database,
    caller: &Caller,
    request: &ExplainRequest,
) -> Result<(Record, Option<Record>)> {
    let pod = (!request.pod.is_empty()).then(|| wire::parse_key("pod", &request.pod)).transpose()?;
    if request.decision_id.is_empty() {
        let pod = pod.ok_or_else(|| Error::invalid("pod", "give a pod or a decision_id"))?;
        let cluster = wire::cluster_name(&request.cluster)?;
        caller.check(cluster)?;
        let (attempt, placed_or_evicted) = tokio::try_join!(
            latest(database, cluster, &pod, &ATTEMPTS),
            latest(database, cluster, &pod, &[Outcome::Placed, Outcome::Evicted]),
        )?;
        let eviction = placed_or_evicted.filter(|record| record.decision.outcome == Outcome::Evicted);
        return match attempt.or_else(|| eviction.clone()) {
            Some(record) => Ok((record, eviction)),
            None => Err(nothing_about(pod, database.cluster(cluster).await?.pruned_through)),
        };
    }
    let record = record_by_id(database, caller, "decision_id", &request.decision_id).await?;
    match pod {
        Some(pod) if record.decision.pod.as_ref() != Some(&pod) => {
            Err(Error::invalid("decision_id", format_args!("{} is not about pod {pod}", request.decision_id)))
        }
        _ => Ok((record, None)),
    }
}

async fn latest(database: &Database, cluster: &str, pod: &Key, outcomes: &[Outcome]) -> Result<Option<Record>> {
    let (clusters, outcomes) = (vec![cluster.into()], outcomes.into());
    let filter = Filter { clusters, outcomes, pod: Some(pod.clone()), ..Filter::default() };
    Ok(database.query(database.store.history(&filter, None, 1)).await?.records.pop())
}

fn nothing_about(pod: Key, pruned_through: u64) -> Error {
    match pruned_through {
        0 => Error::not_found("a decision about pod", pod),
        through => {
            let pruned = berth_store::Error::Pruned { through };
            Error::history_pruned(format!("no retained decision is about pod {pod}; {pruned}"))
        }
    }
}
