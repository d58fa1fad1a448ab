//! `schedule` and `estimate`, which both can ask several clusters.

use std::time::Duration;

use anyhow::Result;
use berth_client::v1;
use berth_wire as wire;
use clap::Args;

use super::{RequestId, tables};
use crate::connection::Session;
use crate::files::Files;
use crate::output::{self, Format, Output, Progress, Table, text};
use crate::{Exit, values};

#[derive(Args)]
#[group(id = "several_clusters", conflicts_with = "cluster")]
struct Clusters {
    /// Consider these clusters
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = values::name)]
    clusters: Vec<String>,
    /// Consider the clusters whose labels match, as in region=eu; '' matches all
    #[arg(long, value_name = "SELECTOR")]
    cluster_selector: Option<String>,
}

impl Clusters {
    fn choice(self, policy: i32) -> Option<v1::ClusterChoice> {
        let Self { clusters: names, cluster_selector: selector } = self;
        let several = !names.is_empty() || selector.is_some();
        several.then(|| v1::ClusterChoice {
            names,
            selector: selector.unwrap_or_default(),
            policy,
            move_if_stale: false,
        })
    }
}

#[derive(Args)]
struct ArrayFlags {
    /// Submit this many copies of the files' one pod or gang, named NAME-0, NAME-1 and so on; implies --queue
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    array: Option<u32>,
    /// Run at most this many of the array's jobs at a time
    #[arg(long, value_name = "N", requires = "array", value_parser = clap::value_parser!(u32).range(1..))]
    max_running: Option<u32>,
    /// Number the array's jobs from this index [default: 0]
    #[arg(long, value_name = "INDEX", requires = "array")]
    first_index: Option<u32>,
}

impl ArrayFlags {
    fn array(&self) -> Option<v1::JobArray> {
        let [max_running, first_index] = [self.max_running, self.first_index].map(Option::unwrap_or_default);
        Some(v1::JobArray { count: self.array?, max_running, first_index })
    }
}

#[derive(Args)]
pub(crate) struct Schedule {
    #[command(flatten)]
    files: Files,
    /// Decide, but store and record nothing; for what is not placed, estimate its start
    #[arg(long)]
    dry_run: bool,
    /// Keep what is not placed waiting in the queue
    #[arg(long)]
    queue: bool,
    /// Never evict anyone for these pods
    #[arg(long)]
    no_preemption: bool,
    /// Take a placement back unless its pod is seen on the node within this time
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    reservation_timeout: Option<Duration>,
    #[command(flatten)]
    copies: ArrayFlags,
    #[command(flatten)]
    clusters: Clusters,
    /// How to rank the clusters that fit: spread, pack or ordered [default: spread]
    #[arg(long, requires = "several_clusters", value_parser = values::cluster_policy)]
    policy: Option<i32>,
    /// If its cluster goes stale, start it again in another even if it was running
    #[arg(long, requires = "several_clusters")]
    move_if_stale: bool,
    #[command(flatten)]
    request_id: RequestId,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn schedule(options: Schedule, Session { client, cluster, .. }: Session) -> Result<Exit> {
    let clusters = options.clusters.choice(options.policy.unwrap_or_default());
    let clusters = clusters.map(|choice| v1::ClusterChoice { move_if_stale: options.move_if_stale, ..choice });
    let several = clusters.is_some();
    let request = v1::ScheduleRequest {
        cluster: if several { String::new() } else { cluster },
        clusters,
        manifests: options.files.read()?,
        dry_run: options.dry_run,
        with_estimates: options.dry_run,
        queue: options.queue,
        request_id: options.request_id.into(),
        reservation_timeout: options.reservation_timeout.map(wire::duration),
        forbid_preemption: options.no_preemption,
        array: options.copies.array(),
        ..Default::default()
    };
    let response = Progress::during("scheduling", client.schedule(request)).await?;
    let exit = print_answer(options.output, &response, tables::Columns { cluster: several, candidates: false })?;
    if !response.fleet_job.is_empty() {
        output::note(format_args!("{} waits for a cluster; see `berth get fleetjobs`.", response.fleet_job));
    } else if options.dry_run {
        output::note("Dry run: nothing was stored.");
    } else if (options.queue || options.copies.array.is_some())
        && matches!(exit, Exit::NotPlaced)
        && !response.decisions.is_empty()
    {
        output::note("What is not placed waits; see `berth get queue`.");
    }
    Ok(exit)
}

/// Prints what `schedule` or `plan` decided, and gives their exit status.
pub(super) fn print_answer(output: Output, response: &v1::ScheduleResponse, columns: tables::Columns) -> Result<Exit> {
    output::warn(&response.warnings);
    output.print(response, |out| {
        tables::answers(&response.decisions, columns).write_or_note(out, "pods need a node")?;
        tables::write_other_clusters(out, &response.other_clusters)?;
        tables::write_estimates(out, &response.estimates)
    })?;
    let pods = response.decisions.len();
    let placed = response.decisions.iter().filter(|decision| decision.outcome() == v1::Outcome::Placed).count();
    if output.format == Format::Table && pods > 1 {
        output::note(format_args!("{placed} of {pods} pods placed."));
    }
    if let (0, Some(first)) = (pods, response.undecided.first()) {
        output::note(format_args!("Nothing was decided, although the input holds work, such as {first}."));
        return Ok(Exit::NotPlaced);
    }
    Ok(if placed == pods && response.fleet_job.is_empty() { Exit::Done } else { Exit::NotPlaced })
}

#[derive(Args)]
pub(crate) struct Estimate {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    clusters: Clusters,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn estimate(options: Estimate, Session { client, named_cluster, .. }: Session) -> Result<Exit> {
    let request = v1::EstimateRequest {
        clusters: named_cluster.is_none().then(|| options.clusters.choice(0).unwrap_or_default()),
        cluster: named_cluster.unwrap_or_default(),
        manifests: options.files.read()?,
        ..Default::default()
    };
    let response = Progress::during("estimating", client.estimate(request)).await?;
    output::warn(&response.warnings);
    options.output.print(&response, |out| {
        let mut table = Table::new(["CLUSTER", "COPIES", "REASON", "LIMITED BY"]);
        for estimate in &response.estimates {
            let copies = format!("{}{}", estimate.copies, if estimate.at_least { "+" } else { "" });
            table.row([&estimate.cluster, &copies, &text::reason(estimate.reason()), &estimate.message]);
        }
        table.write_or_note(out, "clusters match")
    })?;
    Ok(Exit::Done)
}
