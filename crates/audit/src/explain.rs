//! Explain: runs a stored command again on the state that it met, this time keeping every node's verdict.

use berth_engine::{Context, Decision, ENGINE_VERSION, Key, Reason, Verdicts};
use berth_proto::v1::ExplainResponse;
use berth_runtime::{Error, Result, blocking, profiles};
use berth_store::{AsOf, Record};
use berth_wire as wire;

use crate::agreement::agree;
use crate::audit::Audit;
use crate::comparison;

/// Every field of the response but `decision`. With `node`, it compares that node with the winner. A `max_nodes` of 0
/// shows every node.
pub async fn explain(audit: &Audit, record: &Record, node: Option<String>, max_nodes: u32) -> Result<ExplainResponse> {
    let response = ExplainResponse::default();
    let recomputed = recompute(audit, record).await?;
    let verdicts = match recomputed.and_then(|decision| verdicts_if_same(record, decision)) {
        Ok(verdicts) => verdicts,
        Err(difference) => return Ok(ExplainResponse { discrepancy: discrepancy(record, &difference), ..response }),
    };
    let Some(Verdicts { pod, nodes }) = verdicts.as_deref() else {
        let comparison = node.map(|_| "No node was judged in this decision.".into()).unwrap_or_default();
        return Ok(ExplainResponse { comparison, ..response });
    };

    let (shown, comparison) = match &node {
        Some(node) => comparison::with_winner(&record.decision, nodes, node),
        None => (nodes.iter().collect(), String::new()),
    };
    let limit = if max_nodes == 0 || node.is_some() { usize::MAX } else { max_nodes as usize };
    Ok(ExplainResponse {
        nodes: shown.into_iter().take(limit).map(wire::node_verdict).collect(),
        total_nodes: nodes.len() as u32,
        judged_pod: pod.to_string(),
        comparison,
        ..response
    })
}

/// The decision that the same command gives today, or what it gives in its place.
async fn recompute(audit: &Audit, record: &Record) -> Result<Result<Decision, String>> {
    let slot = audit.explanations.take().await?;
    let (cluster, id, pod) = (&record.cluster, record.id, record.decision.pod.clone());
    let (mut loaded, mut commands) = tokio::try_join!(
        audit.database.query(audit.database.store.load(cluster, AsOf::Before(id.revision))),
        audit.database.query(audit.database.store.commands(cluster, id.revision..=id.revision)),
    )?;
    let Some(logged) = commands.pop() else { return Ok(Err("the log does not hold its command".into())) };
    let config = match profiles::config(&audit.database.store, logged.origin.profile_version).await {
        Err(Error::ProfileUnreadable(problem)) if record.engine_version != ENGINE_VERSION => {
            return Ok(Err(format!("a refusal of its configuration: {problem}")));
        }
        config => config?,
    };

    // The answer need not wait while a large state is freed.
    let (answer, answered) = tokio::sync::oneshot::channel();
    tokio::spawn(blocking(move || {
        let context = Context { explain: pod.as_ref(), ..logged.origin.context(&config, id.revision) };
        let _ = answer.send(match loaded.cluster.execute(&logged.command, &context) {
            Ok(effects) => effects.decisions.into_iter().nth(id.position as usize).ok_or("no such decision".into()),
            Err(error) => Err(format!("a refusal of the command: {error}")),
        });
        drop((loaded, slot));
    }));
    answered.await.map_err(|_| Error::Panicked)
}

/// The verdicts, if the recomputed decision is the recorded one. Otherwise, what it is.
fn verdicts_if_same(record: &Record, recomputed: Decision) -> Result<Option<std::sync::Arc<Verdicts>>, String> {
    if agree(&record.decision, &recomputed) {
        return Ok(recomputed.verdicts);
    }
    let gist = gist(&recomputed);
    if gist != self::gist(&record.decision) {
        Err(gist)
    } else if recomputed.candidates != record.decision.candidates {
        Err("the same outcome with other scores".into())
    } else {
        Err("the same outcome with other details".into())
    }
}

fn gist(decision: &Decision) -> String {
    let subject = decision.pod.as_ref().or(decision.group.as_ref()).map(Key::to_string).unwrap_or_default();
    let place = decision.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    let reason = if decision.reason == Reason::None { String::new() } else { format!(" ({:?})", decision.reason) };
    format!("{subject} {:?}{place}{reason}", decision.outcome)
}

fn discrepancy(record: &Record, recomputed: &str) -> String {
    let recorded = gist(&record.decision);
    match record.engine_version {
        ENGINE_VERSION => format!(
            "The record says {recorded}, but recomputing gives {recomputed}. The engine's version is the same, so run \
             `berth verify`: the record may have been altered."
        ),
        other => format!(
            "Engine version {other} decided {recorded}. Today's engine, version {ENGINE_VERSION}, gives {recomputed}. \
             The record stands."
        ),
    }
}
