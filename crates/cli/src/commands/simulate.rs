//! `simulate`: the engine on virtual time.

use std::fs::{self, File};
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use berth_client::{Timestamp, v1};
use berth_engine::{Config, Input, Kind, Object, ReservationEnd, Time};
use berth_manifest::{Options, Source};
use berth_simulator::{Jobs, Results, Run, Scenario};
use clap::{ArgGroup, Args};
use serde::Serialize;

use super::{config, history_jobs};
use crate::connection::Connection;
use crate::files;
use crate::output::{self, Out, Output, Progress, Table};
use crate::{Exit, values};

#[derive(Args)]
#[command(group = ArgGroup::new("alternative").args(["compare", "compare_config"]).multiple(true))]
pub(crate) struct Simulate {
    /// Kubernetes manifests: a file, a directory of .yaml, .yml and .json files, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1.., required_unless_present = "from_history")]
    files: Vec<PathBuf>,
    /// A CSV with the columns name, queue, submit, duration, limit, members, checkpoint and one for each resource
    #[arg(long, value_name = "FILE", required_unless_present = "from_history")]
    jobs: Option<PathBuf>,
    /// Take the jobs from a server's history, and its nodes and queues unless the files have any
    #[arg(long, conflicts_with = "jobs")]
    from_history: bool,
    /// Only the jobs that started from this time: RFC 3339, a date, or a duration ago such as 7d
    #[arg(long, value_name = "T", value_parser = values::time, conflicts_with = "jobs")]
    since: Option<Timestamp>,
    /// Only the jobs that started before this time
    #[arg(long, value_name = "T", value_parser = values::time, conflicts_with = "jobs")]
    until: Option<Timestamp>,
    /// Write the history's jobs as a CSV that --jobs takes
    #[arg(long, value_name = "FILE", conflicts_with = "jobs")]
    save_jobs: Option<PathBuf>,
    /// The time of second 0, which reservations and budgets go by
    #[arg(long, value_name = "T", value_parser = values::time, conflicts_with = "from_history")]
    start: Option<Timestamp>,
    /// Estimate the start of each job that must wait, in the event log
    #[arg(long)]
    estimates: bool,
    /// A KubeSchedulerConfiguration [default: kube-scheduler's default profile]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How long a victim runs on before it leaves
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "0s")]
    grace_period: Duration,
    /// Also run the jobs with these objects applied on top of the others, and show both runs
    #[arg(long, value_name = "FILE", num_args = 1..)]
    compare: Vec<PathBuf>,
    /// Also run the jobs under this configuration, and show both runs
    #[arg(long, value_name = "FILE")]
    compare_config: Option<PathBuf>,
    /// Write each start, eviction and end as a line of JSON
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    /// As --events, for the second run
    #[arg(long, value_name = "FILE", requires = "alternative")]
    compare_events: Option<PathBuf>,
    /// Write a page of HTML with the figures and plots
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Printed<'a> {
    #[serde(flatten)]
    results: &'a Results,
    warnings: &'a [String],
}

pub(crate) fn simulate(options: Simulate) -> Result<Exit> {
    let (cluster, changes) = (files::read_all(&options.files)?, files::read_all(&options.compare)?);
    check_outputs(&options, cluster.iter().chain(&changes))?;
    let mut warnings = Vec::new();
    let mut objects = read_objects(&cluster, &mut warnings)?;
    let (file, start) = match &options.jobs {
        Some(path) => {
            (files::read(path)?, options.start.map(|start| berth_wire::parse_time("--start", &start)).transpose()?)
        }
        None => from_history(&options, &mut objects, &mut warnings).map(|(file, start)| (file, Some(start)))?,
    };
    let scenarios = scenarios(&options, objects, start, &changes, &mut warnings)?;
    let jobs = Jobs::read(source(&file), &scenarios)?;
    warnings.extend(scenarios.iter().flat_map(Scenario::warnings).chain(jobs.warnings()));
    warnings.dedup();
    output::warn(&warnings);

    let runs = run_all(&scenarios, &jobs)?;
    for (run, path) in runs.iter().zip([&options.events, &options.compare_events]) {
        write_if_asked(path, |path| run.write_events(File::create(path)?))?;
    }
    write_if_asked(&options.report, |path| {
        fs::write(
            path,
            berth_simulator::report(&runs[0], runs.get(1), &inputs(&options, &file.name, &cluster, &changes)),
        )
    })?;
    let results = Results::new(&runs[0], runs.get(1));
    options.output.print(&Printed { results: &results, warnings: &warnings }, |out| write_table(out, &results))?;
    Ok(if results.all_started() { Exit::Done } else { Exit::NotPlaced })
}

/// Gives the jobs file and its start, and adds the server's nodes and queues to `objects` if that has none.
fn from_history(options: &Simulate, objects: &mut Input, warnings: &mut Vec<String>) -> Result<(v1::Manifest, Time)> {
    let history =
        options.connection.run(async |session| history_jobs::read(session, options.since, options.until).await)?;
    write_if_asked(&options.save_jobs, |path| fs::write(path, &history.jobs.content))?;
    warnings.extend(history.warnings);
    let lacks = |kinds: &[Kind]| !objects.objects.iter().any(|object| kinds.contains(&object.reference().kind));
    let (lacks_nodes, lacks_queues) = (lacks(&[Kind::Node]), lacks(&[Kind::Queue]));
    if lacks_nodes {
        objects.objects.extend(read_objects(&[history.nodes], warnings)?.objects);
    }
    if lacks_queues {
        objects.objects.extend(history.queues);
    }
    Ok((history.jobs, history.start))
}

/// Refuses to write over an input.
fn check_outputs<'a>(options: &Simulate, manifests: impl Iterator<Item = &'a v1::Manifest>) -> Result<()> {
    let others = [&options.config, &options.compare_config, &options.jobs].into_iter().flatten().cloned();
    let inputs = manifests.map(|file| PathBuf::from(&file.name)).chain(others);
    let inputs: Vec<_> = inputs.filter_map(|path| path.canonicalize().ok()).filter(|path| path.is_file()).collect();
    for output in [&options.events, &options.compare_events, &options.report, &options.save_jobs].into_iter().flatten()
    {
        let is_input = output.canonicalize().is_ok_and(|output| inputs.contains(&output));
        ensure!(!is_input, "{} is an input, and would be overwritten", output.display());
    }
    Ok(())
}

/// The baseline, and the alternative if there is one.
fn scenarios(
    options: &Simulate,
    cluster: Input,
    start: Option<Time>,
    changes: &[v1::Manifest],
    warnings: &mut Vec<String>,
) -> Result<Vec<Scenario>> {
    let config = read_config(&options.config, warnings)?.unwrap_or_default();
    let changed = read_objects(changes, warnings)?;
    let dated = cluster.objects.iter().chain(&changed.objects).find(|object| match object {
        Object::Reservation(it) => it.spec.start.is_some() || matches!(it.spec.end, ReservationEnd::At(_)),
        _ => false,
    });
    if let Some(reservation) = dated.filter(|_| start.is_none()) {
        bail!("{} has a date, so --start must say when the simulation begins", reservation.reference());
    }
    let mut baseline = Scenario::new(config, cluster);
    (baseline.grace_period, baseline.estimates) = (options.grace_period, options.estimates);
    baseline.start = start.unwrap_or(baseline.start);
    let other_config = read_config(&options.compare_config, warnings)?;
    if other_config.is_none() && changes.is_empty() {
        return Ok(vec![baseline]);
    }
    let mut alternative = baseline.clone();
    alternative.config = other_config.unwrap_or(alternative.config);
    alternative.apply(changed);
    Ok(vec![baseline, alternative])
}

fn read_config(path: &Option<PathBuf>, warnings: &mut Vec<String>) -> Result<Option<Config>> {
    let Some(path) = path else { return Ok(None) };
    let (config, more) = config::read(path)?;
    warnings.extend(more);
    Ok(Some(config))
}

fn read_objects(manifests: &[v1::Manifest], warnings: &mut Vec<String>) -> Result<Input> {
    let read = berth_manifest::read(&manifests.iter().map(source).collect::<Vec<_>>(), Options::default())?;
    warnings.extend(read.warnings);
    Ok(read.input)
}

fn source(file: &v1::Manifest) -> Source<'_> {
    Source { name: &file.name, bytes: &file.content }
}

fn run_all<'a>(scenarios: &'a [Scenario], jobs: &'a Jobs) -> Result<Vec<Run<'a>>> {
    let (mut progress, total) = (Progress::start("simulating"), (scenarios.len() * jobs.count()) as u64);
    let mut runs = Vec::new();
    for scenario in scenarios {
        let earlier = runs.len() * jobs.count();
        let advance = |finished| progress.update((earlier + finished) as u64, Some(total));
        runs.push(berth_simulator::simulate(scenario, jobs, advance)?);
    }
    Ok(runs)
}

fn write_if_asked(path: &Option<PathBuf>, write: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    path.as_deref().map_or(Ok(()), |path| write(path).with_context(|| format!("cannot write {}", path.display())))
}

/// What the report says that it is of.
fn inputs(
    options: &Simulate,
    jobs: &str,
    cluster: &[v1::Manifest],
    changes: &[v1::Manifest],
) -> Vec<(&'static str, String)> {
    let names = |files: &[v1::Manifest], config: &Option<PathBuf>| {
        let config = config.iter().map(|path| format!("configuration {}", path.display()));
        files.iter().map(|file| file.name.clone()).chain(config).collect::<Vec<_>>().join(", ")
    };
    let grace = options.grace_period;
    let mut inputs = vec![
        ("Jobs", jobs.into()),
        ("Cluster", names(cluster, &options.config)),
        ("Alternative", names(changes, &options.compare_config)),
        ("Grace period", if grace.is_zero() { String::new() } else { format!("{grace:?}") }),
    ];
    inputs.retain(|(_, text)| !text.is_empty());
    inputs
}

fn write_table(out: &mut Out, results: &Results) -> io::Result<()> {
    let mut table = Table::new(results.header().iter().map(|heading| heading.to_uppercase()));
    results.rows().into_iter().for_each(|row| table.row(row));
    table.write(out)?;
    writeln!(out)?;
    results.notes().iter().try_for_each(|note| output::line(out, note))
}
