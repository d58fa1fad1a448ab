//! Usage by queue, hour by hour or day by day. One pass over the sums gives every period.

use std::collections::BTreeMap;

use berth_engine::Time;
use sqlx::Row;

use crate::connection::Store;
use crate::error::Result;

/// The widths that sums are kept at, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i64)]
pub enum Period {
    Hour = 3_600_000_000,
    Day = 86_400_000_000,
}

/// Of one queue in one period.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PeriodUsage {
    /// Of the resource, in the unit of its requests: cores, devices or bytes.
    pub hours: f64,
    pub runs: u64,
    pub wait_seconds: f64,
    pub evictions: u64,
}

/// For each queue: with the index -1, what it had at the start, and then how that changed in each period. `added` is the
/// use that those changes account for within their own period. Every run asks for one of `pods`.
const CHANGES: &str = "
    WITH ledger AS (SELECT cluster, counted_until FROM berth.ledgers WHERE name = $1), changes AS (
        SELECT -1::bigint AS index, account, resource, rate, 0 AS added, 0::bigint AS runs, 0 AS waited, 0::bigint AS evictions
        FROM ledger, berth.changes_before(cluster, '', $3) WHERE resource = $2
        UNION ALL
        SELECT (start - $3) / $4, account, resource, rate, least(start + $4, counted_until) * rate - moment, runs, waited, evictions
        FROM ledger JOIN berth.usage_sums USING (cluster)
        WHERE label = '' AND width = $4 AND start >= $3 AND resource IN ($2, 'pods')
    )
    SELECT queue, index,
        coalesce(sum(rate) FILTER (WHERE resource = $2), 0)::float8, coalesce(sum(added) FILTER (WHERE resource = $2), 0)::float8,
        coalesce(sum(runs) FILTER (WHERE resource = 'pods'), 0)::bigint,
        coalesce(sum(waited) FILTER (WHERE resource = 'pods'), 0)::float8,
        coalesce(sum(evictions) FILTER (WHERE resource = 'pods'), 0)::bigint
    FROM changes JOIN berth.accounts ON id = account GROUP BY 1, 2";

impl Store {
    /// By queue, for `count` periods from `start`, which must be the start of one. Also gives how far usage has been
    /// [counted](Self::count_usage), which is where the periods end.
    pub async fn usage_by_period(
        &self,
        cluster: &str,
        resource: &str,
        (start, period, count): (Time, Period, usize),
    ) -> Result<(BTreeMap<String, Vec<PeriodUsage>>, Time)> {
        let (width, mut session) = (period as i64, self.bounded_search().await?);
        let rows = session.fetch(sqlx::query(CHANGES).bind(cluster).bind(resource).bind(start.0).bind(width)).await?;
        let counted =
            sqlx::query("SELECT coalesce(max(counted_until), 0) FROM berth.ledgers WHERE name = $1").bind(cluster);
        let until: i64 = session.fetch_optional(counted).await?.ok_or(sqlx::Error::RowNotFound)?.try_get(0)?;
        session.finish().await?;

        // The opening amount, and then each period with its change of the amount.
        let mut queues = BTreeMap::<String, Vec<(f64, PeriodUsage)>>::new();
        for row in rows {
            let changes = queues.entry(row.try_get(0)?).or_insert_with(|| vec![Default::default(); count + 1]);
            let [runs, evictions] = [row.try_get::<i64, _>(4)?, row.try_get(6)?].map(i64::unsigned_abs);
            let (hours, wait_seconds) = (in_hours(row.try_get(3)?), row.try_get::<f64, _>(5)? / 1e6);
            if let Some(change) = changes.get_mut((row.try_get::<i64, _>(1)? + 1) as usize) {
                *change = (row.try_get(2)?, PeriodUsage { hours, runs, wait_seconds, evictions });
            }
        }
        let add_up = |changes: Vec<(f64, PeriodUsage)>| -> Vec<_> {
            let periods = changes[1..].iter().zip(0..).scan(changes[0].0, |amount, ((change, usage), index)| {
                let length = (until - start.0 - index * width).clamp(0, width);
                let hours = usage.hours + *amount * in_hours(length as f64);
                // Rounding must not leave a queue that has stopped with a trace of use.
                *amount = ((*amount + change) * 1e6).round() / 1e6;
                Some(PeriodUsage { hours: hours.max(0.0), ..*usage })
            });
            periods.collect()
        };
        Ok((queues.into_iter().map(|(queue, changes)| (queue, add_up(changes))).collect(), Time(until)))
    }
}

fn in_hours(microseconds: f64) -> f64 {
    microseconds / Period::Hour as i64 as f64
}
