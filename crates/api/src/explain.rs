//! Explain: finds the decision that a request asks about.

use berth_audit::Audit;
use berth_engine::Key;
use berth_proto::v1::{ExplainRequest, ExplainResponse};
use berth_runtime::{Caller, Database};
use berth_store::{Filter, Record};
use berth_wire as wire;

use crate::error::{Error, Result};
use crate::history::{ATTEMPTS, message, parse_text, record_by_id};

pub(crate) async fn explain(
    database: &Database,
    audit: &Audit,
    caller: &Caller,
    request: ExplainRequest,
) -> Result<ExplainResponse> {
    let node = parse_text("node", &request.node)?;
    let record = find_record(database, caller, &request).await?;
    let explanation = berth_audit::explain(audit, &record, node, request.max_nodes).await?;
    Ok(ExplainResponse { decision: Some(message(&record, caller)), ..explanation })
}

async fn find_record(database: &Database, caller: &Caller, request: &ExplainRequest) -> Result<Record> {
    let pod = (!request.pod.is_empty()).then(|| wire::parse_key("pod", &request.pod)).transpose()?;
    if request.decision_id.is_empty() {
        let pod = pod.ok_or_else(|| Error::invalid("pod", "give a pod or a decision_id"))?;
        let cluster = wire::cluster_name(&request.cluster)?;
        caller.check(cluster)?;
        return latest_attempt(database, cluster, pod).await;
    }
    let record = record_by_id(database, caller, "decision_id", &request.decision_id).await?;
    match pod {
        Some(pod) if record.decision.pod.as_ref() != Some(&pod) => {
            Err(Error::invalid("decision_id", format_args!("{} is not about pod {pod}", request.decision_id)))
        }
        _ => Ok(record),
    }
}

async fn latest_attempt(database: &Database, cluster: &str, pod: Key) -> Result<Record> {
    let (clusters, outcomes) = (vec![cluster.into()], ATTEMPTS.into());
    let filter = Filter { clusters, outcomes, pod: Some(pod.clone()), ..Filter::default() };
    if let Some(record) = database.query(database.store.history(&filter, None, 1)).await?.records.pop() {
        return Ok(record);
    }
    match database.cluster(cluster).await?.pruned_through {
        0 => Err(Error::not_found("a decision about pod", pod)),
        through => {
            let pruned = berth_store::Error::Pruned { through };
            Err(Error::history_pruned(format!("no retained decision is about pod {pod}; {pruned}")))
        }
    }
}
