//! `plan`: the engine with no server or database.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use berth_client::v1;
use berth_engine::{
    Cluster, Command, Config, Context, DEFAULT_SCHEDULER_NAME, Effects, Input, Key, Name, Pod, Schedule, Time,
};
use berth_memory::Footprint;
use berth_wire::{self as wire, Workloads};
use clap::Args;

use super::schedule::print_answer;
use super::{config, tables};
use crate::files::Files;
use crate::output::{Output, Progress, text};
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
    let mut read = wire::read_input(&manifests, &[], Workloads::Expand, &Footprint::default())?;
    warnings.append(&mut read.warnings);
    warnings.extend(leave_to_other_schedulers(&mut read.input.pods, &config));

    let candidates = options.candidates.unwrap_or(Context::RECORDED_CANDIDATES).min(read.input.objects.len());
    let context = Context { candidates, ..Context::new(&config, Time(jiff::Timestamp::now().as_microsecond()), 1) };
    let decisions = if options.each {
        decide_each(read.input, &context, &mut progress)?
    } else {
        answers(&Cluster::default().execute(&schedule(read.input), &context)?).collect()
    };
    drop(progress);

    let (cluster, undecided) = (CLUSTER.into(), read.undecided);
    let response = v1::ScheduleResponse { decisions, warnings, cluster, undecided, ..Default::default() };
    let columns = tables::Columns { cluster: false, candidates: options.candidates.is_some() };
    print_answer(options.output, &response, columns)
}

/// Takes out the pending pods that no profile is for, and says so. If that is all of them, the name is more likely wrong,
/// and the engine is left to refuse it.
fn leave_to_other_schedulers(pods: &mut Vec<Pod>, config: &Config) -> Vec<String> {
    let is_foreign = |pod: &Pod| pod.is_pending() && config.profile(&pod.spec.scheduler_name).is_none();
    if pods.iter().all(|pod| is_foreign(pod) || !pod.is_pending()) {
        return Vec::new();
    }
    let mut by_scheduler = BTreeMap::<Name, (Key, usize)>::new();
    for Pod { key, spec, .. } in pods.extract_if(.., |pod| is_foreign(pod)) {
        by_scheduler.entry(spec.scheduler_name.clone()).or_insert((key, 0)).1 += 1;
    }
    let note = |(scheduler, (first, count)): (Name, _)| {
        let scheduler = if scheduler.is_empty() { DEFAULT_SCHEDULER_NAME } else { &scheduler };
        format!(
            "left out {} of the scheduler {scheduler:?}, which has no profile, such as {first}",
            text::plural(count, "pending pod")
        )
    };
    by_scheduler.into_iter().map(note).collect()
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
