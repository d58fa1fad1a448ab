//! Results go to standard output; warnings, notes and progress go to standard error.

pub(crate) mod csv;
mod progress;
mod table;
pub(crate) mod text;

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal as _, Write};

use anyhow::Result;
use clap::{Args, ValueEnum};
pub(crate) use progress::Progress;
use serde::Serialize;
pub(crate) use table::Table;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Table,
    Json,
    Yaml,
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Output {
    /// How to print the result
    #[arg(short = 'o', long = "output", global = true, value_enum, default_value = "table")]
    pub(crate) format: Format,
}

pub(crate) type Out = BufWriter<io::StdoutLock<'static>>;

pub(crate) fn stdout() -> Out {
    BufWriter::with_capacity(1 << 16, io::stdout().lock())
}

impl Output {
    /// A reader that goes away is no error, so that `| head` leaves the command's exit status as it is.
    pub(crate) fn print<T: Serialize>(self, value: &T, table: impl FnOnce(&mut Out) -> io::Result<()>) -> Result<()> {
        let out = &mut stdout();
        let written = match self.format {
            Format::Table => table(out),
            Format::Json if io::stdout().is_terminal() => {
                serde_json::to_writer_pretty(&mut *out, value).map_err(io::Error::from).and_then(|()| writeln!(out))
            }
            Format::Json => json_line(out, value),
            Format::Yaml => yaml(out, value),
        };
        match written.and_then(|()| out.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }
}

pub(crate) fn json_line(out: &mut Out, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

pub(crate) fn yaml(out: &mut Out, value: &impl Serialize) -> io::Result<()> {
    out.write_all(serde_saphyr::to_string(value).map_err(io::Error::other)?.as_bytes())
}

/// Writes one line, with any control characters in users' text escaped.
pub(crate) fn line(out: &mut impl Write, line: impl Display) -> io::Result<()> {
    writeln!(out, "{}", text::printable(&line.to_string()))
}

pub(crate) fn note(note: impl Display) {
    // With standard error closed, there is nobody left to tell.
    let _ = line(&mut io::stderr().lock(), note);
}

pub(crate) fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
}

pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Prints an error, and what to try next where that is known.
pub(crate) fn report(error: &anyhow::Error) {
    note(format_args!("error: {error:#}"));
    match error.downcast_ref::<berth_client::Error>() {
        Some(berth_client::Error::Unreachable { .. }) => {
            note("Start a server with `berth serve`, or point to one with --server or BERTH_SERVER.");
            note("If it serves TLS, use an https:// address or --tls-ca.");
        }
        Some(error) if error.code() == tonic::Code::Unauthenticated => {
            note("Give a token with --token-file or BERTH_TOKEN, or a certificate with --tls-cert and --tls-key.");
        }
        _ => {}
    }
}
