//! `explain`: a past decision node by node, and for a job that still waits, what would help.

use std::io;

use anyhow::{Result, bail};
use berth_client::v1::Outcome::{Cancelled, Evicted, Nominated, Placed, RoomHeld, Unschedulable};
use berth_client::{Client, v1};
use berth_engine::Job;
use clap::Args;
use serde::Serialize;
use tonic::Code;

use super::tables;
use crate::connection::Session;
use crate::output::{self, Format, Out, Output, Progress, Table, line, text};
use crate::{Exit, values};

const NODES_IN_A_TABLE: usize = 20;

#[derive(Args)]
pub(crate) struct Explain {
    /// pod/NS/NAME or podgroup/NS/NAME; its latest attempt is explained
    #[arg(value_parser = values::job, required_unless_present = "decision")]
    job: Option<Job>,
    /// Say what this node lost by
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Explain this decision, by its id in `berth history`
    #[arg(long, value_name = "ID")]
    decision: Option<String>,
    /// How many nodes to show [default: 20 in a table, else all]
    #[arg(long, value_name = "N|all", value_parser = values::count)]
    limit: Option<usize>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Explanation {
    #[serde(flatten)]
    past: v1::ExplainResponse,
    #[serde(skip_serializing_if = "Option::is_none")]
    diagnosis: Option<v1::Diagnosis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fleet: Option<v1::GetFleetJobResponse>,
}

pub(crate) async fn explain(options: Explain, Session { client, cluster, named_cluster, .. }: Session) -> Result<Exit> {
    let progress = Progress::start("explaining");
    let limit = options.limit.or((options.output.format == Format::Table).then_some(NODES_IN_A_TABLE));
    let mut request = v1::ExplainRequest {
        cluster: cluster.clone(),
        decision_id: options.decision.clone().unwrap_or_default(),
        node: options.node.unwrap_or_default(),
        max_nodes: limit.and_then(|limit| limit.max(1).try_into().ok()).unwrap_or(0),
        ..Default::default()
    };
    let (diagnosis, fleet) = match (&options.job, &options.decision) {
        (Some(job), None) => present_state(&client, &cluster, job).await?,
        _ => (None, None),
    };
    let waits = diagnosis.is_some() || fleet.is_some();
    // A job can wait before its first attempt, or for longer than history is kept. And its owner may not read that.
    let is_excused = |error: &berth_client::Error| {
        waits && matches!(error.code(), Code::NotFound | Code::OutOfRange | Code::PermissionDenied)
    };
    let mut gangs_eviction = None;
    match &options.job {
        Some(Job::Pod(pod)) => request.pod = pod.to_string(),
        Some(job @ Job::Gang(group)) if options.decision.is_none() => {
            let latest = async |outcomes| match latest(&client, &cluster, job, outcomes).await {
                Err(error) if is_excused(&error) => Ok(None),
                latest => latest,
            };
            let (attempt, last_change) = (latest(&[]).await?, latest(&[Placed, Evicted]).await?);
            gangs_eviction = last_change.filter(|decision| decision.outcome() == Evicted);
            // A gang that does not wait has room held for it only when it has lost a member.
            let loss = latest(&[Placed, Evicted, RoomHeld]).await?.filter(|it| it.outcome() == RoomHeld && !waits);
            request.decision_id =
                loss.or(attempt).or_else(|| gangs_eviction.clone()).map(|it| it.id).unwrap_or_default();
            if request.decision_id.is_empty() && !waits {
                bail!("PodGroup {group} has no attempt on record in cluster {cluster}, and does not wait");
            }
        }
        _ => {}
    }
    let has_no_record = waits && request.pod.is_empty() && request.decision_id.is_empty();
    let mut past = match if has_no_record { Ok(Default::default()) } else { client.explain(request).await } {
        Err(error) if is_excused(&error) => {
            // The fleet may never have offered it to this cluster.
            if fleet.is_none() {
                output::note(format_args!("warning: {error}"));
            }
            Default::default()
        }
        Err(error) if error.code() == Code::NotFound && named_cluster.is_none() && options.decision.is_none() => {
            bail!("{error}; without --cluster, only the cluster {cluster} is asked")
        }
        past => past?,
    };
    past.eviction = past.eviction.or(gangs_eviction);
    drop(progress);

    let explanation = Explanation { past, diagnosis, fleet };
    options.output.print(&explanation, |out| {
        write_past(out, &explanation.past)?;
        explanation.diagnosis.iter().try_for_each(|diagnosis| write_diagnosis(out, diagnosis))?;
        explanation.fleet.iter().try_for_each(|fleet| write_fleet_job(out, fleet))
    })?;
    if !explanation.past.discrepancy.is_empty() {
        bail!("recomputing disagrees with the record, so no verdicts are shown: {}", explanation.past.discrepancy);
    }
    Ok(Exit::Done)
}

/// Why the job waits in the cluster, or else in the fleet queue, as far as the caller may see that.
async fn present_state(
    client: &Client,
    cluster: &str,
    job: &Job,
) -> Result<(Option<v1::Diagnosis>, Option<v1::GetFleetJobResponse>)> {
    let request = v1::DiagnoseRequest { cluster: cluster.into(), job: job.to_string(), with_estimate: true };
    match client.diagnose(request).await {
        Err(error) if matches!(error.code(), Code::NotFound | Code::PermissionDenied) => {}
        response => return Ok((response?.diagnosis, None)),
    }
    let fleet = client.get_fleet_job(v1::GetFleetJobRequest { job: job.to_string(), with_estimate: true }).await.ok();
    // Its latest attempt would read as if it still waited.
    if fleet.is_none()
        && let Ok(Some(last)) = latest(client, cluster, job, &[Placed, Nominated, Unschedulable, Cancelled]).await
        && (last.outcome(), last.reason()) == (Cancelled, v1::Reason::Requested)
    {
        output::note(format_args!("{job} was cancelled at {}, in decision {}.", text::time(last.time), last.id));
    }
    Ok((None, fleet))
}

/// With no outcomes, the job's latest attempt.
async fn latest(
    client: &Client,
    cluster: &str,
    job: &Job,
    outcomes: &[v1::Outcome],
) -> Result<Option<v1::Decision>, berth_client::Error> {
    let (pod, group) = job.pod_or_group();
    let [pod, group] = [pod, group].map(|key| key.map(|key| key.to_string()).unwrap_or_default());
    let outcomes = outcomes.iter().map(|outcome| (*outcome).into()).collect();
    let request =
        v1::ListDecisionsRequest { cluster: cluster.into(), pod, group, outcomes, page_size: 1, ..Default::default() };
    Ok(client.list_decisions(request).await?.decisions.pop())
}

fn write_eviction(out: &mut Out, eviction: &v1::Decision) -> io::Result<()> {
    let by = if eviction.preemptor.is_empty() { String::new() } else { format!(" by {}", eviction.preemptor) };
    let (pod, node, time) = (&eviction.pod, &eviction.node, text::time(eviction.time));
    line(out, format_args!("{pod} was evicted from {node}{by} at {time}, in decision {}", eviction.id))?;
    line(out, text::detail(eviction))
}

fn write_past(out: &mut Out, past: &v1::ExplainResponse) -> io::Result<()> {
    let Some(decision) = &past.decision else { return Ok(()) };
    if let Some(eviction) = &past.eviction {
        write_eviction(out, eviction)?;
        if eviction.id == decision.id {
            return Ok(());
        }
        line(out, "")?;
    }
    let on_node = if decision.node.is_empty() { String::new() } else { format!(" on {}", decision.node) };
    line(out, format_args!("{}: {}{on_node}", text::subject(decision), text::outcome(decision.outcome())))?;
    let provenance = decision.provenance.clone().unwrap_or_default();
    let (time, caller, profile) = (text::time(decision.time), provenance.caller, provenance.profile_version);
    line(out, format_args!("Decision {} at {time}, for {caller}, under profile version {profile}", decision.id))?;
    let judged = (past.judged_pod != decision.pod && !past.judged_pod.is_empty())
        .then(|| format!("The verdicts are about {}, the first member that found no node.", past.judged_pod));
    for sentence in [text::detail(decision), judged.unwrap_or_default(), past.comparison.clone()] {
        if !sentence.is_empty() {
            line(out, sentence)?;
        }
    }

    tables::write_devices(out, &decision.devices)?;
    let (feasible, rejected): (Vec<_>, Vec<_>) = past.nodes.iter().partition(|verdict| verdict.feasible);
    write_scores(out, &feasible)?;
    write_rejections(out, &rejected)?;
    let hidden = (past.total_nodes as usize).saturating_sub(past.nodes.len());
    if hidden > 0 && past.comparison.is_empty() && past.discrepancy.is_empty() {
        line(out, format_args!("... and {}; --limit all shows them.", text::plural(hidden, "more node")))?;
    }
    tables::write_other_clusters(out, &decision.other_clusters)
}

/// Each node's weighted scores, then how the best node's came about.
fn write_scores(out: &mut Out, feasible: &[&v1::NodeVerdict]) -> io::Result<()> {
    let Some(best) = feasible.first() else { return Ok(()) };
    let plugins = || best.scores.iter().map(|score| score.plugin.as_str());
    let mut nodes = Table::new(["NODE", "TOTAL", "PODS"].into_iter().chain(plugins()));
    for verdict in feasible {
        let weighted = plugins().map(|plugin| {
            let score = verdict.scores.iter().find(|score| score.plugin == plugin);
            score.map(|score| score.weighted.to_string()).unwrap_or_default()
        });
        let identity = [verdict.node.clone(), verdict.total.to_string(), verdict.pods.to_string()];
        nodes.row(identity.into_iter().chain(weighted));
    }
    line(out, "")?;
    nodes.write(out)?;

    let mut steps = Table::new([&format!("PLUGIN ON {}", best.node), "RAW", "NORMALIZED", "WEIGHT", "SCORE"]);
    for it in &best.scores {
        let numbers = [it.raw, it.normalized.into(), it.weight.into(), it.weighted].map(|number| number.to_string());
        steps.row([it.plugin.clone()].into_iter().chain(numbers));
    }
    line(out, "")?;
    steps.write(out)
}

fn write_rejections(out: &mut Out, rejected: &[&v1::NodeVerdict]) -> io::Result<()> {
    let mut table = Table::new(["REJECTED", "BY", "WHY"]);
    for it in rejected {
        table.row([&it.node, &it.filter, if it.detail.is_empty() { &it.reason } else { &it.detail }]);
    }
    if !rejected.is_empty() {
        line(out, "")?;
    }
    table.write(out)
}

fn write_diagnosis(out: &mut Out, diagnosis: &v1::Diagnosis) -> io::Result<()> {
    line(out, "")?;
    line(out, format_args!("{} waits now, at position {} in the queue.", diagnosis.job, diagnosis.position))?;
    diagnosis.advice.iter().try_for_each(|advice| line(out, format_args!("  {advice}")))?;
    diagnosis.estimate.iter().try_for_each(|estimate| write_estimate(out, estimate))
}

fn write_fleet_job(out: &mut Out, fleet: &v1::GetFleetJobResponse) -> io::Result<()> {
    let Some(entry) = fleet.job.as_ref().and_then(|job| job.entry.as_ref()) else { return Ok(()) };
    line(out, "")?;
    line(out, format_args!("{} waits in the fleet queue, at position {}.", entry.job, entry.position))?;
    if entry.reason() == v1::Reason::Suspended {
        return line(out, format_args!("  {}", entry.message));
    }
    fleet.verdicts.iter().try_for_each(|it| line(out, format_args!("  {}: {}", it.cluster, it.message)))?;
    entry.estimate.iter().try_for_each(|estimate| write_estimate(out, estimate))
}

fn write_estimate(out: &mut Out, estimate: &v1::StartEstimate) -> io::Result<()> {
    let (start, basis) = (text::start(estimate), berth_wire::estimate_basis(estimate));
    match estimate.start_time {
        Some(_) => {
            line(out, format_args!("  It should start {start}, at {}, {basis}.", text::time(estimate.start_time)))
        }
        None => line(out, format_args!("  There is no estimate of its start: {basis}.")),
    }?;
    match &estimate.waits_for[..] {
        [] => Ok(()),
        jobs => line(out, format_args!("  It waits for {} to leave.", jobs.join(", "))),
    }
}
