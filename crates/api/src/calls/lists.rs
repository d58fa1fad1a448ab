//! Getting and listing a cluster's nodes, pods, quotas, queue and advance reservations.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_engine::{Cluster, Config, Job, PodFilter, PodRecord, QueueEntry, StateKind};
use berth_proto::v1;
use berth_runtime::{CallContext, Closed, OwnedCluster};
use berth_wire::{self as wire, check_text};

use super::closed;
use super::read::{Idempotent, Read};
use crate::error::{Error, Result};
use crate::limits::counted;
use crate::paging::{Paging, parse_selector};

/// A cluster as it is, or as it was.
#[derive(Clone, Copy)]
pub(crate) struct State<'a> {
    pub(crate) name: &'a str,
    pub(crate) cluster: &'a Cluster,
    pub(crate) config: &'a Config,
    pub(crate) closed: Option<Closed>,
}

impl<'a> State<'a> {
    pub(crate) fn of(cx: &'a CallContext) -> Self {
        Self { name: cx.name(), cluster: cx.cluster(), config: cx.config(), closed: cx.closed() }
    }
}

impl Read for v1::GetNodeRequest {
    type Reply = v1::GetNodeResponse;
    const NAME: &str = "GetNode";

    fn read(&self, cx: &mut CallContext) -> Result<Self::Reply> {
        check_text("node", &self.node)?;
        let node = cx.cluster().node(&self.node).ok_or_else(|| Error::not_found("Node", &self.node))?;
        Ok(v1::GetNodeResponse { node: Some(wire::node(&node)) })
    }
}

impl Read for v1::ListNodesRequest {
    type Reply = v1::ListNodesResponse;
    const NAME: &str = "ListNodes";

    fn read(&self, cx: &mut CallContext) -> Result<Self::Reply> {
        list_nodes(self, State::of(cx))
    }
}

pub(crate) fn list_nodes(request: &v1::ListNodesRequest, state: State) -> Result<v1::ListNodesResponse> {
    let selector = parse_selector(&request.selector)?;
    let paging = Paging::new("nodes", request.page_size, &request.page_token)?;
    let nodes = state.cluster.nodes(paging.after()).filter(|report| selector.matches(&report.node.labels));
    let (nodes, next_page_token) = paging.cut(nodes, |report| report.node.name.clone(), |it| wire::node(&it));
    Ok(v1::ListNodesResponse { nodes, next_page_token })
}

impl Read for v1::GetPodRequest {
    type Reply = v1::GetPodResponse;
    const NAME: &str = "GetPod";

    fn read(&self, cx: &mut CallContext) -> Result<Self::Reply> {
        let key = wire::parse_key("pod", &self.pod)?;
        let record = cx.cluster().pod(&key).ok_or_else(|| Error::not_found("Pod", &key))?;
        Ok(v1::GetPodResponse { pod: Some(describe_pod(State::of(cx), record)) })
    }
}

impl Idempotent for v1::ListPodsRequest {
    type Reply = v1::ListPodsResponse;
    const NAME: &str = "ListPods";

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Self::Reply> {
        let (page, cursor) = owned.run_at(move |cx| counted(list_pods(&self, State::of(cx))?, cx.footprint())).await?;
        Ok(v1::ListPodsResponse { cursor: cursor.to_string(), ..page })
    }
}

pub(crate) fn list_pods(request: &v1::ListPodsRequest, state: State) -> Result<v1::ListPodsResponse> {
    check_text("namespace", &request.namespace)?;
    check_text("node", &request.node)?;
    let group = (!request.group.is_empty()).then(|| wire::parse_key("group", &request.group)).transpose()?;
    let states: BTreeSet<_> = request.states.iter().map(|number| parse_state(*number)).collect::<Result<_>>()?;
    let filter = PodFilter {
        namespace: Some(&*request.namespace).filter(|namespace| !namespace.is_empty()),
        group: group.as_ref(),
        node: Some(&*request.node).filter(|node| !node.is_empty()),
        states: &Vec::from_iter(states),
        or_evicted: request.include_evicted,
    };
    let paging = Paging::new("pods", request.page_size, &request.page_token)?;
    let after = paging.after_key()?;
    let records = state.cluster.list_pods(&filter, &after);
    let (pods, next_page_token) = paging.cut(records, |record| &record.pod.key, |record| describe_pod(state, record));
    Ok(v1::ListPodsResponse { pods, next_page_token, ..Default::default() })
}

fn parse_state(number: i32) -> Result<StateKind> {
    match v1::PodState::try_from(number).unwrap_or_default() {
        v1::PodState::Observed => Ok(StateKind::Observed),
        v1::PodState::Queued => Ok(StateKind::Queued),
        v1::PodState::Nominated => Ok(StateKind::Nominated),
        v1::PodState::Reserved => Ok(StateKind::Reserved),
        v1::PodState::Bound => Ok(StateKind::Bound),
        v1::PodState::Finished => Ok(StateKind::Finished),
        _ => Err(Error::invalid("states", format!("{number} is not a pod state"))),
    }
}

fn describe_pod(State { name, cluster, config, closed }: State, record: &PodRecord) -> v1::Pod {
    let position = record.state.waiting_or_withheld().and_then(|_| cluster.position(config, &Job::of(&record.pod)));
    let mut pod = wire::pod(name, record, cluster.requests(&record.pod.key), position.unwrap_or(0));
    closed::restate(closed.filter(|_| position.is_some()), pod.reason, &mut pod.message);
    pod
}

pub(crate) fn describe_entry(state: State, entry: &QueueEntry) -> v1::QueueEntry {
    let mut entry = wire::queue_entry(entry);
    closed::restate(state.closed, entry.reason, &mut entry.message);
    entry
}

impl Read for v1::ListQuotasRequest {
    type Reply = v1::ListQuotasResponse;
    const NAME: &str = "ListQuotas";

    fn read(&self, cx: &mut CallContext) -> Result<Self::Reply> {
        let paging = Paging::new("quotas", self.page_size, &self.page_token)?;
        let after = paging.after_key()?;
        let mut quotas = cx.cluster().quotas();
        quotas.retain(|report| report.quota.key > after);
        quotas.sort_by(|a, b| a.quota.key.cmp(&b.quota.key));
        let (quotas, next_page_token) = paging.cut(quotas, |report| report.quota.key.clone(), |it| wire::quota(&it));
        Ok(v1::ListQuotasResponse { quotas, next_page_token })
    }
}

impl Idempotent for v1::ListQueueRequest {
    type Reply = v1::ListQueueResponse;
    const NAME: &str = "ListQueue";

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Self::Reply> {
        let with_estimates = self.with_estimates;
        let mut page = owned.run(move |cx| list_queue(&self, State::of(cx))).await?;
        if with_estimates && !page.entries.is_empty() {
            let estimates = owned.forecast_backlog().await?;
            for entry in &mut page.entries {
                let estimate = estimates.get(&wire::parse_job("job", &entry.job)?);
                entry.estimate = Some(wire::start_estimate(&owned.name, estimate));
            }
        }
        counted(page, owned.caller.footprint())
    }
}

pub(crate) fn list_queue(request: &v1::ListQueueRequest, state: State) -> Result<v1::ListQueueResponse> {
    let paging = Paging::new("queue", request.page_size, &request.page_token)?;
    let rest = state.cluster.queue_after(state.config, paging.after_number()?.unwrap_or(0));
    let (entries, next_page_token) = paging.cut(rest, |entry| entry.position, |it| describe_entry(state, &it));
    Ok(v1::ListQueueResponse { entries, next_page_token })
}

impl Read for v1::ListReservationsRequest {
    type Reply = v1::ListReservationsResponse;
    const NAME: &str = "ListReservations";

    fn read(&self, cx: &mut CallContext) -> Result<Self::Reply> {
        let paging = Paging::new("reservations", self.page_size, &self.page_token)?;
        let rest = cx.cluster().reservations(paging.after(), cx.now());
        let (reservations, next_page_token) = paging.cut(rest, |report| report.name.clone(), wire::reservation);
        Ok(v1::ListReservationsResponse { reservations, next_page_token })
    }
}
