//! ListDecisions and GetDecision.

use berth_engine::{Outcome, Time};
use berth_proto::v1::{self, GetDecisionRequest, GetDecisionResponse, ListDecisionsRequest, ListDecisionsResponse};
use berth_store::{Filter, PageKey, Record};
use prost::Message;
use tonic::Status;

use super::{clusters_in_scope, stored};
use crate::access::Caller;
use crate::app::App;
use crate::{convert, status};

pub(super) const ATTEMPTS: [Outcome; 3] = [Outcome::Placed, Outcome::Nominated, Outcome::Unschedulable];
const DEFAULT_PAGE_SIZE: u32 = 100;
const MAX_PAGE_SIZE: u32 = 1000;
const LONGEST_FILTER: usize = 1024;

pub(crate) async fn list_decisions(
    app: &App,
    caller: &Caller,
    request: ListDecisionsRequest,
) -> Result<ListDecisionsResponse, Status> {
    let size = match u32::try_from(request.page_size) {
        Ok(0) => DEFAULT_PAGE_SIZE,
        Ok(size) => size.min(MAX_PAGE_SIZE),
        Err(_) => return Err(status::invalid("page_size", "must not be negative")),
    };
    let mut filter = parse_filter(&request)?;
    let search = search_digest(&request);
    let before = (!request.page_token.is_empty()).then(|| parse_token(&request.page_token, &search)).transpose()?;
    filter.clusters = clusters_in_scope(app, caller, &request.cluster).await?;

    let page = stored(app, app.store.history(&filter, before, size)).await?;
    Ok(ListDecisionsResponse {
        decisions: page.records.iter().map(|record| message(record, caller)).collect(),
        next_page_token: page.next.map(|key| token(&key, &search)).unwrap_or_default(),
    })
}

pub(crate) async fn get_decision(
    app: &App,
    caller: &Caller,
    request: GetDecisionRequest,
) -> Result<GetDecisionResponse, Status> {
    Ok(GetDecisionResponse { decision: Some(message(&record_by_id(app, caller, "id", &request.id).await?, caller)) })
}

pub(super) async fn record_by_id(app: &App, caller: &Caller, field: &str, text: &str) -> Result<Record, Status> {
    let (cluster, id) = convert::parse_decision_id(field, text)?;
    caller.check(cluster)?;
    stored(app, app.store.decision(cluster, id)).await?.ok_or_else(|| status::not_found("decision", text))
}

/// Leaves out the verdicts of clusters that the caller may not read.
pub(super) fn message(record: &Record, caller: &Caller) -> v1::Decision {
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
        other_clusters: passed_over.iter().filter(|it| caller.may(&it.cluster)).map(convert::cluster_verdict).collect(),
        ..convert::decision(cluster, decision, Some(origin.time))
    }
}

/// `None` for an empty field.
pub(super) fn parse_text(field: &str, text: &str) -> Result<Option<String>, Status> {
    if text.len() > LONGEST_FILTER || text.contains('\0') {
        return Err(status::invalid(field, format_args!("must be at most {LONGEST_FILTER} bytes, without NUL")));
    }
    Ok((!text.is_empty()).then(|| text.into()))
}

fn parse_filter(request: &ListDecisionsRequest) -> Result<Filter, Status> {
    let key = |field, text: &str| (!text.is_empty()).then(|| convert::parse_key(field, text)).transpose();
    let time = |field, time: Option<_>| time.map(|time| convert::parse_time(field, &time)).transpose();
    let outcomes = convert::parse_outcomes("outcomes", &request.outcomes)?;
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
    format!("{search}_{}_{}", key.time.0, convert::decision_id(&key.cluster, key.id))
}

fn parse_token(text: &str, search: &str) -> Result<PageKey, Status> {
    let parse = || {
        let (time, decision) = text.strip_prefix(search)?.strip_prefix('_')?.split_once('_')?;
        let (cluster, id) = convert::parse_decision_id("page_token", decision).ok()?;
        Some(PageKey { time: Time(time.parse().ok()?), cluster: cluster.into(), id })
    };
    parse().ok_or_else(|| status::invalid("page_token", "does not come from a search with the same filters"))
}
