//! CSV that is safe to open in a spreadsheet.

use std::io::{self, Write};

use berth_client::v1;

use super::text;

type Column = (&'static str, fn(&v1::Decision) -> String);

const COLUMNS: &[Column] = &[
    ("id", |it| it.id.clone()),
    ("time", |it| text::instant(it.time).map(|time| time.to_string()).unwrap_or_default()),
    ("cluster", |it| it.cluster.clone()),
    ("pod", |it| it.pod.clone()),
    ("uid", |it| it.uid.clone()),
    ("group", |it| it.group.clone()),
    ("outcome", |it| text::outcome(it.outcome())),
    ("reason", |it| text::reason(it.reason())),
    ("node", |it| it.node.clone()),
    ("score", |it| it.candidates.first().map(|best| best.total.to_string()).unwrap_or_default()),
    ("victims", |it| it.victims.join(" ")),
    ("preemptor", |it| it.preemptor.clone()),
    ("phase", |it| it.phase.map(|_| text::phase(it.phase())).unwrap_or_default()),
    ("message", |it| it.message.clone()),
    ("caller", |it| provenance(it, |of| of.caller.clone())),
    ("request_id", |it| provenance(it, |of| of.request_id.clone())),
    ("trace_id", |it| provenance(it, |of| of.trace_id.clone())),
    ("profile_version", |it| provenance(it, |of| of.profile_version.to_string())),
];

fn provenance(decision: &v1::Decision, field: fn(&v1::Provenance) -> String) -> String {
    decision.provenance.as_ref().map(field).unwrap_or_default()
}

pub(crate) fn write_header(out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}", COLUMNS.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(","))
}

pub(crate) fn write_rows(out: &mut impl Write, decisions: &[v1::Decision]) -> io::Result<()> {
    write_cells(out, decisions.iter().map(|decision| COLUMNS.iter().map(|(_, cell)| cell(decision))))
}

pub(crate) fn write_cells(
    out: &mut impl Write,
    cells: impl Iterator<Item: IntoIterator<Item = String>>,
) -> io::Result<()> {
    // Quoting every cell keeps it whole where a spreadsheet splits on semicolons.
    let mut rows = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    for row in cells {
        rows.write_record(row.into_iter().map(|cell| defused(&cell)))?;
    }
    out.write_all(&rows.into_inner().map_err(|error| error.into_error())?)
}

/// A leading apostrophe makes a spreadsheet show a formula instead of running it.
fn defused(cell: &str) -> String {
    let cell = text::printable(cell);
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell.into_owned() }
}

#[test]
fn no_cell_can_start_a_formula_or_a_new_line() {
    for (cell, expected) in
        [("=1+1", "'=1+1"), (" @SUM(A1)", "' @SUM(A1)"), ("\t=1", "\\t=1"), ("a-b\r\n", "a-b\\r\\n")]
    {
        assert_eq!(defused(cell), expected);
    }
}
