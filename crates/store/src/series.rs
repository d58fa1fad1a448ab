//! Many alike refusals as one row of `berth.decision_series`, and back.
//!
//! A few bytes of a request can stand for 200,000 numbered pods. Refusing them should not cost a row each.

use std::ops::{Range, RangeInclusive};

use berth_engine::{Decision, DecisionId, Key, Outcome};
use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::decision_row::{DecisionRow, Record};
use crate::entry::Entry;
use crate::error::Result;
use crate::format::{Detail, key_text};

/// Fewer are stored a row each, so that this table stays small beside the other.
const SHORTEST: usize = 256;

/// What [`Series::read`] needs beyond a record's columns, from `berth.decision_series d`.
pub(crate) const SERIES_COLUMNS: &str = "d.first_number, d.count";

/// A name without its number, and the number. `None` if writing the number would not give the name back.
pub(crate) fn split_number(name: &str) -> Option<(&str, i32)> {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = &name[stem.len()..];
    Some((stem, digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with('0'))?))
}

/// The positions of each series among a command's decisions. The first decision is in none, since other rows point to it.
pub(crate) fn find_series(decisions: &[Decision]) -> impl Iterator<Item = Range<usize>> {
    let candidates = decisions.get(1..).filter(|rest| rest.len() >= SHORTEST).unwrap_or_default();
    let mut end = 1;
    let positions = candidates.chunk_by(is_next).map(move |alike| {
        end += alike.len();
        end - alike.len()..end
    });
    positions.filter(|positions| positions.len() >= SHORTEST)
}

fn is_next(earlier: &Decision, later: &Decision) -> bool {
    fn numbered(decision: &Decision) -> Option<(&str, &str, i64)> {
        let pod = decision.pod.as_ref().filter(|_| decision.outcome == Outcome::Unschedulable)?;
        let (stem, number) = split_number(&pod.name).filter(|_| decision.node.is_none())?;
        Some((&pod.namespace, stem, number.into()))
    }
    numbered(earlier).is_some_and(|(namespace, stem, number)| numbered(later) == Some((namespace, stem, number + 1)))
        && earlier.group == later.group
        && Detail::of(earlier) == Detail::of(later)
}

pub(crate) struct SeriesRow {
    /// The first decision's, with the stem for its pod.
    pub(crate) row: DecisionRow,
    first_number: i32,
    pub(crate) count: i32,
}

impl SeriesRow {
    /// `positions` are from [`find_series`].
    pub(crate) fn of(entry: &Entry, positions: Range<usize>) -> Self {
        let pod = entry.effects.decisions[positions.start].pod.as_ref().map(key_text).unwrap_or_default();
        let (stem, first_number) = split_number(&pod).unwrap_or_default();
        let row = DecisionRow { pod: Some(stem.into()), ..DecisionRow::of(entry, positions.start) };
        Self { row, first_number, count: positions.len() as i32 }
    }

    pub(crate) fn read(row: &PgRow) -> Result<Self> {
        let (first_number, count) = (row.try_get("first_number")?, row.try_get("count")?);
        Ok(Self { row: DecisionRow::read(row)?, first_number, count })
    }

    /// As [`DecisionRow::write_tuple`].
    pub(crate) fn write_tuple(&self, cluster: i64, out: &mut Vec<u8>) {
        self.row.write_tuple_and(cluster, &[self.first_number, self.count], out);
    }
}

/// A series that has been read.
pub(crate) struct Series {
    first: Record,
    first_number: i64,
    count: u32,
}

impl Series {
    pub(crate) fn read(cluster: &str, row: &PgRow) -> Result<Self> {
        let (first_number, count): (i32, i32) = (row.try_get("first_number")?, row.try_get("count")?);
        Ok(Self { first: Record::read(cluster, row)?, first_number: first_number.into(), count: count.unsigned_abs() })
    }

    /// The id of the decision about the pod with this number, which it must have.
    pub(crate) fn id_of(&self, number: i32) -> DecisionId {
        let step = (i64::from(number) - self.first_number) as u32;
        DecisionId { position: self.first.id.position.saturating_add(step), ..self.first.id }
    }

    /// Those of its decisions that have these ids, oldest first.
    pub(crate) fn within(self, ids: &RangeInclusive<DecisionId>) -> impl DoubleEndedIterator<Item = Record> + use<> {
        let first = self.first.id;
        let steps_before = |id: &DecisionId, is_included: bool| match id.revision.cmp(&first.revision) {
            std::cmp::Ordering::Less => 0,
            std::cmp::Ordering::Equal => {
                id.position.saturating_add(is_included.into()).saturating_sub(first.position).min(self.count)
            }
            std::cmp::Ordering::Greater => self.count,
        };
        (steps_before(ids.start(), false)..steps_before(ids.end(), true)).map(move |step| self.record(step))
    }

    fn record(&self, step: u32) -> Record {
        let mut record = self.first.clone();
        let numbered =
            |stem: Key| stem.sibling(&format!("{}{}", stem.name, self.first_number + i64::from(step)).into());
        record.id.position = record.id.position.saturating_add(step);
        record.decision.id = Some(record.id);
        record.decision.pod = record.decision.pod.take().map(numbered);
        record
    }
}
