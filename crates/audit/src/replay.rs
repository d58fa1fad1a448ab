//! Replay: walks a span of the log in steps, on a copy of the cluster.

use std::collections::HashMap;
use std::sync::Arc;

use berth_engine::{Cluster, Config, DecisionId, ENGINE_VERSION, Time};
use berth_proto::v1::{ReplayProgress, ReplayReport};
use berth_runtime::{Result, blocking, profiles};
use berth_store::{AsOf, LoggedCommand, Record};
use berth_wire as wire;

use crate::agreement::agree;
use crate::audit::Audit;
use crate::tally::Tally;
use crate::what_if::WhatIf;

/// A part of one cluster's history.
pub struct Span {
    pub cluster: String,
    pub since: Option<Time>,
    pub until: Option<Time>,
}

impl Span {
    /// Its first and last revision, or nearly: the batches at its ends may reach beyond it. Then where the last begins.
    async fn revisions(&self, audit: &Audit, tally: &mut Tally) -> Result<(u64, u64, u64)> {
        let row = audit.database.cluster(&self.cluster).await?;
        let oldest = row.pruned_through + 1;
        let first = match self.since {
            Some(since) => audit
                .database
                .query(audit.database.store.batch_reaching(&self.cluster, since))
                .await?
                .map(|batch| *batch.start()),
            None => Some(oldest),
        };
        let first = first.unwrap_or(u64::MAX).clamp(oldest, row.head.revision + 1);
        if first == oldest && row.pruned_through > 0 {
            tally.report.warnings.push(format!("history up to revision {} has been pruned", row.pruned_through));
        }
        let last = match self.until {
            Some(until) => audit.database.query(audit.database.store.batch_reaching(&self.cluster, until)).await?,
            None => None,
        };
        let (last_batch, last) = last.map_or((u64::MAX, u64::MAX), |batch| batch.into_inner());
        Ok((first, last.min(row.head.revision), last_batch))
    }
}

/// Runs the span's commands again, under `other` if it is given. The report begins with `warnings`.
pub async fn replay(
    audit: &Audit,
    span: &Span,
    other: Option<Config>,
    warnings: Vec<String>,
    on_progress: impl Fn(ReplayProgress),
) -> Result<ReplayReport> {
    let mut tally = Tally::new(&span.cluster, warnings);
    let slot = audit.replays.take().await?;
    let (first, last, last_batch) = span.revisions(audit, &mut tally).await?;
    let recorded = audit.database.query(audit.database.store.load(&span.cluster, AsOf::Before(first))).await?.cluster;
    let mut replay = Replay { recorded, other, what_if: None, configs: HashMap::new(), tally, _slot: slot };

    let mut next = first;
    while next <= last {
        on_progress(ReplayProgress { done: next - first, total: last + 1 - first });

        let mut commands = audit.database.query(audit.database.store.commands(&span.cluster, next..=last)).await?;
        let Some(through) = commands.last().map(|logged| logged.revision) else { break };
        let ends = (DecisionId { revision: next, position: 0 }, DecisionId { revision: through, position: u32::MAX });
        let records = audit.database.query(audit.database.store.decisions(&span.cluster, ends.0, ends.1)).await?;
        for version in commands.iter().map(|logged| logged.origin.profile_version) {
            if replay.other.is_none() && !replay.configs.contains_key(&version) {
                replay.configs.insert(version, profiles::config(&audit.database.store, version).await?);
            }
        }
        // In an earlier batch, a time past the end is from a clock that was ahead.
        commands.retain(|logged| logged.revision < last_batch || Some(logged.origin.time) < span.until);
        let since = span.since;
        replay = blocking(move || replay.step(commands, &records, since)).await?;
        next = through + 1;
    }
    blocking(move || replay.finish()).await
}

struct Replay {
    /// Follows the log's changes, so each command meets the very state that it met, and one difference causes no others.
    recorded: Cluster,
    other: Option<Config>,
    /// Branches off at the first command of the span.
    what_if: Option<WhatIf>,
    configs: HashMap<u64, Arc<Config>>,
    tally: Tally,
    _slot: tokio::sync::OwnedSemaphorePermit,
}

impl Replay {
    fn step(mut self, commands: Vec<LoggedCommand>, mut records: &[Record], since: Option<Time>) -> Self {
        for logged in commands {
            let own;
            (own, records) = records.split_at(records.partition_point(|record| record.id.revision <= logged.revision));
            if since.is_none_or(|since| logged.origin.time >= since) {
                if let Some(config) = &self.other {
                    let what_if = self.what_if.get_or_insert_with(|| WhatIf::branch(&self.recorded, config, &logged));
                    what_if.follow(&self.recorded, &logged, own, &mut self.tally);
                } else {
                    self.recompute(&logged, own);
                }
            }
            self.recorded.restore(logged.changes);
        }
        self
    }

    fn recompute(&mut self, logged: &LoggedCommand, records: &[Record]) {
        let time = logged.origin.time;
        let context = logged.origin.context(&self.configs[&logged.origin.profile_version], logged.revision);
        let replayed = self.recorded.preview(&logged.command, &context).map(|effects| effects.decisions);
        let replayed = replayed.unwrap_or_else(|error| {
            self.tally.warn(format!("the command of revision {} is now refused: {error}", logged.revision));
            Vec::new()
        });
        for position in 0..records.len().max(replayed.len()) {
            let (record, replayed) = (records.get(position), replayed.get(position));
            if record.zip(replayed).is_some_and(|(record, replayed)| agree(&record.decision, replayed)) {
                self.tally.same();
                continue;
            }
            self.tally.different(record.map(|record| (&record.decision, time)), replayed.map(|it| (it, time)));
            if let Some(version) = record.map(|record| record.engine_version).filter(|it| *it != ENGINE_VERSION) {
                self.tally.warn(format!("some were decided by engine version {version}, and this is {ENGINE_VERSION}"));
            }
        }
    }

    fn finish(mut self) -> ReplayReport {
        if self.other.is_some() {
            let recorded = Some(wire::summary(&self.recorded.summary()));
            let unchanged = || berth_proto::v1::WhatIf { replayed: recorded.clone(), ..Default::default() };
            let outcome =
                self.what_if.map_or_else(unchanged, |what_if| what_if.finish(&self.recorded, &mut self.tally));
            self.tally.report.what_if = Some(berth_proto::v1::WhatIf { recorded, ..outcome });
        }
        self.tally.report
    }
}
