//! One cluster's usage by queue, over time.

use std::collections::BTreeMap;

use berth_audit::Audit;
use berth_engine::Time;
use berth_runtime::{Caller, Database, wall_clock};
use berth_store::{Period, PeriodUsage};

use crate::error::{Error, Result};
use crate::history::clusters_in_scope;

pub struct UsageOverTime {
    /// Of the first period.
    pub start: Time,
    /// Where the last one, which is under way, stops.
    pub until: Time,
    /// Work in no queue has the empty name.
    pub queues: BTreeMap<String, Vec<PeriodUsage>>,
    pub warnings: Vec<String>,
}

/// For the last `count` periods.
pub(crate) async fn over_time(
    (database, audit): (&Database, &Audit),
    caller: &Caller,
    cluster: &str,
    resource: &str,
    (period, count): (Period, usize),
) -> Result<UsageOverTime> {
    clusters_in_scope(database, caller, berth_wire::cluster_name(cluster)?).await?;
    berth_manifest::validate_label_key(resource).map_err(|problem| Error::invalid("resource", problem))?;
    let warnings = berth_audit::count_usage(audit, |other| other == cluster).await?;
    let start = Time((wall_clock().0 / period as i64 + 1 - count as i64) * period as i64);
    let (mut queues, until) =
        database.query(database.store.usage_by_period(cluster, resource, (start, period, count))).await?;
    queues.retain(|_, periods| periods.iter().any(|usage| *usage != PeriodUsage::default()));
    Ok(UsageOverTime { start, until, queues, warnings })
}
