//! `replay` and `verify`.

use std::io;
use std::path::PathBuf;

use anyhow::{Result, bail};
use berth_client::v1::replay_response::Event;
use berth_client::{Timestamp, v1};
use clap::Args;

use crate::connection::Session;
use crate::output::{self, Out, Output, Progress, Table, line, text};
use crate::{Exit, files, values};

#[derive(Args)]
pub(crate) struct Replay {
    /// Run the same arrivals under this KubeSchedulerConfiguration, and report what changes
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// From this time: RFC 3339, a date, or a duration ago such as 2h
    #[arg(long, value_name = "T", value_parser = values::time)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "T", value_parser = values::time)]
    until: Option<Timestamp>,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn replay(options: Replay, Session { client, cluster, .. }: Session) -> Result<Exit> {
    let config = options.config.as_deref().map(files::read).transpose()?;
    let mut progress = Progress::start("replaying");
    let request = v1::ReplayRequest { cluster, start_time: options.since, end_time: options.until, config };
    let mut stream = client.replay(request).await?;
    let report = loop {
        match stream.message().await.map_err(berth_client::Error::Status)?.map(|response| response.event) {
            Some(Some(Event::Report(report))) => break report,
            Some(Some(Event::Progress(step))) => progress.update(step.done, Some(step.total)),
            Some(_) => {}
            None => bail!("the replay ended without a report"),
        }
    };
    drop(progress);
    output::warn(&report.warnings);
    options.output.print(&report, |out| write_report(out, &report))?;
    Ok(if options.config.is_none() && report.different > 0 { Exit::Failed } else { Exit::Done })
}

fn write_report(out: &mut Out, report: &v1::ReplayReport) -> io::Result<()> {
    let decisions = text::plural(report.decisions, "decision");
    match &report.what_if {
        None => line(out, format_args!("Reproduced {} of {decisions}.", report.reproduced))?,
        Some(what_if) => {
            line(out, format_args!("Under this configuration, {} of {decisions} stay the same.", report.reproduced))?;
            write_what_if(out, what_if)?;
        }
    }
    if report.differences.is_empty() {
        return Ok(());
    }
    let mut table = Table::new(["ID", "POD", "RECORDED", "REPLAYED"]);
    let result = |decision: &Option<v1::Decision>| {
        let text = decision.as_ref().map(|it| format!("{} {}", text::outcome(it.outcome()), it.node));
        text.unwrap_or_default().trim_end().to_owned()
    };
    for v1::ReplayDifference { recorded, replayed } in &report.differences {
        let id = recorded.as_ref().map(|decision| decision.id.clone()).unwrap_or_default();
        let subject = recorded.as_ref().or(replayed.as_ref()).map(text::subject).unwrap_or_default();
        table.row([id, subject, result(recorded), result(replayed)]);
    }
    line(out, "")?;
    table.write(out)?;
    match report.different.saturating_sub(report.differences.len() as u64) {
        0 => Ok(()),
        more => line(out, format_args!("... and {more} more.")),
    }
}

fn write_what_if(out: &mut Out, what_if: &v1::WhatIf) -> io::Result<()> {
    let v1::WhatIf { moved, newly_placed, newly_unplaced, .. } = what_if;
    line(out, format_args!("Pods: {moved} move, {newly_placed} become placeable, {newly_unplaced} lose their place."))?;
    let (Some(recorded), Some(replayed)) = (&what_if.recorded, &what_if.replayed) else { return Ok(()) };
    let mut table = Table::new(["AT THE END", "RECORDED", "REPLAYED"]);
    let mut compare = |name: &str, value: &dyn Fn(&v1::ClusterSummary) -> String| {
        table.row([name, &value(recorded), &value(replayed)]);
    };
    compare("pods placed", &|it| it.placed_pods.to_string());
    compare("pods queued", &|it| it.queued_pods.to_string());
    compare("nodes used", &|it| it.nodes_used.to_string());
    compare("fully free GPU nodes", &|it| it.free_gpu_nodes.to_string());
    for resource in recorded.allocatable.keys().filter(|resource| *resource != berth_engine::PODS) {
        compare(&format!("{resource} used"), &|it| {
            let (used, total) = (text::amount(&it.requested, resource), text::amount(&it.allocatable, resource));
            format!("{:.1}%", 100.0 * used as f64 / total.max(1) as f64)
        });
    }
    line(out, "")?;
    table.write(out)
}

#[derive(Args)]
pub(crate) struct Verify {
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn verify(Verify { output }: Verify, Session { client, named_cluster, .. }: Session) -> Result<Exit> {
    let request = v1::VerifyRequest { cluster: named_cluster.unwrap_or_default() };
    let response = Progress::during("verifying", client.verify(request)).await?;
    output.print(&response, |out| {
        let mut table = Table::new(["CLUSTER", "RESULT", "REVISION", "DECISIONS", "HEAD HASH"]);
        for it in &response.clusters {
            let result = if it.problems.is_empty() { "ok".into() } else { text::plural(it.problems.len(), "problem") };
            table.row([&it.cluster, &result, &it.revision.to_string(), &it.decisions.to_string(), &it.head_hash]);
        }
        table.write_or_note(out, "clusters")?;
        for it in &response.clusters {
            it.problems.iter().try_for_each(|problem| line(out, format_args!("{}: {problem}", it.cluster)))?;
        }
        Ok(())
    })?;
    Ok(if response.ok { Exit::Done } else { Exit::Failed })
}
