use std::io::{self, Write};

use super::text::printable;

/// Aligned columns. A column that is empty in every row is left out, and any other empty cell shows a dash.
pub(crate) struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new(header: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self { header: printable_row(header), rows: Vec::new() }
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item: AsRef<str>>) {
        let row = printable_row(cells);
        debug_assert_eq!(row.len(), self.header.len());
        self.rows.push(row);
    }

    /// With no rows, says on standard error that there are no `items`.
    pub(crate) fn write_or_note(&self, out: &mut impl Write, items: &str) -> io::Result<()> {
        if self.rows.is_empty() {
            super::note(format_args!("No {items}."));
        }
        self.write(out)
    }

    pub(crate) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let columns: Vec<_> = (0..self.header.len())
            .map(|column| (column, width(column)))
            .filter(|&(_, width)| width > 0)
            .map(|(column, width)| (column, width.max(self.header[column].len())))
            .collect();
        let Some((&(last, _), padded)) = columns.split_last() else { return Ok(()) };
        for row in std::iter::once(&self.header).chain(&self.rows) {
            let cell = |column: usize| if row[column].is_empty() { "-" } else { &row[column] };
            for &(column, width) in padded {
                write!(out, "{}{}", cell(column), " ".repeat(width + 2 - cell(column).chars().count()))?;
            }
            writeln!(out, "{}", cell(last))?;
        }
        Ok(())
    }
}

fn printable_row(cells: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    cells.into_iter().map(|cell| printable(cell.as_ref()).into_owned()).collect()
}

#[test]
fn a_table_aligns_drops_empty_columns_and_defuses_escapes() {
    let mut table = Table::new(["POD", "GROUP", "NODE", "NOTE"]);
    table.row(["ml/train", "", "a", "\x1b[2Jgone\n"]);
    table.row(["é", "", "", "fine"]);
    let mut out = Vec::new();
    table.write(&mut out).unwrap();
    let expected = "POD       NODE  NOTE\nml/train  a     \\u{1b}[2Jgone\\n\né         -     fine\n";
    assert_eq!(String::from_utf8(out).unwrap(), expected);
}
