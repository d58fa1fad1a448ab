//! `usage`.

use std::collections::BTreeSet;
use std::io::Write as _;

use anyhow::Result;
use berth_client::Timestamp;
use berth_client::v1::{self, UsageDimension};
use berth_engine::{CPU, MEMORY, is_device};
use clap::{Args, ValueEnum};

use crate::connection::Session;
use crate::output::{self, Format, Output, Progress, Table, csv, text};
use crate::{Exit, values};

#[derive(Args)]
pub(crate) struct Usage {
    /// What to tell apart: cluster, queue, namespace, caller, gpu-model, label:KEY or none
    #[arg(long, value_name = "WHAT,...", value_delimiter = ',', default_value = "queue", value_parser = parse_by)]
    by: Vec<By>,
    /// From this time: RFC 3339, a date, or a duration ago such as 30d [default: the beginning]
    #[arg(long, value_name = "T", value_parser = values::time)]
    since: Option<Timestamp>,
    /// Before this time [default: now]
    #[arg(long, value_name = "T", value_parser = values::time)]
    until: Option<Timestamp>,
    /// Only in this queue
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// Only in this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// Add up every cluster
    #[arg(long, conflicts_with = "cluster")]
    all_clusters: bool,
    /// How to print the result
    #[arg(short = 'o', long = "output", value_enum, default_value = "table")]
    format: Export,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Export {
    Table,
    Json,
    Yaml,
    Csv,
}

#[derive(Clone)]
enum By {
    Dimension(UsageDimension),
    Label(String),
    Nothing,
}

type Cell = fn(&v1::Usage) -> &str;

const DIMENSIONS: [(UsageDimension, &str, Cell); 5] = [
    (UsageDimension::Cluster, "cluster", |row| &row.cluster),
    (UsageDimension::Queue, "queue", |row| &row.queue),
    (UsageDimension::Namespace, "namespace", |row| &row.namespace),
    (UsageDimension::Caller, "caller", |row| &row.caller),
    (UsageDimension::GpuModel, "gpu_model", |row| &row.gpu_model),
];

fn parse_by(text: &str) -> Result<By, String> {
    if let Some(key) = text.strip_prefix("label:").or_else(|| text.strip_prefix("label=")) {
        return berth_manifest::validate_label_key(key).map(|()| By::Label(key.into()));
    }
    let name = text.trim().to_ascii_lowercase().replace('-', "_");
    let dimension =
        DIMENSIONS.iter().find(|(_, other, _)| *other == name).map(|(dimension, ..)| By::Dimension(*dimension));
    let by = dimension.or((name == "none").then_some(By::Nothing));
    by.ok_or_else(|| "expected cluster, queue, namespace, caller, gpu-model, label:KEY or none".into())
}

pub(crate) async fn usage(options: Usage, Session { client, cluster, .. }: Session) -> Result<Exit> {
    let nothing = match options.all_clusters {
        true => "usage in that span".into(),
        false => format!("usage of the cluster {cluster} in that span"),
    };
    let mut request = v1::GetUsageRequest {
        cluster: if options.all_clusters { String::new() } else { cluster },
        start_time: options.since,
        end_time: options.until,
        queue: options.queue.unwrap_or_default(),
        namespace: options.namespace.unwrap_or_default(),
        ..Default::default()
    };
    for by in options.by {
        match by {
            By::Dimension(dimension) => request.push_group_by(dimension),
            By::Label(key) => {
                anyhow::ensure!(std::mem::replace(&mut request.label, key).is_empty(), "--by takes one label")
            }
            By::Nothing => {}
        }
    }
    let response = Progress::during("adding up", client.get_usage(request.clone())).await?;
    output::warn(&response.warnings);

    let asked = DIMENSIONS.iter().filter(|(dimension, ..)| request.group_by.contains(&(*dimension).into()));
    let mut groups: Vec<(&str, Cell)> = asked.map(|(_, name, cell)| (*name, *cell)).collect();
    groups.extend((!request.label.is_empty()).then_some((&*request.label, (|row| &row.label_value) as Cell)));
    let format = match options.format {
        Export::Csv => return write_csv(&groups, &response.rows),
        Export::Table => Format::Table,
        Export::Json => Format::Json,
        Export::Yaml => Format::Yaml,
    };
    Output { format }.print(&response, |out| table(&groups, &response.rows).write_or_note(out, &nothing))?;
    Ok(Exit::Done)
}

fn resources(rows: &[v1::Usage]) -> BTreeSet<&str> {
    rows.iter().flat_map(|row| row.hours.keys()).map(String::as_str).collect()
}

/// Shows devices, CPU and memory. Lost work is of the devices, or else of CPU.
fn table(groups: &[(&str, Cell)], rows: &[v1::Usage]) -> Table {
    let devices: Vec<_> = resources(rows).into_iter().filter(|resource| is_device(resource)).collect();
    let used = [&devices[..], &[CPU, MEMORY]].concat();
    let lost = if devices.is_empty() { vec![CPU] } else { devices };
    let heading = |resource: &&str| format!("{} hours", if *resource == MEMORY { "GiB" } else { resource });
    let header = groups.iter().map(|(name, _)| name.replace('_', " ")).chain(used.iter().map(heading));
    let header = header.chain(["runs", "mean wait", "evictions"].map(String::from));
    let mut table =
        Table::new(header.chain(lost.iter().map(|it| format!("lost {}", heading(it)))).map(|it| it.to_uppercase()));
    for row in rows {
        let hours = |hours: Option<&f64>| match hours.copied() {
            Some(hours) if hours > 0.0 && hours < 1.0 => format!("{hours:.4}"),
            hours => hours.map(|hours| format!("{hours:.1}")).unwrap_or_default(),
        };
        let names =
            groups.iter().map(|(_, cell)| Some(cell(row)).filter(|it| !it.is_empty()).unwrap_or("(none)").into());
        let wait = (row.runs > 0).then(|| text::span((row.wait_seconds / row.runs as f64).round() as i64));
        let counts = [row.runs.to_string(), wait.unwrap_or_default(), row.evictions.to_string()];
        let cells = names.chain(used.iter().map(|resource| hours(row.hours.get(*resource)))).chain(counts);
        table.row(cells.chain(lost.iter().map(|resource| hours(row.lost_hours.get(*resource)))));
    }
    table
}

fn write_csv(groups: &[(&str, Cell)], rows: &[v1::Usage]) -> Result<Exit> {
    let resources = resources(rows);
    let by_resource =
        resources.iter().flat_map(|resource| [format!("{resource} hours"), format!("{resource} lost hours")]);
    let names = groups.iter().map(|(name, _)| *name).chain(["runs", "wait_seconds", "evictions"]).map(String::from);
    let cells = |row: &v1::Usage| {
        let hours =
            resources.iter().flat_map(|it| [&row.hours, &row.lost_hours].map(|of| of.get(*it).copied().unwrap_or(0.0)));
        let counts = [row.runs.to_string(), row.wait_seconds.to_string(), row.evictions.to_string()];
        groups
            .iter()
            .map(|(_, cell)| cell(row).to_owned())
            .chain(counts)
            .chain(hours.map(|it| it.to_string()))
            .collect()
    };
    let out = &mut output::stdout();
    csv::write_cells(out, std::iter::once(names.chain(by_resource).collect::<Vec<_>>()).chain(rows.iter().map(cells)))?;
    out.flush()?;
    Ok(Exit::Done)
}
