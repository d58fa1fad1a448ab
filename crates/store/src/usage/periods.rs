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

/// For each account: with the index -1, what it had at the start, and then how that changed in each period, with the use
/// that those changes account for within that period. Every run asks for one of `pods`, so those rows count the runs.
/// Postgres would take three times as long if it also added the rows up.
const CHANGES: &str = "
    WITH ledger AS (SELECT cluster, counted_until FROM berth.ledgers WHERE name = $1)
    SELECT queue, changes.* FROM (
        SELECT account, -1::bigint AS index, rate::float8, 0::float8 AS added, false AS counts_runs, 0::bigint AS runs,
            0::float8 AS waited, 0::bigint AS evictions
        FROM ledger, berth.changes_before(cluster, '', $3) WHERE resource = $2
        UNION ALL
        SELECT account, (start - $3) / $4, CASE WHEN resource = $2 THEN rate::float8 ELSE 0 END,
            CASE WHEN resource = $2 THEN (least(start + $4, counted_until) * rate - moment)::float8 ELSE 0 END,
            resource = 'pods', runs, CASE WHEN resource = 'pods' THEN waited::float8 ELSE 0 END, evictions
        FROM ledger JOIN berth.usage_sums USING (cluster)
        WHERE label = '' AND width = $4 AND start >= $3 AND resource IN ($2, 'pods')
    ) changes JOIN berth.accounts ON id = account";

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
            let changes = queues.entry(row.try_get("queue")?).or_insert_with(|| vec![Default::default(); count + 1]);
            let Some((rate, usage)) = changes.get_mut((row.try_get::<i64, _>("index")? + 1) as usize) else { continue };
            *rate += row.try_get::<f64, _>("rate")?;
            usage.hours += in_hours(row.try_get("added")?);
            if row.try_get("counts_runs")? {
                usage.runs += row.try_get::<i64, _>("runs")?.unsigned_abs();
                usage.evictions += row.try_get::<i64, _>("evictions")?.unsigned_abs();
                usage.wait_seconds += row.try_get::<f64, _>("waited")? / 1e6;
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
