//! Replicas, and the leases that give each cluster one owner (the column `holder`). The database's clock times them.
//!
//! Only replicas of the database's stored format take leases. A newer one stands by until the last of those has gone,
//! and an older one is refused: `migrations/0005_formats.sql` has the rules.
//!
//! Every write here is a single message, so a replica that freezes never keeps a lock that its successor needs.

use std::time::Duration;

use sqlx::Row;
use sqlx::postgres::PgRow;
use uuid::Uuid;

use crate::connection::{Pool, Store};
use crate::error::{Error, Result};
use crate::format::FORMAT;
use crate::types::{Columns, cluster_id, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    pub id: Uuid,
    /// Where other replicas reach it.
    pub address: String,
    /// The stored format that it writes, and the newest that it reads.
    pub format: i32,
}

impl Replica {
    /// With a fresh id, and this version's format.
    pub fn new(address: impl Into<String>) -> Self {
        Self { id: Uuid::new_v4(), address: address.into(), format: FORMAT }
    }

    pub(crate) fn read(row: &PgRow) -> Result<Self> {
        let id = Uuid::try_parse(row.try_get("id")?).map_err(Error::corrupt)?;
        Ok(Self { id, address: row.try_get("address")?, format: row.try_get("format")? })
    }

    fn announcement(&self, term: Duration) -> String {
        format!(
            "INSERT INTO berth.all_replicas VALUES ('{}', {}, clock_timestamp() + {}, {})
             ON CONFLICT (id) DO UPDATE SET expires = excluded.expires",
            self.id,
            text(&self.address),
            interval(term),
            self.format,
        )
    }
}

/// The right to write a cluster's log, until someone acquires it again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub cluster: String,
    pub owner: Uuid,
    pub epoch: u64,
}

impl Lease {
    pub const LONGEST: Duration = Duration::from_secs(600);
}

impl Store {
    /// Takes a lease that is free, expired or the replica's own. `None` if another replica has it, if this one stands
    /// by, or if there is no such cluster.
    ///
    /// It always raises the epoch and ends any transaction that is still writing, so the log cannot grow behind a
    /// load that follows.
    pub async fn acquire(&self, cluster: &str, replica: &Replica, term: Duration) -> Result<Option<Lease>> {
        let sql = format!(
            "{0}; SELECT epoch FROM (
                SELECT berth.acquire_lease({1}, id, {2}) AS epoch FROM berth.replicas WHERE id = '{3}'
             ) acquired WHERE epoch IS NOT NULL",
            replica.announcement(term),
            cluster_id(cluster),
            interval(term),
            replica.id,
        );
        let Some(row) = self.fetch_literal(Pool::Lease, sql).await?.pop() else { return Ok(None) };
        Ok(Some(Lease { cluster: cluster.into(), owner: replica.id, epoch: row.counter("epoch")? }))
    }

    /// Says that the replica is alive, and extends those of `leases` that nobody has taken. Returns these.
    pub async fn renew(&self, replica: &Replica, term: Duration, leases: &[Lease]) -> Result<Vec<Lease>> {
        let list = |number: fn(&Lease) -> String| leases.iter().map(number).collect::<Vec<_>>().join(",");
        let sql = format!(
            "{}; UPDATE berth.leases SET expires = clock_timestamp() + {}
             FROM unnest('{{{}}}'::bigint[], '{{{}}}'::bigint[]) WITH ORDINALITY AS owned (cluster, epoch, number)
             WHERE (leases.cluster, leases.epoch, holder) = (owned.cluster, owned.epoch, '{}') RETURNING number",
            replica.announcement(term),
            interval(term),
            list(|lease| cluster_id(&lease.cluster).to_string()),
            list(|lease| lease.epoch.to_string()),
            replica.id,
        );
        let rows = self.fetch_literal(Pool::Lease, sql).await?;
        rows.iter().map(|row| Ok(leases[row.counter("number")? as usize - 1].clone())).collect()
    }

    /// Lets a successor take over at once.
    pub async fn release(&self, lease: &Lease) -> Result<()> {
        let (cluster, Lease { owner, epoch, .. }) = (cluster_id(&lease.cluster), lease);
        let sql = format!(
            "UPDATE berth.leases SET holder = NULL WHERE (cluster, holder, epoch) = ({cluster}, '{owner}', {epoch})"
        );
        self.fetch_literal(Pool::Lease, sql).await.map(drop)
    }

    /// Releases all of a replica's leases and forgets it, along with any that died long ago.
    pub async fn retire(&self, replica: &Replica) -> Result<()> {
        let sql = format!(
            "DELETE FROM berth.all_replicas WHERE id = '{0}' OR expires < clock_timestamp() - interval '1 hour';
             UPDATE berth.leases SET holder = NULL WHERE holder = '{0}'",
            replica.id
        );
        self.fetch_literal(Pool::Lease, sql).await.map(drop)
    }

    /// Those that are alive and do not stand by, by id.
    pub async fn replicas(&self) -> Result<Vec<Replica>> {
        let sql = "SELECT id::text, address, format FROM berth.replicas WHERE expires > clock_timestamp() ORDER BY 1";
        self.fetch(Pool::Read, sqlx::query(sql)).await?.iter().map(Replica::read).collect()
    }
}

pub(crate) fn interval(span: Duration) -> String {
    format!("interval '{} ms'", span.as_millis())
}
