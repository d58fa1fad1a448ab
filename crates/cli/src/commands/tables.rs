//! The table of each kind of item.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use berth_client::{Timestamp, v1};
use berth_engine::{CPU, DeviceClass, MEMORY, PODS};

use crate::output::{self, Out, Table, text};

/// The columns that a table of decisions has only on request.
#[derive(Clone, Copy, Default)]
pub(super) struct Columns {
    pub(super) cluster: bool,
    pub(super) candidates: bool,
}

fn only_if(wanted: bool, text: &str) -> String {
    if wanted { text.into() } else { String::new() }
}

/// What a call decided.
pub(super) fn answers(decisions: &[v1::Decision], columns: Columns) -> Table {
    let mut table = Table::new(["POD", "OUTCOME", "CLUSTER", "NODE", "DEVICES", "SCORE", "CANDIDATES", "DETAIL"]);
    let mut above = String::new();
    for decision in decisions {
        let chosen = decision.candidates.iter().find(|candidate| candidate.node == decision.node);
        let candidates = decision.candidates.iter().filter(|_| columns.candidates);
        let candidates: Vec<_> = candidates.map(|it| format!("{}={}", it.node, it.total)).collect();
        // A gang's members are refused with one long message.
        let detail = text::detail(decision);
        let repeated = detail == above && detail.len() > 40;
        table.row([
            text::subject(decision),
            text::outcome(decision.outcome()),
            only_if(columns.cluster, &decision.cluster),
            decision.node.clone(),
            text::devices(&decision.devices, &decision.node),
            chosen.map(|candidate| candidate.total.to_string()).unwrap_or_default(),
            candidates.join(","),
            if repeated { "(as above)".into() } else { detail.clone() },
        ]);
        above = detail;
    }
    table
}

pub(super) fn history(decisions: &[v1::Decision]) -> Table {
    let mut table = Table::new(["TIME", "ID", "POD", "OUTCOME", "NODE", "DEVICES", "DETAIL"]);
    for it in decisions {
        let (subject, outcome) = (text::subject(it), text::outcome(it.outcome()));
        let devices = text::devices(&it.devices, &it.node);
        table.row([&text::time(it.time), &it.id, &subject, &outcome, &it.node, &devices, &text::detail(it)]);
    }
    table
}

/// After a blank line, if there are any.
pub(super) fn write_other_clusters(out: &mut Out, verdicts: &[v1::ClusterVerdict]) -> io::Result<()> {
    let mut table = Table::new(["PASSED OVER", "WHY", "DETAIL"]);
    for verdict in verdicts {
        table.row([&verdict.cluster, &text::cluster_loss(verdict.loss()), &verdict.message]);
    }
    if !verdicts.is_empty() {
        output::line(out, "")?;
    }
    table.write(out)
}

/// After a blank line, if there are any.
pub(super) fn write_estimates(out: &mut Out, estimates: &[v1::StartEstimate]) -> io::Result<()> {
    let mut table = Table::new(["IF QUEUED IN", "STARTS", "AT", "AFTER", "BASIS"]);
    for it in estimates {
        table.row([
            &it.cluster,
            &text::start(it),
            &text::time(it.start_time),
            &it.waits_for.join(","),
            berth_wire::estimate_basis(it),
        ]);
    }
    if !estimates.is_empty() {
        output::line(out, "")?;
    }
    table.write(out)
}

/// In full, after a blank line, if there are any.
pub(super) fn write_devices(out: &mut Out, devices: &[v1::Device]) -> io::Result<()> {
    let mut table = Table::new(["CLAIM", "REQUEST", "DRIVER", "POOL", "DEVICE", "TAKES"]);
    for it in devices {
        table.row([&it.claim, &it.request, &it.driver, &it.pool, &it.device, &berth_wire::device_part(it)]);
    }
    if !devices.is_empty() {
        output::line(out, "")?;
    }
    table.write(out)
}

/// CPU, memory, and each extended resource that any of the totals has.
fn resources<'a>(totals: impl Iterator<Item = &'a BTreeMap<String, String>>) -> Vec<&'a str> {
    let extended: BTreeSet<_> = totals.flat_map(BTreeMap::keys).filter(|name| name.contains('/')).collect();
    [CPU, MEMORY].into_iter().chain(extended.into_iter().map(String::as_str)).collect()
}

fn header(before: &[&str], resources: &[&str], after: &str) -> Table {
    let resources = resources.iter().map(|name| name.strip_suffix(DeviceClass::CHARGED_RESOURCE).unwrap_or(name));
    Table::new(before.iter().copied().chain(resources).chain([after]).map(str::to_ascii_uppercase))
}

pub(super) fn clusters(clusters: &[v1::Cluster]) -> Table {
    let resources = resources(clusters.iter().filter_map(|cluster| Some(&cluster.summary.as_ref()?.allocatable)));
    let mut table = header(&["cluster", "state", "heartbeat", "nodes", "pods", "queued"], &resources, "labels");
    for cluster in clusters {
        let state = match (cluster.cordoned, cluster.stale) {
            (false, false) => "ready",
            (true, false) => "cordoned",
            (false, true) => "stale",
            (true, true) => "cordoned,stale",
        };
        let summary = cluster.summary.as_ref();
        let count = |count: fn(&v1::ClusterSummary) -> u32| summary.map(|it| count(it).to_string()).unwrap_or_default();
        let counts = [count(|it| it.nodes), count(|it| it.placed_pods), count(|it| it.queued_pods)];
        let usage =
            (resources.iter()).map(|resource| summary.map(|it| usage_and_free(it, resource)).unwrap_or_default());
        let identity = [cluster.name.clone(), state.into(), text::age(cluster.heartbeat_time)];
        table.row(identity.into_iter().chain(counts).chain(usage).chain([text::pairs(&cluster.labels)]));
    }
    table
}

/// Says what is free where closed or overfilled nodes keep that from being the rest.
fn usage_and_free(summary: &v1::ClusterSummary, resource: &str) -> String {
    let [used, total, free] =
        [&summary.requested, &summary.allocatable, &summary.free].map(|of| text::amount(of, resource));
    let usage = text::usage(&summary.requested, &summary.allocatable, resource);
    match summary.free.get(resource).filter(|_| free != (total - used).max(0)) {
        Some(free) => format!("{usage} ({} free)", text::quantity(resource, free)),
        None => usage,
    }
}

pub(super) fn nodes(nodes: &[v1::Node]) -> Table {
    let mut resources = resources(nodes.iter().map(|node| &node.allocatable));
    resources.insert(0, PODS);
    let mut table = header(&["node", "state"], &resources, "taints");
    for node in nodes {
        let usage = resources.iter().map(|resource| text::usage(&node.requested, &node.allocatable, resource));
        let identity = [node.name.clone(), only_if(node.unschedulable, "cordoned")];
        table.row(identity.into_iter().chain(usage).chain([node.taints.join(",")]));
    }
    table
}

pub(super) fn pods(pods: &[v1::Pod], at: Option<Timestamp>) -> Table {
    let mut table =
        Table::new(["POD", "STATE", "NODE", "DEVICES", "GROUP", "PRIORITY", "POSITION", "AGE", "WAITS BECAUSE"]);
    for pod in pods {
        let node = if pod.node.is_empty() { &pod.nominated_node } else { &pod.node };
        table.row([
            pod.pod.clone(),
            text::pod_state(pod.state()) + if pod.evicted { ",evicted" } else { "" },
            node.clone(),
            text::devices(&pod.devices, node),
            pod.group.clone(),
            text::nonzero(pod.priority),
            text::nonzero(pod.queue_position),
            text::age_at(pod.state_time, at),
            if pod.victims.is_empty() { pod.message.clone() } else { format!("victims: {}", pod.victims.join(", ")) },
        ]);
    }
    table
}

pub(super) fn pod_groups(groups: &[v1::PodGroup]) -> Table {
    let counts = ["MIN", "MEMBERS", "PLACED", "RUNNING", "SUCCEEDED", "FAILED"];
    let mut table =
        Table::new([&["GROUP", "PHASE"][..], &counts, &["CONDITIONS", "POSITION", "WAITS BECAUSE"]].concat());
    for group in groups {
        let status = group.status.clone().unwrap_or_default();
        let minimum = group.spec.as_ref().map_or(0, |spec| spec.min_member.unsigned_abs());
        let counts = [minimum, status.members, status.placed, status.running, status.succeeded, status.failed];
        let identity = [group.group.clone(), text::phase(status.phase())];
        let conditions: Vec<_> = status.conditions.into_iter().map(|condition| condition.r#type).collect();
        let waiting = status.waiting.unwrap_or_default();
        let notes = [conditions.join(","), text::nonzero(waiting.position), waiting.message];
        table.row(identity.into_iter().chain(counts.map(|count| count.to_string())).chain(notes));
    }
    table
}

pub(super) fn quotas(quotas: &[v1::Quota]) -> Table {
    let mut table = Table::new(["QUOTA", "RESOURCE", "USED", "MIN", "MAX"]);
    for quota in quotas {
        let resources: BTreeSet<_> = quota.min.keys().chain(quota.max.keys()).collect();
        if resources.is_empty() {
            table.row([&quota.quota, "", "", "", ""]);
        }
        for resource in resources {
            let cell = |of: &BTreeMap<String, String>, missing: &str| {
                of.get(resource).map_or_else(|| missing.into(), |quantity| text::quantity(resource, quantity))
            };
            let (used, min, max) = (cell(&quota.used, "0"), cell(&quota.min, "0"), cell(&quota.max, "unlimited"));
            table.row([&quota.quota, resource, &used, &min, &max]);
        }
    }
    table
}

pub(super) fn reservations(reservations: &[v1::AdvanceReservation]) -> Table {
    const MOST_NODES: usize = 3;
    let resources = resources(reservations.iter().map(|it| &it.amount));
    let mut table = header(&["reservation", "phase", "start", "end", "for", "nodes"], &resources, "problem");
    for it in reservations {
        let queues = if it.queues.is_empty() { "maintenance".into() } else { it.queues.join(",") };
        let nodes = if it.nodes.len() > MOST_NODES { text::plural(it.nodes.len(), "node") } else { it.nodes.join(",") };
        let [start, end] = [it.start_time, it.end_time].map(text::time);
        let identity = [it.name.clone(), text::reservation_phase(it.phase()), start, end, queues, nodes];
        let usage = resources.iter().map(|resource| text::usage(&it.used, &it.amount, resource));
        table.row(identity.into_iter().chain(usage).chain([it.problem.clone()]));
    }
    table
}

const QUEUE_HEADER: [&str; 11] =
    ["POSITION", "JOB", "QUEUE", "PODS", "PRIORITY", "AGE", "STARTS", "AFTER", "ROOM", "CLUSTERS", "WAITS BECAUSE"];

fn queue_row(
    entry: &v1::QueueEntry,
    clusters: String,
    held_in: &str,
    at: Option<Timestamp>,
) -> [String; QUEUE_HEADER.len()] {
    let estimate = entry.estimate.as_ref();
    [
        entry.position.to_string(),
        entry.job.clone(),
        entry.queue.clone(),
        entry.pods.to_string(),
        entry.priority.to_string(),
        text::age_at(entry.queue_time, at),
        estimate.map(text::start).unwrap_or_default(),
        estimate.and_then(|estimate| estimate.waits_for.first()).cloned().unwrap_or_default(),
        if held_in.is_empty() { only_if(entry.holds_room, "held") } else { format!("held in {held_in}") },
        clusters,
        entry.message.clone(),
    ]
}

pub(super) fn queue(entries: &[v1::QueueEntry], at: Option<Timestamp>) -> Table {
    let mut table = Table::new(QUEUE_HEADER);
    entries.iter().for_each(|entry| table.row(queue_row(entry, String::new(), "", at)));
    table
}

pub(super) fn fleet_jobs(jobs: &[v1::FleetJob]) -> Table {
    let mut table = Table::new(QUEUE_HEADER);
    for job in jobs {
        let choice = job.clusters.clone().unwrap_or_default();
        let clusters = format!("{} {}", choice.names.join(","), choice.selector);
        let clusters = Some(clusters.trim()).filter(|text| !text.is_empty()).unwrap_or("any");
        table.row(queue_row(&job.entry.clone().unwrap_or_default(), clusters.into(), &job.held_in, None));
    }
    table
}
