//! GetUsage and ListRuns.

use berth_audit::Audit;
use berth_engine::{Ending, Time};
use berth_proto::v1;
use berth_runtime::{Caller, Database};
use berth_store::{Dimension, Run, RunKey, UsageQuery, UsageRow};
use berth_wire as wire;

use crate::error::{Error, Result};
use crate::history::{clusters_in_scope, parse_text};
use crate::limits::counted;
use crate::paging::Paging;

const MOST_ROWS: usize = 10_000;
const HOUR_MICROS: i64 = 3_600_000_000;

pub(crate) async fn get_usage(
    database: &Database,
    audit: &Audit,
    caller: &Caller,
    request: v1::GetUsageRequest,
) -> Result<v1::GetUsageResponse> {
    let query = parse_query(caller, &request)?;
    let is_chosen = |cluster: &str| query.clusters.as_ref().is_none_or(|chosen| chosen.iter().any(|it| it == cluster));
    let mut warnings = berth_audit::count_usage(audit, is_chosen).await?;
    let usage = database.query(database.store.usage(&query)).await?;
    if usage.rows.len() > MOST_ROWS {
        let problem = format!("the answer has more than {MOST_ROWS} rows; tell less apart, or ask for less");
        return Err(Error::precondition("TOO_MANY_ROWS", problem));
    } else if usage.rows.is_empty() {
        // A deleted cluster keeps its usage, so a name is unknown only if it has none.
        clusters_in_scope(database, caller, &request.cluster).await?;
        if let Some(queue) = &query.queue {
            warnings.push(format!("no usage was counted under the queue {queue}: check the name, and note that queues below it are not included"));
        }
    }
    for time in [query.since, query.until].into_iter().flatten() {
        if time < usage.exact_from && time.0 % HOUR_MICROS != 0 {
            let kept = usage.exact_from;
            warnings
                .push(format!("runs from before {kept} have been pruned, so {time} stands for the start of its hour"));
        }
    }
    if !query.label.is_empty() && !usage.rows.is_empty() && usage.rows.iter().all(|row| row.group[5].is_empty()) {
        warnings.push(format!("no usage was counted under the label {}", query.label));
    }
    counted(v1::GetUsageResponse { rows: usage.rows.into_iter().map(row).collect(), warnings }, caller.footprint())
}

fn parse_query(caller: &Caller, request: &v1::GetUsageRequest) -> Result<UsageQuery> {
    let dimension = |number: &i32| match v1::UsageDimension::try_from(*number).unwrap_or_default() {
        v1::UsageDimension::Cluster => Ok(Dimension::Cluster),
        v1::UsageDimension::Queue => Ok(Dimension::Queue),
        v1::UsageDimension::Namespace => Ok(Dimension::Namespace),
        v1::UsageDimension::Caller => Ok(Dimension::Caller),
        v1::UsageDimension::GpuModel => Ok(Dimension::GpuModel),
        _ => Err(Error::invalid("group_by", format!("{number} is not a dimension"))),
    };
    let clusters = match request.cluster.as_str() {
        "" => caller.clusters(),
        named => Some(vec![caller.check(wire::cluster_name(named)?).map(|()| named.into())?]),
    };
    if !request.label.is_empty() {
        berth_manifest::validate_label_key(&request.label).map_err(|problem| Error::invalid("label", problem))?;
    }
    let (since, until) = parse_span(request.start_time, request.end_time)?;
    Ok(UsageQuery {
        clusters,
        since,
        until,
        by: request.group_by.iter().map(dimension).collect::<Result<_>>()?,
        label: request.label.clone(),
        queue: parse_text("queue", &request.queue)?,
        namespace: parse_text("namespace", &request.namespace)?,
        most_rows: MOST_ROWS + 1,
    })
}

type Given = Option<berth_proto::Timestamp>;

fn parse_span(start: Given, end: Given) -> Result<(Option<Time>, Option<Time>)> {
    let time = |field, time: Given| time.map(|time| wire::parse_time(field, &time)).transpose();
    match (time("start_time", start)?, time("end_time", end)?) {
        (Some(start), Some(end)) if end < start => {
            Err(Error::invalid("end_time", format!("{end} is before the start, {start}")))
        }
        span => Ok(span),
    }
}

fn row(UsageRow { group, hours, runs, wait_seconds, evictions }: UsageRow) -> v1::Usage {
    let [cluster, queue, namespace, caller, gpu_model, label_value] = group;
    let lost_hours = hours.iter().map(|(resource, (_, lost))| (resource.clone(), *lost)).collect();
    let hours = hours.into_iter().map(|(resource, (used, _))| (resource, used)).collect();
    v1::Usage {
        cluster,
        queue,
        namespace,
        caller,
        gpu_model,
        label_value,
        hours,
        lost_hours,
        runs,
        wait_seconds,
        evictions,
    }
}

pub(crate) async fn list_runs(
    database: &Database,
    audit: &Audit,
    caller: &Caller,
    request: v1::ListRunsRequest,
) -> Result<v1::ListRunsResponse> {
    let cluster = wire::cluster_name(&request.cluster)?;
    clusters_in_scope(database, caller, cluster).await?;
    let (since, until) = parse_span(request.start_time, request.end_time)?;
    let paging = Paging::new("runs", request.page_size, &request.page_token)?;
    let after = match paging.after_number()? {
        Some(PageKey(key)) => key,
        None => {
            if let Some(warning) = berth_audit::count_usage(audit, |other| other == cluster).await?.pop() {
                return Err(tonic::Status::unavailable(warning).into());
            }
            RunKey { started: since.unwrap_or_default(), id: 0 }
        }
    };
    let runs =
        database.query(database.store.runs(cluster, after, until.unwrap_or(Time(i64::MAX)), paging.wanted())).await?;
    let (runs, next_page_token) = paging.cut(runs, |run| PageKey(run.key), run);
    counted(v1::ListRunsResponse { runs, next_page_token }, caller.footprint())
}

struct PageKey(RunKey);

impl std::fmt::Display for PageKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{},{}", self.0.started.0, self.0.id)
    }
}

impl std::str::FromStr for PageKey {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (started, id) = text.split_once(',').ok_or(())?;
        Ok(Self(RunKey { started: Time(started.parse().map_err(drop)?), id: id.parse().map_err(drop)? }))
    }
}

fn run(Run { key, pod, group, node, terms, submitted, end, lost, continues }: Run) -> v1::Run {
    let seconds = |seconds: u64| wire::duration(std::time::Duration::from_secs(seconds));
    let ending = match end.map(|(_, ending)| ending) {
        None => v1::RunEnding::Unspecified,
        Some(Ending::Finished) => v1::RunEnding::Finished,
        Some(Ending::Evicted) => v1::RunEnding::Evicted,
        Some(Ending::Cancelled) => v1::RunEnding::Cancelled,
        Some(Ending::NodeLost) => v1::RunEnding::NodeLost,
        Some(Ending::Lapsed) => v1::RunEnding::Lapsed,
        Some(Ending::Continued) => v1::RunEnding::Continued,
    };
    v1::Run {
        pod: pod.to_string(),
        group: group.map(|group| group.to_string()).unwrap_or_default(),
        node,
        queue: terms.queue.into(),
        caller: terms.submitter.into(),
        gpu_model: terms.gpu_model.into(),
        priority: terms.priority,
        requests: wire::quantities(&terms.requests),
        labels: wire::labels(&terms.labels),
        submit_time: Some(wire::timestamp(submitted)),
        start_time: Some(wire::timestamp(key.started)),
        end_time: end.map(|(time, _)| wire::timestamp(time)),
        ending: ending.into(),
        lost_time: Some(wire::duration(lost)),
        continues,
        time_limit: terms.run_seconds.map(seconds),
        checkpoint_interval: terms.checkpoint_seconds.map(|interval| seconds(interval.into())),
        preemptible: terms.preemptible,
        node_selector: wire::labels(&terms.node_selector),
        tolerations: terms.tolerations.into_iter().map(String::from).collect(),
    }
}
