//! Finds the header and the rows in a CSV file, however it was saved.

use csv::{ReaderBuilder, StringRecord, Trim};

const SEPARATORS: [u8; 3] = *b",;\t";
/// How far down the header may be.
pub(super) const HEADER_WITHIN: usize = 100;

pub(super) struct Row {
    /// From 1.
    pub(super) line: usize,
    pub(super) cells: StringRecord,
}

pub(super) struct Sheet<'a> {
    pub(super) header: Row,
    pub(super) separator: u8,
    body: &'a str,
}

impl<'a> Sheet<'a> {
    /// The header is the first line with two known headings. Lines must end in `\n` alone.
    pub(super) fn find(text: &'a str, is_heading: impl Fn(&str) -> bool) -> Option<Self> {
        let mut end = 0;
        text.split_inclusive('\n').zip(1..=HEADER_WITHIN).find_map(|(content, line)| {
            end += content.len();
            SEPARATORS.into_iter().find_map(|separator| {
                let cells = records(content, separator).next()?;
                let is_header = cells.iter().filter(|cell| is_heading(cell)).count() >= 2;
                is_header.then(|| Self { header: Row { line, cells }, separator, body: &text[end..] })
            })
        })
    }

    /// The rows below the header that are not empty.
    pub(super) fn rows(&self) -> impl Iterator<Item = Row> {
        let bytes = self.body.as_bytes();
        let (mut line, mut counted) = (self.header.line + 1, 0);
        let filled = records(self.body, self.separator).filter(|cells| cells.iter().any(|cell| !cell.is_empty()));
        filled.map(move |cells| {
            // A record's position is before any blank lines that precede it.
            let position = cells.position().map_or(counted, |position| position.byte() as usize);
            let start = position + bytes[position..].iter().take_while(|byte| **byte == b'\n').count();
            line += bytes[counted..start].iter().filter(|byte| **byte == b'\n').count();
            counted = start;
            Row { line, cells }
        })
    }
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    // A flexible reader of valid text in memory has no way to fail.
    builder.from_reader(text.as_bytes()).into_records().map_while(Result::ok)
}
