//! `watch`.

use std::io::{self, Write as _};

use anyhow::Result;
use berth_client::v1;
use clap::Args;

use super::history::Outcomes;
use crate::Exit;
use crate::connection::Session;
use crate::output::{self, Format, Out, Output, text};

#[derive(Args)]
pub(crate) struct Watch {
    /// Resume after this cursor [default: start now]
    #[arg(long)]
    cursor: Option<String>,
    /// Start at the oldest record that is kept
    #[arg(long, conflicts_with = "cursor")]
    from_start: bool,
    #[command(flatten)]
    outcomes: Outcomes,
    /// Stop once at least this many decisions are printed
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn watch(options: Watch, Session { client, cluster, .. }: Session) -> Result<Exit> {
    let mut watch = client.watch(v1::WatchPlacementsRequest {
        cluster,
        cursor: options.cursor.unwrap_or_default(),
        outcomes: options.outcomes.into(),
        from_start: options.from_start,
    });
    let out = &mut output::stdout();
    let mut response = watch.next().await?;
    output::note(format_args!("Watching from cursor {}", response.cursor));
    let mut printed = 0;
    loop {
        write(out, options.output.format, &response)?;
        printed += response.decisions.len();
        if options.count.is_some_and(|count| printed >= count) {
            output::note(format_args!("Resume with --cursor {}", watch.cursor()));
            return Ok(Exit::Done);
        }
        response = watch.next().await.inspect_err(|error| {
            if !error.is_cursor_expired() {
                output::note(format_args!("Resume with --cursor {}", watch.cursor()));
            }
        })?;
    }
}

/// JSON and YAML show every response, bookmarks included, so that a script can keep the cursor.
fn write(out: &mut Out, format: Format, response: &v1::WatchPlacementsResponse) -> io::Result<()> {
    match format {
        Format::Json => output::json_line(out, response)?,
        Format::Yaml => writeln!(out, "---").and_then(|()| output::yaml(out, response))?,
        Format::Table => {
            for it in &response.decisions {
                let (time, outcome, subject) = (text::time(it.time), text::outcome(it.outcome()), text::subject(it));
                let row = format!("{time}  {outcome:13}  {subject:32}  {:16}  {}", it.node, text::detail(it));
                output::line(out, row.trim_end())?;
            }
        }
    }
    out.flush()
}
