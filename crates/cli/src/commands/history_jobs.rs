//! A cluster's history as the input of a simulation: its runs as a jobs file, and its nodes and queues as they are now.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, ensure};
use berth_client::v1::RunEnding;
use berth_client::{Timestamp, v1};
use berth_engine::{Object, PODS, Time};
use serde_json::json;

use super::all_pages;
use crate::connection::Session;
use crate::output::text;

pub(super) struct History {
    pub(super) jobs: v1::Manifest,
    pub(super) nodes: v1::Manifest,
    pub(super) queues: Vec<Object>,
    /// When the first job was submitted.
    pub(super) start: Time,
    pub(super) warnings: Vec<String>,
}

pub(super) async fn read(session: Session, since: Option<Timestamp>, until: Option<Timestamp>) -> Result<History> {
    let Session { client, cluster, .. } = session;
    let request =
        v1::ListRunsRequest { cluster: cluster.clone(), start_time: since, end_time: until, ..<_>::default() };
    let runs = all_pages!(client.list_runs(request).runs).runs;
    let request = v1::ListNodesRequest { cluster: cluster.clone(), ..Default::default() };
    let nodes = all_pages!(client.list_nodes(request).nodes).nodes;
    let request = v1::ListQueuesRequest { cluster: cluster.clone(), ..Default::default() };
    let queues = all_pages!(client.list_queues(request).queues).queues;

    let jobs = jobs(&runs);
    ensure!(!jobs.is_empty(), "the cluster {cluster} has no runs on record in that span");
    let start = jobs.iter().map(Job::submitted).min().unwrap_or_default();
    let count = |test: fn(&Job) -> bool, what: &str| {
        Some(jobs.iter().filter(|job| test(job)).count())
            .filter(|count| *count > 0)
            .map(|count| format!("{count} job(s) {what}"))
    };
    let warnings = [
        count(|job| !job.has_finished(), "had not finished, and run for as long as they had so far"),
        count(
            |job| job.members().len() < job.0.len(),
            "have members of several sizes, of which only the largest are kept",
        ),
    ];
    let file = |name: String, content: Vec<u8>| v1::Manifest { name, content: content.into() };
    Ok(History {
        jobs: file(format!("the history of {cluster}"), csv(&jobs, start)?),
        nodes: file(format!("the nodes of {cluster}"), serde_json::to_vec(&Vec::from_iter(nodes.iter().map(node)))?),
        queues: queues.into_iter().map(queue).collect::<Result<_>>()?,
        start: Time(start),
        warnings: warnings.into_iter().flatten().collect(),
    })
}

fn micros(time: Option<Timestamp>) -> i64 {
    text::instant(time).unwrap_or_else(jiff::Timestamp::now).as_microsecond()
}

/// The runs of a pod or gang, from its submission until it finished, by start. Never empty.
struct Job<'a>(Vec<&'a v1::Run>);

fn jobs(runs: &[v1::Run]) -> Vec<Job<'_>> {
    let (mut jobs, mut latest) = (Vec::<Job>::new(), HashMap::new());
    // A run belongs to the latest job of its name if it was submitted before that job's last run ended. An evicted job
    // keeps its age, so its later runs do.
    for run in runs.iter().filter(|run| run.ending() != RunEnding::Lapsed) {
        let name = if run.group.is_empty() { (&run.pod, false) } else { (&run.group, true) };
        let (index, busy_until) = latest.entry(name).or_insert((0, i64::MIN));
        if micros(run.submit_time) >= *busy_until {
            *index = jobs.len();
            jobs.push(Job(Vec::new()));
        }
        *busy_until = micros(run.end_time).max(*busy_until);
        jobs[*index].0.push(run);
    }
    jobs
}

impl Job<'_> {
    fn submitted(&self) -> i64 {
        self.0.iter().map(|run| micros(run.submit_time)).min().unwrap_or_default()
    }

    fn has_finished(&self) -> bool {
        self.0.last().is_some_and(|run| matches!(run.ending(), RunEnding::Finished | RunEnding::Cancelled))
    }

    /// The runs of its largest kind of member.
    fn members(&self) -> Vec<&v1::Run> {
        let size = |run: &&&v1::Run| {
            let amounts =
                run.requests.keys().map(|name| (berth_engine::is_device(name), text::amount(&run.requests, name)));
            (amounts.filter(|(is_device, _)| *is_device).max(), text::amount(&run.requests, berth_engine::CPU))
        };
        let largest = self.0.iter().max_by_key(size).map(|run| &run.requests);
        self.0.iter().copied().filter(|run| Some(&run.requests) == largest).collect()
    }

    /// Its cells, but for its name.
    fn row(&self, start: i64) -> BTreeMap<&str, String> {
        let runs = self.members();
        let (first, seconds) = (runs[0], |micros: i64| ((micros + 500_000) / 1_000_000).to_string());
        let first_end = runs.iter().map(|run| micros(run.end_time)).min().unwrap_or_default();
        let members = runs.iter().filter(|run| micros(run.start_time) < first_end).count().max(1);
        let lost = |run: &v1::Run| run.lost_time.map_or(0, |lost| lost.seconds * 1_000_000);
        let work: i64 = runs.iter().map(|run| (micros(run.end_time) - micros(run.start_time) - lost(run)).max(0)).sum();
        let declared =
            |span: Option<berth_client::Duration>| span.filter(|it| it.seconds > 0).map(|it| it.seconds.to_string());
        let cells = [
            ("queue", Some(queue_name(&first.queue))),
            ("namespace", first.pod.split('/').next().map(String::from)),
            ("submit", Some(seconds(self.submitted() - start))),
            ("duration", Some(seconds(work / members as i64))),
            ("members", Some(members.to_string())),
            ("limit", declared(first.time_limit)),
            ("checkpoint", declared(first.checkpoint_interval)),
            ("priority", Some(first.priority.min(berth_manifest::HIGHEST_USER_PRIORITY).to_string())),
            ("preemptible", first.preemptible.map(|it| it.to_string())),
            ("node_selector", Some(text::pairs(&first.node_selector).replace(',', " "))),
            ("tolerations", Some(first.tolerations.join(" "))),
        ];
        let requests = first.requests.iter().filter(|(name, amount)| *name != PODS && *amount != "0");
        let cells = cells.into_iter().filter_map(|(column, cell)| Some((column, cell.filter(|it| !it.is_empty())?)));
        cells.chain(requests.map(|(name, amount)| (name.as_str(), amount.clone()))).collect()
    }
}

fn csv(jobs: &[Job], start: i64) -> Result<Vec<u8>> {
    let rows: Vec<_> = jobs.iter().map(|job| job.row(start)).collect();
    let columns: BTreeSet<&str> = rows.iter().flat_map(BTreeMap::keys).copied().collect();
    let (mut out, mut uses) = (csv::Writer::from_writer(Vec::new()), HashMap::<&str, u32>::new());
    out.write_record(std::iter::once("name").chain(columns.iter().copied()))?;
    for (Job(runs), row) in jobs.iter().zip(&rows) {
        let key = if runs[0].group.is_empty() { &runs[0].pod } else { &runs[0].group };
        let name = key.rsplit('/').next().unwrap_or_default();
        // A name may have been used again, and the simulator needs each once. No real name has a tilde.
        let name = match *uses.entry(name).and_modify(|uses| *uses += 1).or_insert(1) {
            1 => name.into(),
            uses => format!("{name}~{uses}"),
        };
        let cells = columns.iter().map(|column| row.get(column).map_or("", String::as_str));
        out.write_record(std::iter::once(name.as_str()).chain(cells))?;
    }
    Ok(out.into_inner()?)
}

fn node(node: &v1::Node) -> serde_json::Value {
    let taint = |text: &String| {
        let (pair, effect) = text.rsplit_once(':').unwrap_or((text, ""));
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        json!({ "key": key, "value": value, "effect": effect })
    };
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": { "name": node.name, "labels": node.labels },
        "spec": { "unschedulable": node.unschedulable, "taints": Vec::from_iter(node.taints.iter().map(taint)) },
        "status": { "allocatable": node.allocatable },
    })
}

/// Another project's queue, or an ElasticQuota, becomes one of Berth's with the same amounts.
fn queue(mut queue: v1::Queue) -> Result<Object> {
    queue.name = queue_name(&queue.name);
    queue.set_source(v1::QueueSource::Berth);
    let spec = queue.spec.get_or_insert_default();
    spec.parent = queue_name(&spec.parent);
    spec.namespace_selector.clear();
    spec.resources.iter_mut().for_each(|resource| resource.flavor.clear());
    Ok(Object::Queue(berth_wire::parse_queue("queue", &queue)?))
}

/// An ElasticQuota goes by `namespace/name` and their parent by a name in brackets, which no Queue may have.
fn queue_name(name: &str) -> String {
    name.trim_matches(['(', ')']).replace('/', ".").to_ascii_lowercase()
}
