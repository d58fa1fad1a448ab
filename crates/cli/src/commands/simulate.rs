//! `simulate`: the engine on virtual time.

use std::fs::{self, File};
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use berth_client::v1;
use berth_engine::{Config, Input};
use berth_manifest::{Options, Source};
use berth_simulator::{Jobs, Results, Run, Scenario};
use clap::{ArgGroup, Args};
use serde::Serialize;

use super::config;
use crate::files::{self, Files};
use crate::output::{self, Out, Output, Progress, Table};
use crate::{Exit, values};

#[derive(Args)]
#[command(group = ArgGroup::new("alternative").args(["compare", "compare_config"]).multiple(true))]
pub(crate) struct Simulate {
    #[command(flatten)]
    files: Files,
    /// A CSV with the columns name, queue, submit, duration, limit, members, checkpoint and one for each resource
    #[arg(long, value_name = "FILE")]
    jobs: PathBuf,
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
}

#[derive(Serialize)]
struct Printed<'a> {
    #[serde(flatten)]
    results: &'a Results,
    warnings: &'a [String],
}

pub(crate) fn simulate(options: Simulate) -> Result<Exit> {
    let (cluster, changes) = (options.files.read()?, files::read_all(&options.compare)?);
    let mut warnings = Vec::new();
    let scenarios = scenarios(&options, &cluster, &changes, &mut warnings)?;
    let jobs = Jobs::read(source(&files::read(&options.jobs)?), &scenarios)?;
    warnings.extend(scenarios.iter().flat_map(Scenario::warnings).chain(jobs.warnings()));
    warnings.dedup();
    output::warn(&warnings);

    let runs = run_all(&scenarios, &jobs)?;
    for (run, path) in runs.iter().zip([&options.events, &options.compare_events]) {
        write_if_asked(path, |path| run.write_events(File::create(path)?))?;
    }
    write_if_asked(&options.report, |path| {
        fs::write(path, berth_simulator::report(&runs[0], runs.get(1), &inputs(&options, &cluster, &changes)))
    })?;
    let results = Results::new(&runs[0], runs.get(1));
    options.output.print(&Printed { results: &results, warnings: &warnings }, |out| write_table(out, &results))?;
    Ok(if results.all_started() { Exit::Done } else { Exit::NotPlaced })
}

/// The baseline, and the alternative if there is one.
fn scenarios(
    options: &Simulate,
    cluster: &[v1::Manifest],
    changes: &[v1::Manifest],
    warnings: &mut Vec<String>,
) -> Result<Vec<Scenario>> {
    let config = read_config(&options.config, warnings)?.unwrap_or_default();
    let mut baseline = Scenario::new(config, read_objects(cluster, warnings)?);
    baseline.grace_period = options.grace_period;
    let other_config = read_config(&options.compare_config, warnings)?;
    if other_config.is_none() && changes.is_empty() {
        return Ok(vec![baseline]);
    }
    let mut alternative = baseline.clone();
    alternative.config = other_config.unwrap_or(alternative.config);
    alternative.apply(read_objects(changes, warnings)?);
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
fn inputs(options: &Simulate, cluster: &[v1::Manifest], changes: &[v1::Manifest]) -> Vec<(&'static str, String)> {
    let names = |files: &[v1::Manifest], config: &Option<PathBuf>| {
        let config = config.iter().map(|path| format!("configuration {}", path.display()));
        files.iter().map(|file| file.name.clone()).chain(config).collect::<Vec<_>>().join(", ")
    };
    let grace = options.grace_period;
    let mut inputs = vec![
        ("Jobs", options.jobs.display().to_string()),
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
