//! `plan`: the engine with no server or database.

use std::path::PathBuf;

use anyhow::Result;
use berth_client::v1;
use berth_engine::{Cluster, Command, Config, Context, Effects, Input, Schedule, Time};
use berth_memory::Footprint;
use berth_wire::{self as wire, Workloads};
use clap::Args;

use super::schedule::print_answer;
use super::{config, tables};
use crate::files::Files;
use crate::output::{Output, Progress};
use crate::{Exit, values};

const CLUSTER: &str = "default";

#[derive(Args)]
pub(crate) struct Plan {
    #[command(flatten)]
    files: Files,
    /// A KubeSchedulerConfiguration [default: kube-scheduler's default profile]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Judge every pending pod alone against the given state
    #[arg(long)]
    each: bool,
    /// How many of the best nodes to list for each pod [default: 3]
    #[arg(long, value_name = "N|all", value_parser = values::count)]
    candidates: Option<usize>,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn plan(options: Plan) -> Result<Exit> {
    let (config, mut warnings) = match &options.config {
        Some(path) => config::read(path)?,
        None => (Config::default(), Vec::new()),
    };
    let manifests = options.files.read()?;
    let mut progress = Progress::start("planning");
    let read = wire::read_input(&manifests, &[], Workloads::Expand, &Footprint::default())?;
    warnings.extend(read.warnings);

    let candidates = options.candidates.unwrap_or(Context::RECORDED_CANDIDATES).min(read.input.objects.len());
    let context = Context { candidates, ..Context::new(&config, Time(jiff::Timestamp::now().as_microsecond()), 1) };
    let decisions = if options.each {
        decide_each(read.input, &context, &mut progress)?
    } else {
        answers(&Cluster::default().execute(&schedule(read.input), &context)?).collect()
    };
    drop(progress);

    let response = v1::ScheduleResponse { decisions, warnings, cluster: CLUSTER.into(), ..Default::default() };
    let columns = tables::Columns { cluster: false, candidates: options.candidates.is_some() };
    print_answer(options.output, &response, columns)
}

fn decide_each(input: Input, context: &Context, progress: &mut Progress) -> Result<Vec<v1::Decision>> {
    let (pending, pods): (Vec<_>, Vec<_>) = input.pods.into_iter().partition(|pod| pod.is_pending());
    let mut cluster = Cluster::default();
    cluster.execute(&Command::Apply(Input { objects: input.objects, pods }), context)?;

    let context = Context { revision: context.revision + 1, ..*context };
    let total = pending.len() as u64;
    let mut decisions = Vec::with_capacity(pending.len());
    for pod in pending {
        let alone = schedule(Input { objects: Vec::new(), pods: vec![pod] });
        decisions.extend(answers(&cluster.preview(&alone, &context)?));
        progress.update(decisions.len() as u64, Some(total));
    }
    Ok(decisions)
}

fn schedule(input: Input) -> Command {
    Command::Schedule(Schedule { input, ..Schedule::default() })
}

/// Nothing is recorded, so they have no id or time, and the same input always prints the same.
fn answers(effects: &Effects) -> impl Iterator<Item = v1::Decision> {
    effects.answered().map(|answer| v1::Decision {
        id: String::new(),
        expire_time: None,
        ..wire::decision(CLUSTER, answer, None)
    })
}
