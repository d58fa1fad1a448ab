//! `sql`: psql on the private database, as a role that can only read.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use berth_embedded::{Embedded, Reader};
use clap::Args;

use crate::Exit;

#[derive(Args)]
pub(crate) struct Sql {
    /// A query [default: read them from the terminal or standard input]
    query: Option<String>,
    /// Where the private database keeps its files, as for `berth serve`
    #[arg(long, env = "BERTH_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Print the rows as CSV
    #[arg(long)]
    csv: bool,
}

pub(crate) fn sql(Sql { query, data_dir, csv }: Sql) -> Result<Exit> {
    let reader = Reader::open(&data_dir.unwrap_or_else(Embedded::default_dir))?;
    let mut psql = reader.psql();
    psql.args(csv.then_some("--csv")).args(query.iter().flat_map(|query| ["--command", query]));
    let status = psql.status().context("cannot run psql")?;
    Ok(if status.success() { Exit::Done } else { Exit::Failed })
}
