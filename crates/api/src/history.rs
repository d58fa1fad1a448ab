//! ListDecisions and GetDecision.

use berth_engine::{Outcome, Time};
use berth_proto::v1::{self, GetDecisionRequest, GetDecisionResponse, ListDecisionsRequest, ListDecisionsResponse};
use berth_runtime::{Caller, DEFAULT_CLUSTER, Database};
use berth_store::{Filter, PageKey, Record};
use berth_wire as wire;
use prost::Message;

use crate::error::{Error, Result};
use crate::limits::counted;
use crate::paging;

pub(crate) const ATTEMPTS: [Outcome; 3] = [Outcome::Placed, Outcome::Nominated, Outcome::Unschedulable];
const DEFAULT_PAGE_SIZE: u32 = 100;
const MAX_PAGE_SIZE: u32 = 1000;
const LONGEST_FILTER: usize = 1024;

pub(crate) async fn list_decisions(
    database: &Database,
    caller: &Caller,
    request: ListDecisionsRequest,
) -> Result<ListDecisionsResponse> {
    let size = match u32::try_from(request.page_size) {
        Ok(0) => DEFAULT_PAGE_SIZE,
        Ok(size) => size.min(MAX_PAGE_SIZE),
        Err(_) => return Err(Error::invalid("page_size", "must not be negative")),
    };
    let mut filter = parse_filter(&request)?;
    let search = search_digest(&request);
    let before = (!request.page_token.is_empty()).then(|| parse_token(&request.page_token, &search)).transpose()?;
    filter.clusters = clusters_in_scope(database, caller, &request.cluster).await?;

    let page = database.query(database.store.history(&filter, before, size)).await?;
    let records = page.keys.into_iter().zip(page.records);
    let (decisions, last) =
        paging::fill(records, size as usize, |(key, _)| key.clone(), |(_, it)| message(&it, caller));
    let next_page_token = last.or(page.next).map(|key| token(&key, &search)).unwrap_or_default();
    counted(ListDecisionsResponse { decisions, next_page_token }, caller.footprint())
}

pub(crate) async fn get_decision(
    database: &Database,
    caller: &Caller,
    request: GetDecisionRequest,
) -> Result<GetDecisionResponse> {
    Ok(GetDecisionResponse {
        decision: Some(message(&record_by_id(database, caller, "id", &request.id).await?, caller)),
    })
}

pub(crate) async fn record_by_id(database: &Database, caller: &Caller, field: &str, text: &str) -> Result<Record> {
    let (cluster, id) = wire::parse_decision_id(field, text)?;
    caller.check(cluster)?;
    database.query(database.store.decision(cluster, id)).await?.ok_or_else(|| Error::not_found("decision", text))
}

/// Leaves out the verdicts of clusters that the caller may not read.
pub(crate) fn message(record: &Record, caller: &Caller) -> v1::Decision {
    let Record { cluster, origin, engine_version, decision, passed_over, .. } = record;
    let provenance = v1::Provenance {
        caller: origin.caller.to_string(),
        request_id: origin.request_id.to_string(),
        trace_id: origin.trace_id.to_string(),
        profile_version: origin.profile_version,
        engine_version: *engine_version,
    };
    v1::Decision {
        provenance: Some(provenance),
        other_clusters: passed_over
            .iter()
            .filter(|it| caller.may(&it.cluster))
            .map(berth_fleet::cluster_verdict)
            .collect(),
        ..wire::decision(cluster, decision, Some(origin.time))
    }
}

/// `None` for an empty field.
pub(crate) fn parse_text(field: &str, text: &str) -> Result<Option<String>> {
    if text.len() > LONGEST_FILTER || text.contains('\0') {
        return Err(Error::invalid(field, format_args!("must be at most {LONGEST_FILTER} bytes, without NUL")));
    }
    Ok((!text.is_empty()).then(|| text.into()))
}

fn parse_filter(request: &ListDecisionsRequest) -> Result<Filter> {
    let key =
        |field, text: &str| (!text.is_empty()).then(|| wire::parse_key_in(&request.namespace, field, text)).transpose();
    let time = |field, time: Option<_>| time.map(|time| wire::parse_time(field, &time)).transpose();
    let outcomes = wire::parse_outcomes("outcomes", &request.outcomes)?;
    Ok(Filter {
        clusters: Vec::new(),
        namespace: parse_text("namespace", &request.namespace)?,
        pod: key("pod", &request.pod)?,
        group: key("group", &request.group)?,
        node: parse_text("node", &request.node)?,
        outcomes: if outcomes.is_empty() { ATTEMPTS.into() } else { outcomes },
        caller: parse_text("caller", &request.caller)?,
        request_id: parse_text("request_id", &request.request_id)?,
        since: time("start_time", request.start_time)?,
        until: time("end_time", request.end_time)?,
    })
}

/// Ties a page token to its search. The times are left out, since "the last hour" moves between pages.
fn search_digest(request: &ListDecisionsRequest) -> String {
    let (page_size, page_token, start_time, end_time) = Default::default();
    let search = ListDecisionsRequest { page_size, page_token, start_time, end_time, ..request.clone() };
    blake3::hash(&search.encode_to_vec()).to_hex()[..8].into()
}

fn token(key: &PageKey, search: &str) -> String {
    format!("{search}_{}_{}", key.time.0, wire::decision_id(&key.cluster, key.id))
}

fn parse_token(text: &str, search: &str) -> Result<PageKey> {
    let parse = || {
        let (time, decision) = text.strip_prefix(search)?.strip_prefix('_')?.split_once('_')?;
        let (cluster, id) = wire::parse_decision_id("page_token", decision).ok()?;
        Some(PageKey { time: Time(time.parse().ok()?), cluster: cluster.into(), id })
    };
    parse().ok_or_else(|| Error::invalid("page_token", "does not come from a search with the same filters"))
}

/// The cluster that a request names, or every one that the caller may read.
pub(crate) async fn clusters_in_scope(database: &Database, caller: &Caller, named: &str) -> Result<Vec<String>> {
    if named.is_empty() {
        return Ok(database
            .clusters()
            .await?
            .into_iter()
            .map(|row| row.name)
            .filter(|name| caller.may(name))
            .collect());
    }
    caller.check(wire::cluster_name(named)?)?;
    match database.query(database.store.cluster(named)).await? {
        Some(row) => Ok(vec![row.name]),
        None if named == DEFAULT_CLUSTER => Ok(Vec::new()),
        None => Err(Error::not_found("cluster", named)),
    }
}
