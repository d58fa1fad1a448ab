//! Berth's values as Postgres takes and gives them.

use berth_engine::Time;
use jiff_sqlx::{Timestamp, ToSqlx};
use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::error::Result;

/// The key of a cluster's rows: 63 bits of the hash of its name.
pub(crate) fn cluster_id(name: &str) -> i64 {
    (prefix(blake3::hash(name.as_bytes()).as_bytes()) >> 1).cast_signed()
}

pub(crate) fn prefix(hash: &[u8; 32]) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|index| hash[index]))
}

/// A counter as a `bigint`. Only one that a caller gave can be out of range.
pub(crate) fn bigint(value: u64) -> i64 {
    i64::try_from(value).unwrap_or(i64::MAX)
}

pub(crate) fn integer(value: u32) -> i32 {
    i32::try_from(value).unwrap_or(i32::MAX)
}

pub(crate) trait Columns {
    fn counter(&self, column: &str) -> Result<u64>;
    fn time(&self, column: &str) -> Result<Time>;
}

impl Columns for PgRow {
    fn counter(&self, column: &str) -> Result<u64> {
        Ok(self.try_get::<i64, _>(column)?.cast_unsigned())
    }

    fn time(&self, column: &str) -> Result<Time> {
        Ok(engine_time(self.try_get(column)?))
    }
}

/// A time as a `timestamptz`, within the years 1 to 9999. Only a caller's filter can be beyond them.
pub(crate) fn timestamp(time: Time) -> Timestamp {
    const YEAR_ONE: i64 = -62_135_596_800_000_000;
    jiff::Timestamp::from_microsecond(time.0.max(YEAR_ONE)).unwrap_or(jiff::Timestamp::MAX).to_sqlx()
}

pub(crate) fn engine_time(timestamp: Timestamp) -> Time {
    Time(timestamp.to_jiff().as_microsecond())
}

/// Text as an SQL literal. Hex digits need no quoting rules.
pub(crate) fn text(value: &str) -> String {
    let hex: String = value.bytes().map(|byte| format!("{byte:02x}")).collect();
    format!("convert_from(decode('{hex}', 'hex'), 'UTF8')")
}

/// One field of each row, as an array to bind.
pub(crate) fn column<'a, R, T>(rows: &'a [R], field: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}
