//! Getting and listing a cluster's nodes, pods, quotas and queue.

use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;

use berth_engine::{Job, Key, PodRecord, QueueEntry};
use berth_proto::v1;
use berth_runtime::{CallContext, OwnedCluster};
use berth_wire::{self as wire, check_text};

use super::read::{Idempotent, Read};
use crate::error::{Error, Result};
use crate::paging::{Paging, parse_selector};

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
        let selector = parse_selector(&self.selector)?;
        let paging = Paging::new("nodes", self.page_size, &self.page_token)?;
        let nodes = cx.cluster().nodes(paging.after()).filter(|report| selector.matches(&report.node.labels));
        let (nodes, next_page_token) = paging.cut(nodes, |report| report.node.name.clone());
        Ok(v1::ListNodesResponse { nodes: nodes.iter().map(wire::node).collect(), next_page_token })
    }
}

impl Read for v1::GetPodRequest {
    type Reply = v1::GetPodResponse;
    const NAME: &str = "GetPod";

    fn read(&self, cx: &mut CallContext) -> Result<Self::Reply> {
        let key = wire::parse_key("pod", &self.pod)?;
        let record = cx.cluster().pod(&key).ok_or_else(|| Error::not_found("Pod", &key))?;
        Ok(v1::GetPodResponse { pod: describe_pods(cx, &[record]).pop() })
    }
}

impl Idempotent for v1::ListPodsRequest {
    type Reply = v1::ListPodsResponse;
    const NAME: &str = "ListPods";

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Self::Reply> {
        let ((pods, next_page_token), cursor) = owned.run_at(move |cx| list_pods(&self, cx)).await?;
        Ok(v1::ListPodsResponse { pods, next_page_token, cursor: cursor.to_string() })
    }
}

fn list_pods(request: &v1::ListPodsRequest, cx: &CallContext) -> Result<(Vec<v1::Pod>, String)> {
    check_text("namespace", &request.namespace)?;
    check_text("node", &request.node)?;
    let group = (!request.group.is_empty()).then(|| wire::parse_key("group", &request.group)).transpose()?;
    let mut states = Vec::new();
    for &number in &request.states {
        match v1::PodState::try_from(number).unwrap_or_default() {
            v1::PodState::Unspecified => return Err(Error::invalid("states", format!("{number} is not a pod state"))),
            state if !states.contains(&state) => states.push(state),
            _ => {}
        }
    }
    let paging = Paging::new("pods", request.page_size, &request.page_token)?;
    let after = paging.after_key()?;
    let listed = |record: &&PodRecord| {
        record.pod.key > after
            && (request.namespace.is_empty() || record.pod.key.namespace == request.namespace)
            && (request.node.is_empty()
                || record.state.assignment().is_some_and(|assignment| assignment.node == request.node))
            && (states.is_empty()
                || states.contains(&wire::pod_state(&record.state))
                || (request.include_evicted && record.evicted))
    };

    let cluster = cx.cluster();
    let keys = match &group {
        Some(group) => first_keys(cluster.members(group).into_iter().filter(listed), paging.wanted()),
        None if !request.node.is_empty() => {
            first_keys(cluster.pods_on(&request.node).into_iter().filter(listed), paging.wanted())
        }
        None => first_keys(cluster.pods().filter(listed), paging.wanted()),
    };
    let (records, token) = paging.cut(keys.into_iter().filter_map(|key| cluster.pod(key)), |it| it.pod.key.clone());
    Ok((describe_pods(cx, &records), token))
}

/// The lowest keys in order, found without sorting them all.
fn first_keys<'a>(records: impl Iterator<Item = &'a PodRecord>, count: usize) -> Vec<&'a Key> {
    let mut keys = records.map(|record| &record.pod.key);
    let mut lowest: BinaryHeap<&Key> = keys.by_ref().take(count).collect();
    for key in keys {
        if let Some(mut highest) = lowest.peek_mut().filter(|highest| key < **highest) {
            *highest = key;
        }
    }
    lowest.into_sorted_vec()
}

fn describe_pods(cx: &CallContext, records: &[&PodRecord]) -> Vec<v1::Pod> {
    let job = |record: &PodRecord| record.state.waiting().map(|_| Job::of(&record.pod));
    let entries = queue_entries(cx, records.iter().filter_map(|record| job(record)));
    let describe = |record: &&PodRecord| {
        let position = job(record).and_then(|job| Some(entries.get(&job)?.as_ref()?.position)).unwrap_or(0);
        wire::pod(cx.name(), record, cx.cluster().requests(&record.pod.key), position)
    };
    records.iter().map(describe).collect()
}

/// Walks the queue once, and no further than the last of `jobs`.
pub(super) fn queue_entries(cx: &CallContext, jobs: impl Iterator<Item = Job>) -> HashMap<Job, Option<QueueEntry>> {
    let mut entries: HashMap<_, _> = jobs.map(|job| (job, None)).collect();
    let mut missing = entries.len();
    if missing > 0 {
        for entry in cx.cluster().queue(cx.config()) {
            let Some(wanted) = entries.get_mut(&entry.job) else { continue };
            *wanted = Some(entry);
            missing -= 1;
            if missing == 0 {
                break;
            }
        }
    }
    entries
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
        let (quotas, next_page_token) = paging.cut(quotas, |report| report.quota.key.clone());
        Ok(v1::ListQuotasResponse { quotas: quotas.iter().map(wire::quota).collect(), next_page_token })
    }
}

impl Read for v1::ListQueueRequest {
    type Reply = v1::ListQueueResponse;
    const NAME: &str = "ListQueue";

    fn read(&self, cx: &mut CallContext) -> Result<Self::Reply> {
        let paging = Paging::new("queue", self.page_size, &self.page_token)?;
        let rest = cx.cluster().queue(cx.config()).skip(paging.after_number()?.unwrap_or(0));
        let (entries, next_page_token) = paging.cut(rest, |entry| entry.position);
        Ok(v1::ListQueueResponse { entries: entries.iter().map(wire::queue_entry).collect(), next_page_token })
    }
}
