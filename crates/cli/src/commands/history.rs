//! `history`.

use std::io::Write as _;

use anyhow::Result;
use berth_client::{Client, Timestamp, v1};
use clap::{Args, ValueEnum};

use super::{PAGE_SIZE, tables};
use crate::connection::Session;
use crate::output::{self, Format, Output, Progress, csv};
use crate::{Exit, values};

#[derive(Args)]
pub(crate) struct History {
    /// Only about this pod
    #[arg(long, value_name = "[NS/]NAME", value_parser = values::key_as_given)]
    pod: Option<String>,
    /// Only about this group and its members
    #[arg(long, value_name = "[NS/]NAME", value_parser = values::key_as_given)]
    group: Option<String>,
    /// Only about this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only in this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    outcomes: Outcomes,
    /// Only what this caller asked for
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only what this request led to
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    /// From this time: RFC 3339, a date, or a duration ago such as 2h
    #[arg(long, value_name = "T", value_parser = values::time)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "T", value_parser = values::time)]
    until: Option<Timestamp>,
    /// Search every cluster
    #[arg(long, conflicts_with = "cluster")]
    all_clusters: bool,
    /// The most decisions to print
    #[arg(long, value_name = "N|all", default_value = "100", value_parser = values::count)]
    limit: usize,
    /// How to print the result
    #[arg(short = 'o', long = "output", value_enum, default_value = "table")]
    format: Export,
}

#[derive(Args)]
pub(super) struct Outcomes {
    /// Only these: placed, nominated, unschedulable, evicted, released, expired, phase-changed, room-held, cancelled,
    /// suspended, resumed, reprioritised
    #[arg(long = "outcome", value_name = "OUTCOME,...", value_delimiter = ',', value_parser = values::outcome)]
    outcomes: Vec<i32>,
    /// Every kind of record, not only the usual ones
    #[arg(long, conflicts_with = "outcomes")]
    all_outcomes: bool,
}

impl From<Outcomes> for Vec<i32> {
    fn from(flags: Outcomes) -> Self {
        if flags.all_outcomes { values::every_outcome() } else { flags.outcomes }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Export {
    Table,
    Json,
    Yaml,
    Jsonl,
    Csv,
}

pub(crate) async fn history(options: History, Session { client, cluster, .. }: Session) -> Result<Exit> {
    if options.since.zip(options.until).is_some_and(|(since, until)| since.seconds > until.seconds) {
        output::note("warning: --since is after --until, so nothing can match");
    }
    let request = v1::ListDecisionsRequest {
        cluster: if options.all_clusters { String::new() } else { cluster },
        namespace: options.namespace.unwrap_or_default(),
        pod: options.pod.unwrap_or_default(),
        group: options.group.unwrap_or_default(),
        node: options.node.unwrap_or_default(),
        outcomes: options.outcomes.into(),
        caller: options.caller.unwrap_or_default(),
        request_id: options.request_id.unwrap_or_default(),
        start_time: options.since,
        end_time: options.until,
        ..Default::default()
    };
    let mut pages = Pages { client, request, left: options.limit, ended: false };
    match options.format {
        Export::Table => print_whole(&mut pages, Format::Table).await,
        Export::Json => print_whole(&mut pages, Format::Json).await,
        Export::Yaml => print_whole(&mut pages, Format::Yaml).await,
        export => print_by_page(&mut pages, export).await,
    }?;
    if !pages.ended {
        output::note(format_args!("Stopped at {}; --limit all gives the rest.", options.limit));
    }
    Ok(Exit::Done)
}

struct Pages {
    client: Client,
    request: v1::ListDecisionsRequest,
    left: usize,
    ended: bool,
}

impl Pages {
    async fn next(&mut self) -> Result<Option<Vec<v1::Decision>>> {
        if self.ended || self.left == 0 {
            return Ok(None);
        }
        self.request.page_size = self.left.min(PAGE_SIZE as usize) as i32;
        let page = self.client.list_decisions(self.request.clone()).await?;
        self.left = self.left.saturating_sub(page.decisions.len());
        self.ended = page.next_page_token.is_empty();
        self.request.page_token = page.next_page_token;
        Ok(Some(page.decisions))
    }
}

async fn print_whole(pages: &mut Pages, format: Format) -> Result<()> {
    let mut progress = Progress::start("reading history");
    let mut decisions = Vec::new();
    while let Some(page) = pages.next().await? {
        decisions.extend(page);
        progress.update(decisions.len() as u64, None);
    }
    drop(progress);
    let all = v1::ListDecisionsResponse { decisions, next_page_token: pages.request.page_token.clone() };
    Output { format }.print(&all, |out| tables::history(&all.decisions).write_or_note(out, "decisions match"))
}

/// Keeps one page in memory at a time, so an export may be of any size.
async fn print_by_page(pages: &mut Pages, export: Export) -> Result<()> {
    let out = &mut output::stdout();
    let mut page = pages.next().await?;
    if export == Export::Csv {
        csv::write_header(out)?;
    }
    while let Some(decisions) = page {
        match export {
            Export::Csv => csv::write_rows(out, &decisions)?,
            _ => decisions.iter().try_for_each(|decision| output::json_line(out, decision))?,
        }
        page = pages.next().await?;
    }
    Ok(out.flush()?)
}
