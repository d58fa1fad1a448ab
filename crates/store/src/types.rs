//! Berth's values as Postgres takes and gives them.

use berth_engine::Time;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArgumentBuffer, PgHasArrayType, PgRow, PgTypeInfo, PgValueRef};
use sqlx::{Decode, Encode, Postgres, Row, Type};

use crate::Result;

/// The key of a cluster's rows: 63 bits of the hash of its name.
pub(crate) fn cluster_id(name: &str) -> i64 {
    (prefix(blake3::hash(name.as_bytes()).as_bytes()) >> 1).cast_signed()
}

pub(crate) fn prefix(hash: &[u8; 32]) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|index| hash[index]))
}

/// A counter as a `bigint`. Only a caller's guess at one can be out of range.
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
        Ok(self.try_get::<Timestamp, _>(column)?.0)
    }
}

/// A `timestamptz`, in the binary format only.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timestamp(pub(crate) Time);

impl Timestamp {
    /// 2000-01-01, from which Postgres counts.
    const POSTGRES_EPOCH: i64 = 946_684_800_000_000;
    /// The years 1 to 9999, well within what Postgres takes.
    const RANGE: (i64, i64) = (-62_135_596_800_000_000, 253_402_300_799_999_999);

    pub(crate) fn to_postgres(self) -> i64 {
        self.0.0.clamp(Self::RANGE.0, Self::RANGE.1) - Self::POSTGRES_EPOCH
    }
}

impl Type<Postgres> for Timestamp {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(sqlx::postgres::types::Oid(1184))
    }
}

impl PgHasArrayType for Timestamp {
    fn array_type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(sqlx::postgres::types::Oid(1185))
    }
}

impl Encode<'_, Postgres> for Timestamp {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        Encode::<Postgres>::encode(self.to_postgres(), buffer)
    }
}

impl Decode<'_, Postgres> for Timestamp {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        Ok(Self(Time(<i64 as Decode<Postgres>>::decode(value)?.saturating_add(Self::POSTGRES_EPOCH))))
    }
}
