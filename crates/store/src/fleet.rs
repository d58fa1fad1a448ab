//! Jobs that wait for whichever of several clusters first has room.

use berth_engine::Time;
use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::connection::Lane;
use crate::types::{Columns, Timestamp};
use crate::{Result, Store};

/// It leaves the queue when a commit takes [`Claim::Job`](crate::Claim::Job), so it lands in exactly one cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FleetJob {
    pub id: String,
    pub body_hash: [u8; 32],
    pub created: Time,
    /// Why it still waits.
    pub note: String,
    /// Opaque to the store.
    pub spec: Vec<u8>,
}

impl Store {
    /// Returns whether the job is new. One that already waits under this id is left as it is.
    pub async fn enqueue_job(&self, job: &FleetJob) -> Result<bool> {
        let sql = "INSERT INTO berth.fleet_jobs VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING
                   RETURNING berth.commit_durably()::text";
        let query = sqlx::query(sql).bind(&job.id).bind(job.body_hash).bind(Timestamp(job.created));
        Ok(self.fetch_optional(Lane::Write, query.bind(&job.note).bind(&job.spec)).await?.is_some())
    }

    /// Oldest first.
    pub async fn jobs(&self) -> Result<Vec<FleetJob>> {
        let query = sqlx::query("SELECT * FROM berth.fleet_jobs ORDER BY created, id");
        self.fetch(Lane::Read, query).await?.iter().map(read_job).collect()
    }

    pub async fn note_job(&self, id: &str, note: &str) -> Result<()> {
        let query = sqlx::query("UPDATE berth.fleet_jobs SET note = $2 WHERE id = $1 AND note <> $2");
        self.fetch(Lane::Write, query.bind(id).bind(note)).await.map(drop)
    }

    /// Returns whether the job was still waiting.
    pub async fn cancel_job(&self, id: &str) -> Result<bool> {
        let query = sqlx::query("DELETE FROM berth.fleet_jobs WHERE id = $1 RETURNING berth.commit_durably()::text");
        Ok(self.fetch_optional(Lane::Write, query.bind(id)).await?.is_some())
    }
}

fn read_job(row: &PgRow) -> Result<FleetJob> {
    Ok(FleetJob {
        id: row.try_get("id")?,
        body_hash: row.try_get("body_hash")?,
        created: row.time("created")?,
        note: row.try_get("note")?,
        spec: row.try_get("spec")?,
    })
}
