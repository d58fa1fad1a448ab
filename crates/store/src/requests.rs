//! Request ids, each with the first reply that it got.

use bytes::Bytes;
use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::connection::{Pool, Store};
use crate::error::Result;
use crate::frames;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub id: String,
    /// Tells a retry from another request under the same id.
    pub body_hash: [u8; 32],
    /// The revision of its command, if it took one. History finds a request's decisions by it.
    pub revision: Option<u64>,
    /// Opaque to the store.
    pub reply: Bytes,
}

impl Store {
    /// Those of the ids that have been answered, in no particular order.
    pub async fn requests(&self, ids: &[&str]) -> Result<Vec<Request>> {
        // A join keeps to the index, even under a plan that was cached while the table was empty.
        let sql = "SELECT found.* FROM unnest($1::text[]) AS wanted (id),
                   LATERAL (SELECT id, body_hash, revision, reply FROM berth.requests WHERE id = wanted.id LIMIT 1) found";
        // Scheduling waits for this, so it must not queue behind readers of history.
        self.fetch(Pool::Write, sqlx::query(sql).bind(ids)).await?.iter().map(read_request).collect()
    }
}

fn read_request(row: &PgRow) -> Result<Request> {
    Ok(Request {
        id: row.try_get("id")?,
        body_hash: row.try_get("body_hash")?,
        revision: row.try_get::<Option<i64>, _>("revision")?.map(i64::cast_unsigned),
        reply: frames::decompress(row.try_get("reply")?)?.into(),
    })
}
