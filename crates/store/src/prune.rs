//! Removes old history.
//!
//! History always begins at a checkpoint, so every retained decision can still be explained. Moving that beginning is
//! one small update. The rows before it are then deleted in short transactions that lock nothing a commit needs.

use berth_engine::Time;

use crate::connection::{Pool, Store};
use crate::error::Result;
use crate::head::Head;
use crate::types::{Columns, bigint, cluster_id, timestamp};

/// Deletes a step of decisions, oldest first, and carries the placements among them over for the placements view.
const DELETE_DECISIONS: &str = "
    WITH step_end AS MATERIALIZED (
        (SELECT revision, position FROM berth.decision_rows WHERE cluster = $1 AND revision <= $2
            ORDER BY revision, position OFFSET 5000 LIMIT 1)
        UNION ALL
        (SELECT revision, position FROM berth.decision_blocks WHERE cluster = $1 AND revision <= $2
            ORDER BY revision, position OFFSET 80 LIMIT 1)
        UNION ALL
        SELECT $2, 2147483647
        ORDER BY 1, 2 LIMIT 1
    ), single AS (
        DELETE FROM berth.decision_rows WHERE cluster = $1 AND revision <= (SELECT revision FROM step_end)
            AND (revision, position) <= ((SELECT revision FROM step_end), (SELECT position FROM step_end))
        RETURNING revision, time, position, outcome, pod, pod_group, node
    ), blocks AS (
        DELETE FROM berth.decision_blocks WHERE cluster = $1 AND revision <= (SELECT revision FROM step_end)
            AND (revision, position) <= ((SELECT revision FROM step_end), (SELECT position FROM step_end))
        RETURNING revision, time, position, outcomes, pods, pod_groups, nodes
    ), gone AS (
        TABLE single
        UNION ALL
        SELECT revision, time, position + n::integer - 1, outcome, pod, pod_group, node
        FROM blocks, unnest(outcomes, pods, pod_groups, nodes) WITH ORDINALITY AS d (outcome, pod, pod_group, node, n)
    ), last AS (
        SELECT DISTINCT ON (pod) * FROM gone WHERE pod IS NOT NULL AND outcome IN ('placed', 'released', 'expired')
        ORDER BY pod, revision DESC, position DESC
    ), ended AS (
        DELETE FROM berth.pruned_placements
        WHERE cluster = $1 AND pod = ANY (ARRAY(SELECT pod FROM last WHERE outcome <> 'placed'))
    ), standing AS (
        INSERT INTO berth.pruned_placements
        SELECT $1, revision, time, position, pod, pod_group, node FROM last WHERE outcome = 'placed'
        ON CONFLICT (cluster, pod) DO UPDATE SET (revision, time, position, pod_group, node) =
            (excluded.revision, excluded.time, excluded.position, excluded.pod_group, excluded.node)
    )
    SELECT FROM gone LIMIT 1";

const DELETE_BLOCK_NAMES: &str = "
    DELETE FROM berth.block_names WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM berth.block_names WHERE cluster = $1 AND revision <= $2 LIMIT 5000))
    RETURNING true";

const DELETE_BATCHES: &str = "
    DELETE FROM berth.batches WHERE cluster = $1 AND last_revision = ANY (ARRAY(
        SELECT last_revision FROM berth.batches WHERE cluster = $1 AND last_revision <= $2
        ORDER BY last_revision LIMIT 500))
    RETURNING last_revision";

const DELETE_CHECKPOINT: &str = "
    DELETE FROM berth.checkpoints WHERE cluster = $1
        AND revision = (SELECT min(revision) FROM berth.checkpoints WHERE cluster = $1 AND revision < $2)
    RETURNING revision";

impl Store {
    /// Prunes history from before `cutoff`, and returns the last revision that is gone.
    ///
    /// It stops at the last checkpoint if that is no older than `tolerated`, and otherwise makes one at the cutoff.
    /// Replicas may do this at the same time, and a run that is cut short is finished by the next.
    pub async fn prune(&self, cluster: &str, cutoff: Time, tolerated: Time) -> Result<u64> {
        let id = cluster_id(cluster);
        if let Some(start) = self.new_start(cluster, cutoff, tolerated).await? {
            self.count_usage(cluster, start.revision, start.time).await?;
            let sql = "UPDATE berth.clusters SET pruned_through = $2, anchor = $3 WHERE id = $1 AND pruned_through < $2
                       AND EXISTS (SELECT FROM berth.checkpoints WHERE (cluster, revision, hash) = ($1, $2, $3))";
            self.fetch(Pool::Audit, sqlx::query(sql).bind(id).bind(bigint(start.revision)).bind(start.hash)).await?;
        }
        for delete in [DELETE_DECISIONS, DELETE_BLOCK_NAMES, DELETE_BATCHES, DELETE_CHECKPOINT] {
            while self.delete_step(id, delete).await? {}
        }
        Ok(self.existing_cluster(cluster).await?.pruned_through)
    }

    /// Forgets request ids from before `cutoff`. A retry that comes later is a new request.
    pub async fn prune_requests(&self, cutoff: Time) -> Result<()> {
        let sql = "DELETE FROM berth.requests WHERE ctid = ANY (ARRAY(
                       SELECT ctid FROM berth.requests WHERE created < $1 ORDER BY created LIMIT 1000
                       FOR UPDATE SKIP LOCKED))
                   RETURNING true";
        while !self.fetch(Pool::Audit, sqlx::query(sql).bind(timestamp(cutoff))).await?.is_empty() {}
        Ok(())
    }

    /// The checkpoint at which history should begin from now on.
    async fn new_start(&self, cluster: &str, cutoff: Time, tolerated: Time) -> Result<Option<Head>> {
        let last_before = async |sql: &'static str| {
            let query = sqlx::query(sql).bind(cluster_id(cluster)).bind(timestamp(cutoff));
            self.fetch_optional(Pool::Audit, query).await?.as_ref().map(Head::read).transpose()
        };
        let batch = "SELECT last_revision AS revision, last_time AS time, hash FROM berth.batches
                     WHERE cluster = $1 AND last_time < $2 ORDER BY last_time DESC, last_revision DESC LIMIT 1";
        let checkpoint = "SELECT revision, time, hash FROM berth.checkpoints WHERE cluster = $1 AND time < $2
                          ORDER BY revision DESC LIMIT 1";
        let Some(batch) = last_before(batch).await? else { return Ok(None) };
        let checkpoint = last_before(checkpoint).await?;
        if checkpoint.is_some_and(|checkpoint| checkpoint.time >= tolerated || checkpoint.revision >= batch.revision) {
            return Ok(checkpoint);
        }
        self.checkpoint(cluster, &batch).await?;
        Ok(Some(batch))
    }

    /// Returns whether it deleted anything. It does nothing while another replica prunes the cluster.
    async fn delete_step(&self, cluster: i64, delete: &'static str) -> Result<bool> {
        let mut session = self.begin(Pool::Audit).await?;
        let lock = "SELECT pruned_through FROM berth.clusters WHERE id = $1 AND pg_try_advisory_xact_lock($1)";
        let deleted = match session.fetch_optional(sqlx::query(lock).bind(cluster)).await? {
            Some(row) => {
                let through = bigint(row.counter("pruned_through")?);
                !session.fetch(sqlx::query(delete).bind(cluster).bind(through)).await?.is_empty()
            }
            None => false,
        };
        session.finish().await?;
        Ok(deleted)
    }
}
