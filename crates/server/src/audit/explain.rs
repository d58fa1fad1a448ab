//! Explain: runs a stored command again on the state that it met, this time keeping every node's verdict.

use berth_engine::{Context, Decision, ENGINE_VERSION, Key, Verdicts};
use berth_proto::v1::{ExplainRequest, ExplainResponse};
use berth_store::{AsOf, Filter, Record};
use tonic::Status;

use super::history::{ATTEMPTS, message, parse_text, record_by_id};
use super::{comparison, stored};
use crate::access::Caller;
use crate::app::{App, blocking};
use crate::{convert, profiles, status};

pub(crate) async fn explain(app: &App, caller: &Caller, request: ExplainRequest) -> Result<ExplainResponse, Status> {
    let node = parse_text("node", &request.node)?;
    let record = find_record(app, caller, &request).await?;
    let response = ExplainResponse { decision: Some(message(&record, caller)), ..Default::default() };

    let recomputed = recompute(app, &record).await?;
    let verdicts = match recomputed.and_then(|decision| agree(&record, decision)) {
        Ok(verdicts) => verdicts,
        Err(difference) => return Ok(ExplainResponse { discrepancy: discrepancy(&record, &difference), ..response }),
    };
    let Some(Verdicts { pod, nodes }) = verdicts.as_deref() else {
        let comparison = node.map(|_| "No node was judged in this decision.".into()).unwrap_or_default();
        return Ok(ExplainResponse { comparison, ..response });
    };

    let (shown, comparison) = match &node {
        Some(node) => comparison::with_winner(&record.decision, nodes, node),
        None => (nodes.iter().collect(), String::new()),
    };
    let limit = if request.max_nodes == 0 || node.is_some() { usize::MAX } else { request.max_nodes as usize };
    Ok(ExplainResponse {
        nodes: shown.into_iter().take(limit).map(convert::node_verdict).collect(),
        total_nodes: nodes.len() as u32,
        judged_pod: pod.to_string(),
        comparison,
        ..response
    })
}

async fn find_record(app: &App, caller: &Caller, request: &ExplainRequest) -> Result<Record, Status> {
    let pod = (!request.pod.is_empty()).then(|| convert::parse_key("pod", &request.pod)).transpose()?;
    if request.decision_id.is_empty() {
        let pod = pod.ok_or_else(|| status::invalid("pod", "give a pod or a decision_id"))?;
        let cluster = convert::cluster_name(&request.cluster)?;
        caller.check(cluster)?;
        return latest_attempt(app, cluster, pod).await;
    }
    let record = record_by_id(app, caller, "decision_id", &request.decision_id).await?;
    match pod {
        Some(pod) if record.decision.pod.as_ref() != Some(&pod) => {
            Err(status::invalid("decision_id", format_args!("{} is not about pod {pod}", request.decision_id)))
        }
        _ => Ok(record),
    }
}

async fn latest_attempt(app: &App, cluster: &str, pod: Key) -> Result<Record, Status> {
    let (clusters, outcomes) = (vec![cluster.into()], ATTEMPTS.into());
    let filter = Filter { clusters, outcomes, pod: Some(pod.clone()), ..Filter::default() };
    if let Some(record) = stored(app, app.store.history(&filter, None, 1)).await?.records.pop() {
        return Ok(record);
    }
    match app.cluster(cluster).await?.pruned_through {
        0 => Err(status::not_found("a decision about pod", pod)),
        through => {
            let pruned = status::from_store(berth_store::Error::Pruned { through });
            let message = format!("no retained decision is about pod {pod}; {}", pruned.message());
            Err(Status::with_details(pruned.code(), message, pruned.details().to_vec().into()))
        }
    }
}

/// The decision that the same command gives today, or what it gives in its place.
async fn recompute(app: &App, record: &Record) -> Result<Result<Decision, String>, Status> {
    let slot = app.audit.explanations.take().await?;
    let (cluster, id, pod) = (&record.cluster, record.id, record.decision.pod.clone());
    let (mut loaded, mut commands) = tokio::try_join!(
        stored(app, app.store.load(cluster, AsOf::Before(id.revision))),
        stored(app, app.store.commands(cluster, id.revision..=id.revision)),
    )?;
    let Some(logged) = commands.pop() else { return Ok(Err("the log does not hold its command".into())) };
    let config = profiles::config(&app.store, logged.origin.profile_version).await?;

    // The answer need not wait while a large state is freed.
    let (answer, answered) = tokio::sync::oneshot::channel();
    tokio::spawn(blocking(move || {
        let context = Context { explain: pod.as_ref(), ..Context::new(&config, logged.origin.time, id.revision) };
        let _ = answer.send(match loaded.cluster.execute(&logged.command, &context) {
            Ok(effects) => effects.decisions.into_iter().nth(id.position as usize).ok_or("no such decision".into()),
            Err(error) => Err(format!("a refusal of the command: {error}")),
        });
        drop((loaded, slot));
    }));
    answered.await.map_err(|_| status::bug())
}

/// The verdicts, if the recomputed decision is the recorded one. Otherwise, what it is.
fn agree(record: &Record, mut recomputed: Decision) -> Result<Option<std::sync::Arc<Verdicts>>, String> {
    let verdicts = recomputed.verdicts.take();
    if recomputed == record.decision {
        return Ok(verdicts);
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
    format!("{subject} {:?}{place}", decision.outcome)
}

fn discrepancy(record: &Record, recomputed: &str) -> String {
    let cause = match record.engine_version {
        ENGINE_VERSION => {
            "The engine's version is the same, so run `berth verify`: the record may have been altered.".into()
        }
        other => format!("It was decided by engine version {other}, and this is version {ENGINE_VERSION}."),
    };
    format!("The record says {}, but recomputing gives {recomputed}. {cause}", gist(&record.decision))
}
