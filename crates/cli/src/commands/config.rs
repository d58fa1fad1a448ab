//! `config check`.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use berth_engine::{BorrowerOrder, Borrowers, Lending, Point, Profile, QueueOrder, QueuePolicy};
use clap::Subcommand;
use serde::Serialize;

use crate::output::{self, Out, Output, Table};
use crate::{Exit, files};

#[derive(Subcommand)]
pub(crate) enum Config {
    /// Validate a KubeSchedulerConfiguration, and print its plugins and weights at each extension point
    Check {
        /// The configuration, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        output: Output,
    },
}

/// A configuration and the warnings about it.
pub(super) fn read(path: &Path) -> Result<(berth_engine::Config, Vec<String>)> {
    let file = files::read(path)?;
    Ok(berth_manifest::read_config(&file.name, &file.content)?)
}

#[derive(Serialize)]
struct Resolved<'a> {
    profiles: Vec<ResolvedProfile<'a>>,
    queue: Queue,
    warnings: &'a [String],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ResolvedProfile<'a> {
    scheduler_name: &'a str,
    /// By extension point, in the order that they run.
    #[serde(serialize_with = "as_map")]
    plugins: Vec<(String, Vec<Plugin>)>,
}

#[derive(Serialize)]
struct Plugin {
    name: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    weight: Option<u32>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Queue {
    order: &'static str,
    hold_after_seconds: Option<u64>,
    backfill: bool,
    borrower_hold_after_seconds: u64,
    max_holds: u32,
    lend_held_room_to: &'static str,
    borrowers: &'static str,
    borrower_order: &'static str,
    nomination_timeout_seconds: u64,
    replacement_timeout_seconds: Option<u64>,
    node_loss_timeout_seconds: Option<u64>,
    usage_half_life_seconds: Option<u64>,
    restart_cost_seconds: u64,
    eviction_budget: Option<u32>,
    share_tolerance_percent: u8,
    max_moved_pods: u8,
}

fn as_map<S: serde::Serializer>(points: &[(String, Vec<Plugin>)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(points.iter().map(|(point, plugins)| (point, plugins)))
}

pub(crate) fn config(Config::Check { file, output }: Config) -> Result<Exit> {
    let (config, warnings) = read(&file)?;
    output::warn(&warnings);
    let profiles = config.profiles().iter().map(|profile| resolve(profile)).collect();
    let resolved = Resolved { profiles, queue: resolve_queue(config.queue()), warnings: &warnings };
    output.print(&resolved, |out| write(out, &resolved))?;
    Ok(Exit::Done)
}

fn resolve_queue(policy: &QueuePolicy) -> Queue {
    Queue {
        order: match policy.order {
            QueueOrder::Priority => "Priority",
            QueueOrder::FairShare => "FairShare",
        },
        hold_after_seconds: policy.hold_after.map(|wait| wait.as_secs()),
        backfill: policy.backfill,
        borrower_hold_after_seconds: policy.borrower_hold_after.as_secs(),
        max_holds: policy.max_holds,
        lend_held_room_to: match policy.lend_held_room_to {
            Lending::LowerPriority => "LowerPriority",
            Lending::SamePriority => "SamePriority",
        },
        borrowers: match policy.borrowers {
            Borrowers::AnyJob => "AnyJob",
            Borrowers::LatestJobs => "LatestJobs",
        },
        borrower_order: match policy.borrower_order {
            BorrowerOrder::OldestFirst => "OldestFirst",
            BorrowerOrder::ShortestFirst => "ShortestFirst",
        },
        nomination_timeout_seconds: policy.nomination_timeout.as_secs(),
        replacement_timeout_seconds: policy.replacement_timeout.map(|wait| wait.as_secs()),
        node_loss_timeout_seconds: policy.node_loss_timeout.map(|wait| wait.as_secs()),
        usage_half_life_seconds: policy.usage_half_life.map(|span| span.as_secs()),
        restart_cost_seconds: policy.restart_cost.as_secs(),
        eviction_budget: policy.eviction_budget,
        share_tolerance_percent: policy.share_tolerance_percent,
        max_moved_pods: policy.max_moved_pods,
    }
}

fn resolve(profile: &Profile) -> ResolvedProfile<'_> {
    let at = |point: Point| {
        let plugins = profile.at(point).iter().map(|enabled| Plugin {
            name: enabled.plugin.name(),
            weight: (point == Point::Score).then_some(enabled.weight.get()),
        });
        (point.to_string(), plugins.collect())
    };
    ResolvedProfile { scheduler_name: profile.name(), plugins: Point::ALL.map(at).into() }
}

fn write(out: &mut Out, resolved: &Resolved) -> io::Result<()> {
    for profile in &resolved.profiles {
        output::line(out, format_args!("Profile {}", profile.scheduler_name))?;
        let mut table = Table::new(["POINT", "PLUGIN", "WEIGHT"]);
        for (point, plugins) in &profile.plugins {
            for plugin in plugins {
                table.row([point, plugin.name, &plugin.weight.map(|weight| weight.to_string()).unwrap_or_default()]);
            }
        }
        table.write(out)?;
        output::line(out, "")?;
    }
    write_queue(out, &resolved.queue)
}

fn write_queue(out: &mut Out, queue: &Queue) -> io::Result<()> {
    let Queue { order, hold_after_seconds, backfill, .. } = queue;
    let hold = hold_after_seconds.map_or("never holds room".into(), |wait| format!("holds room after {wait}s"));
    output::line(out, format_args!("Queue: {order} order, {hold}, backfill {}", if *backfill { "on" } else { "off" }))?;
    let or_off = |seconds: Option<u64>| seconds.map_or("off".into(), |seconds| seconds.to_string());
    let mut table = Table::new(["SETTING", "VALUE"]);
    for (setting, value) in [
        ("borrowerHoldAfterSeconds", queue.borrower_hold_after_seconds.to_string()),
        ("maxHolds", queue.max_holds.to_string()),
        ("lendHeldRoomTo", queue.lend_held_room_to.into()),
        ("borrowers", queue.borrowers.into()),
        ("borrowerOrder", queue.borrower_order.into()),
        ("nominationTimeoutSeconds", queue.nomination_timeout_seconds.to_string()),
        ("replacementTimeoutSeconds", or_off(queue.replacement_timeout_seconds)),
        ("nodeLossTimeoutSeconds", or_off(queue.node_loss_timeout_seconds)),
        ("usageHalfLifeSeconds", or_off(queue.usage_half_life_seconds)),
        ("restartCostSeconds", queue.restart_cost_seconds.to_string()),
        ("evictionBudget", or_off(queue.eviction_budget.map(u64::from))),
        ("shareTolerancePercent", queue.share_tolerance_percent.to_string()),
        ("maxMovedPods", queue.max_moved_pods.to_string()),
    ] {
        table.row([setting, value.as_str()]);
    }
    table.write(out)
}
