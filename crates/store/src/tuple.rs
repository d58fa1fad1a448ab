//! Rows as binary COPY takes them. The hash chain covers these bytes, so they are part of the stored format.

use berth_engine::Time;

use crate::entry::Origin;

/// 2000-01-01, from which Postgres counts microseconds.
const POSTGRES_EPOCH: i64 = 946_684_800_000_000;
const TEXT_OID: i32 = 25;

/// One row, which is appended field by field.
pub(crate) struct Tuple<'a>(&'a mut Vec<u8>);

impl<'a> Tuple<'a> {
    pub(crate) fn new(fields: i16, out: &'a mut Vec<u8>) -> Self {
        out.extend(fields.to_be_bytes());
        Self(out)
    }

    pub(crate) fn bigint(self, value: i64) -> Self {
        self.field(Some(&value.to_be_bytes()))
    }

    pub(crate) fn integer(self, value: i32) -> Self {
        self.field(Some(&value.to_be_bytes()))
    }

    /// The columns with which both a decision's row and a block begin.
    pub(crate) fn decision_start(
        self,
        cluster: i64,
        (revision, position): (i64, i32),
        origin: &Origin,
        engine_version: i32,
    ) -> Self {
        self.bigint(cluster)
            .bigint(revision)
            .time(origin.time)
            .bigint(origin.profile_version.cast_signed())
            .integer(position)
            .integer(engine_version)
    }

    fn time(self, time: Time) -> Self {
        self.bigint(time.0.saturating_sub(POSTGRES_EPOCH))
    }

    pub(crate) fn text(self, text: &str) -> Self {
        self.optional(Some(text))
    }

    pub(crate) fn optional(self, text: Option<&str>) -> Self {
        self.field(text.map(str::as_bytes))
    }

    /// A `text[]`.
    pub(crate) fn array<T: AsRef<str>>(self, items: &[Option<T>]) -> Self {
        let texts = items.iter().map(|item| item.as_ref().map(T::as_ref));
        let length = 20 + texts.clone().map(|text| 4 + text.map_or(0, str::len)).sum::<usize>();
        let has_nulls = items.iter().any(Option::is_none);
        // After the length: one dimension, the type, and so many items from the index 1.
        let header = [length as i32, 1, has_nulls.into(), TEXT_OID, items.len() as i32, 1];
        self.0.extend_from_slice(header.map(i32::to_be_bytes).as_flattened());
        texts.fold(self, Self::optional)
    }

    fn field(self, bytes: Option<&[u8]>) -> Self {
        self.0.extend(bytes.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
        self.0.extend_from_slice(bytes.unwrap_or_default());
        self
    }
}
