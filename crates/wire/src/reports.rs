//! What the engine says about its state.

use std::time::Duration;

use berth_engine::{
    Diagnosis, Estimate, GroupReport, GroupStatus, Holder, Job, Name, NodeReport, PodGroup, PodRecord, PodState,
    QueueEntry, QueueRef, QuotaReport, Resources, Shortage, Summary, Taint,
};
use berth_proto::v1;

use crate::decisions::volume;
use crate::devices::devices;
use crate::enums::{phase, pod_state, reason};
use crate::names::{decision_id, key};
use crate::values::{duration, labels, quantities, quantity, timestamp};

pub fn node(report: &NodeReport) -> v1::Node {
    v1::Node {
        name: report.node.name.as_str().into(),
        labels: labels(&report.node.labels),
        allocatable: quantities(&report.node.allocatable),
        requested: quantities(&report.requested),
        taints: report.node.taints.iter().map(taint).collect(),
        unschedulable: report.node.unschedulable,
    }
}

fn taint(Taint { key, value, effect }: &Taint) -> String {
    if value.is_empty() { format!("{key}:{effect:?}") } else { format!("{key}={value}:{effect:?}") }
}

/// `queue_position` is 0 for a pod that does not wait.
pub fn pod(cluster: &str, record: &PodRecord, requests: Option<&Resources>, queue_position: u32) -> v1::Pod {
    let (assignment, waiting) = (record.state.assignment(), record.state.waiting_or_withheld());
    let refusal = waiting.and_then(|waiting| waiting.refusal.as_ref());
    let nominated = assignment.filter(|_| matches!(record.state, PodState::Nominated(..)));
    v1::Pod {
        pod: key(&record.pod.key),
        node: record.state.placement().map(|assignment| assignment.node.as_str().into()).unwrap_or_default(),
        state: pod_state(&record.state).into(),
        uid: record.pod.uid.as_str().into(),
        group: record.pod.group().as_ref().map(key).unwrap_or_default(),
        array: record.pod.array().as_ref().map(key).unwrap_or_default(),
        priority: record.priority,
        requests: requests.map(quantities).unwrap_or_default(),
        nominated_node: nominated.map(|assignment| assignment.node.as_str().into()).unwrap_or_default(),
        evicted: record.evicted,
        decision_id: record.decision.map(|id| decision_id(cluster, id)).unwrap_or_default(),
        expire_time: assignment.and_then(|assignment| assignment.expires).map(timestamp),
        volumes: assignment.iter().flat_map(|assignment| &assignment.allocations).filter_map(volume).collect(),
        devices: assignment.map_or_else(Vec::new, |it| devices(&record.pod.key, &it.node, &it.allocations)),
        queue_position,
        reason: reason(refusal.map(|refusal| refusal.reason).unwrap_or_default()).into(),
        message: refusal.map(|refusal| refusal.message.as_str().into()).unwrap_or_default(),
        victims: waiting.iter().flat_map(|waiting| &waiting.victims).map(key).collect(),
        state_time: waiting
            .map(|waiting| waiting.since)
            .or(assignment.map(|assignment| assignment.since))
            .map(timestamp),
    }
}

pub fn pod_group(report: &GroupReport, waiting: Option<&QueueEntry>) -> v1::PodGroup {
    v1::PodGroup {
        group: key(&report.group.key),
        uid: report.group.uid.as_str().into(),
        spec: Some(group_spec(&report.group)),
        status: Some(group_status(&report.status, waiting)),
    }
}

fn group_spec(group: &PodGroup) -> v1::PodGroupSpec {
    v1::PodGroupSpec {
        min_member: group.min_member.try_into().unwrap_or(i32::MAX),
        min_resources: quantities(&group.min_resources),
        schedule_timeout: group.schedule_timeout_seconds.map(|seconds| duration(Duration::from_secs(seconds.into()))),
        topology: (group.topology.as_ref())
            .map(|topology| v1::Topology { levels: strings(&topology.levels), required: topology.required }),
        queue: if let Some(QueueRef::Berth(name)) = &group.queue { Some(name.as_str().into()) } else { None },
        preemptible: group.preemptible,
    }
}

fn group_status(status: &GroupStatus, waiting: Option<&QueueEntry>) -> v1::PodGroupStatus {
    let timeout = status.timed_out.map(|time| v1::Condition {
        r#type: "Timeout".into(),
        message: "no member is running 48 hours after scheduling began".into(),
        start_time: Some(timestamp(time)),
    });
    let suspended = status.suspended.map(|time| v1::Condition {
        r#type: "Suspended".into(),
        message: "no member is tried until it is resumed".into(),
        start_time: Some(timestamp(time)),
    });
    v1::PodGroupStatus {
        phase: phase(status.phase).into(),
        members: status.members,
        placed: status.placed,
        running: status.running,
        succeeded: status.succeeded,
        failed: status.failed,
        occupied_by: strings(&status.occupied_by),
        schedule_start_time: status.schedule_start_time.map(timestamp),
        conditions: timeout.into_iter().chain(suspended).collect(),
        waiting: waiting.map(queue_entry),
    }
}

fn strings(names: &[Name]) -> Vec<String> {
    names.iter().map(|name| name.as_str().into()).collect()
}

pub fn quota(report: &QuotaReport) -> v1::Quota {
    v1::Quota {
        quota: key(&report.quota.key),
        min: quantities(&report.quota.min),
        max: quantities(&report.quota.max),
        used: quantities(&report.used),
    }
}

pub fn queue_entry(entry: &QueueEntry) -> v1::QueueEntry {
    v1::QueueEntry {
        job: entry.job.to_string(),
        position: entry.position,
        priority: entry.priority,
        queue_time: Some(timestamp(entry.since)),
        pods: entry.pods,
        reason: reason(entry.reason).into(),
        message: entry.message.as_str().into(),
        holds_room: entry.holds_room,
        queue: entry.queue.as_deref().unwrap_or_default().into(),
        estimate: None,
    }
}

pub fn summary(summary: &Summary) -> v1::ClusterSummary {
    v1::ClusterSummary {
        nodes: summary.nodes,
        nodes_used: summary.nodes_used,
        free_gpu_nodes: summary.free_gpu_nodes,
        placed_pods: summary.placed_pods,
        queued_pods: summary.queued_pods,
        groups: summary.groups,
        allocatable: quantities(&summary.allocatable),
        requested: quantities(&summary.requested),
        free: quantities(&summary.free),
    }
}

pub fn estimate(cluster: &str, estimate: &Estimate) -> v1::ClusterEstimate {
    let copies = u32::try_from(estimate.copies);
    v1::ClusterEstimate {
        cluster: cluster.into(),
        copies: copies.unwrap_or(u32::MAX),
        at_least: estimate.at_least || copies.is_err(),
        reason: reason(estimate.reason).into(),
        message: estimate.limit.as_str().into(),
    }
}

pub fn diagnosis(job: &Job, diagnosis: &Diagnosis) -> v1::Diagnosis {
    v1::Diagnosis {
        job: job.to_string(),
        position: diagnosis.position,
        reason: reason(diagnosis.reason).into(),
        message: diagnosis.message.as_str().into(),
        members_needed: diagnosis.members_needed,
        members_fit: diagnosis.members_fit,
        shortages: diagnosis.shortages.iter().map(shortage).collect(),
        holders: diagnosis.holders.iter().map(holder).collect(),
        quota: diagnosis.quota.as_ref().map(key).unwrap_or_default(),
        advice: diagnosis.advice.clone(),
        estimate: None,
    }
}

fn shortage(shortage: &Shortage) -> v1::Shortage {
    let amount = |amount| quantity(&shortage.resource, amount);
    v1::Shortage {
        resource: shortage.resource.as_str().into(),
        needed: amount(shortage.needed),
        largest_request: amount(shortage.largest_request),
        free: amount(shortage.free),
        most_on_a_node: amount(shortage.most_on_a_node),
        fragmented: shortage.is_fragmented(),
    }
}

fn holder(holder: &Holder) -> v1::Holder {
    v1::Holder {
        job: holder.job.to_string(),
        resource: holder.resource.as_str().into(),
        amount: quantity(&holder.resource, holder.amount),
    }
}
