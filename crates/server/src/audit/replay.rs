//! Replay: walks a span of the log in steps, on a copy of the cluster.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use berth_engine::{Cluster, Config, Context, Decision, DecisionId, ENGINE_VERSION, Time};
use berth_proto::v1::replay_response::Event;
use berth_proto::v1::{ReplayDifference, ReplayProgress, ReplayReport, ReplayRequest, ReplayResponse};
use berth_store::{AsOf, LoggedCommand, Record};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::what_if::WhatIf;
use super::{clusters_in_scope, stored};
use crate::access::Caller;
use crate::app::{App, blocking};
use crate::{convert, profiles, status};

/// How many differences a report lists.
const EXAMPLES: usize = 100;
const LAST_WORDS: Duration = Duration::from_secs(60);

type Events = mpsc::Sender<Result<ReplayResponse, Status>>;

pub(super) async fn replay(
    app: &Arc<App>,
    caller: &Caller,
    request: ReplayRequest,
) -> Result<BoxStream<'static, Result<ReplayResponse, Status>>, Status> {
    let cluster = convert::cluster_name(&request.cluster)?.to_owned();
    let time = |field, time: Option<_>| time.map(|time| convert::parse_time(field, &time)).transpose();
    let (since, until) = (time("start_time", request.start_time)?, time("end_time", request.end_time)?);
    let is_empty = clusters_in_scope(app, caller, &cluster).await?.is_empty();
    let read = |file: berth_proto::v1::Manifest| berth_manifest::read_config(&file.name, &file.content);
    let other = blocking(move || request.config.map(read).transpose()).await?.map_err(convert::Invalid::from)?;
    let (config, warnings) = other.map_or((None, Vec::new()), |(config, warnings)| (Some(config), warnings));

    let (events, receiver) = mpsc::channel(2);
    let (app, tally) = (app.clone(), Tally::new(&cluster, warnings));
    tokio::spawn(async move {
        let span = Span { cluster, since, until };
        let report = tokio::select! {
            report = async { if is_empty { Ok(tally.report) } else { run(&app, &span, config, tally, &events).await } } => report,
            () = events.closed() => return,
            () = app.shutdown.cancelled() => Err(status::shutting_down()),
        };
        let last = report.map(|report| ReplayResponse { event: Some(Event::Report(report)) });
        let _ = events.send_timeout(last, LAST_WORDS).await;
    });
    Ok(ReceiverStream::new(receiver).boxed())
}

struct Span {
    cluster: String,
    since: Option<Time>,
    until: Option<Time>,
}

impl Span {
    /// Its first and last revision, or nearly: the batches at its ends may reach beyond it.
    async fn revisions(&self, app: &App, tally: &mut Tally) -> Result<(u64, u64), Status> {
        let row = app.cluster(&self.cluster).await?;
        let oldest = row.pruned_through + 1;
        let first = match self.since {
            Some(since) => {
                stored(app, app.store.batch_reaching(&self.cluster, since)).await?.map(|batch| *batch.start())
            }
            None => Some(oldest),
        };
        let first = first.unwrap_or(u64::MAX).clamp(oldest, row.head.revision + 1);
        if first == oldest && row.pruned_through > 0 {
            tally.report.warnings.push(format!("history up to revision {} has been pruned", row.pruned_through));
        }
        let last = match self.until {
            Some(until) => stored(app, app.store.batch_reaching(&self.cluster, until)).await?.map(|batch| *batch.end()),
            None => None,
        };
        Ok((first, last.unwrap_or(u64::MAX).min(row.head.revision)))
    }
}

async fn run(
    app: &App,
    span: &Span,
    other: Option<Config>,
    mut tally: Tally,
    events: &Events,
) -> Result<ReplayReport, Status> {
    let slot = app.audit.replays.take().await?;
    let (first, last) = span.revisions(app, &mut tally).await?;
    let recorded = stored(app, app.store.load(&span.cluster, AsOf::Before(first))).await?.cluster;
    let mut replay = Replay { recorded, other, what_if: None, configs: HashMap::new(), tally, _slot: slot };

    let mut next = first;
    while next <= last {
        let progress = ReplayProgress { done: next - first, total: last + 1 - first };
        // A reader that lags only misses progress.
        let _ = events.try_send(Ok(ReplayResponse { event: Some(Event::Progress(progress)) }));

        let commands = stored(app, app.store.commands(&span.cluster, next..=last)).await?;
        let Some(through) = commands.last().map(|logged| logged.revision) else { break };
        let ends = (DecisionId { revision: next, position: 0 }, DecisionId { revision: through, position: u32::MAX });
        let records = stored(app, app.store.decisions(&span.cluster, ends.0, ends.1)).await?;
        for version in commands.iter().map(|logged| logged.origin.profile_version) {
            if replay.other.is_none() && !replay.configs.contains_key(&version) {
                replay.configs.insert(version, profiles::config(&app.store, version).await?);
            }
        }
        let (since, until) = (span.since, span.until);
        replay = blocking(move || replay.step(commands, &records, since, until)).await?;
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
    fn step(
        mut self,
        commands: Vec<LoggedCommand>,
        mut records: &[Record],
        since: Option<Time>,
        until: Option<Time>,
    ) -> Self {
        for logged in commands.into_iter().take_while(|logged| until.is_none_or(|until| logged.origin.time < until)) {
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
        let context = Context::new(&self.configs[&logged.origin.profile_version], time, logged.revision);
        let replayed = self.recorded.preview(&logged.command, &context).map(|effects| effects.decisions);
        let replayed = replayed.unwrap_or_else(|error| {
            self.tally.warn(format!("the command of revision {} is now refused: {error}", logged.revision));
            Vec::new()
        });
        for position in 0..records.len().max(replayed.len()) {
            let (record, replayed) = (records.get(position), replayed.get(position));
            if record.map(|record| &record.decision) == replayed {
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
            let recorded = Some(convert::summary(&self.recorded.summary()));
            let unchanged = || berth_proto::v1::WhatIf { replayed: recorded.clone(), ..Default::default() };
            let outcome =
                self.what_if.map_or_else(unchanged, |what_if| what_if.finish(&self.recorded, &mut self.tally));
            self.tally.report.what_if = Some(berth_proto::v1::WhatIf { recorded, ..outcome });
        }
        self.tally.report
    }
}

/// The report so far.
pub(super) struct Tally {
    cluster: String,
    report: ReplayReport,
}

impl Tally {
    fn new(cluster: &str, warnings: Vec<String>) -> Self {
        Self { cluster: cluster.into(), report: ReplayReport { warnings, ..Default::default() } }
    }

    pub(super) fn same(&mut self) {
        self.report.decisions += 1;
        self.report.reproduced += 1;
    }

    pub(super) fn different(&mut self, recorded: Option<(&Decision, Time)>, replayed: Option<(&Decision, Time)>) {
        self.report.decisions += u64::from(recorded.is_some());
        self.report.different += 1;
        if self.report.differences.len() < EXAMPLES {
            let message = |(decision, time)| convert::decision(&self.cluster, decision, Some(time));
            // A replayed decision was never recorded, so it has no id.
            let replayed = replayed.map(message).map(|it| berth_proto::v1::Decision { id: String::new(), ..it });
            self.report.differences.push(ReplayDifference { recorded: recorded.map(message), replayed });
        }
    }

    pub(super) fn warn(&mut self, warning: String) {
        const MOST: usize = 20;
        if self.report.warnings.len() < MOST && !self.report.warnings.contains(&warning) {
            self.report.warnings.push(warning);
        }
    }
}
