//! `get`.

use anyhow::{Result, ensure};
use berth_client::v1::list_at_time_request::List as PastList;
use berth_client::v1::list_at_time_response::Page;
use berth_client::{Timestamp, v1};
use clap::{Args, Subcommand};

use super::{all_pages, queue_tree, tables};
use crate::connection::Session;
use crate::output::Output;
use crate::{Exit, values};

#[derive(Args)]
pub(crate) struct Get {
    #[command(subcommand)]
    list: List,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
#[command(rename_all = "lower")]
enum List {
    /// Clusters, with their state and totals
    #[command(alias = "cluster")]
    Clusters(Selector),
    /// Nodes, with what is requested of each
    #[command(alias = "node")]
    Nodes {
        #[command(flatten)]
        selector: Selector,
        #[command(flatten)]
        at: At,
    },
    /// Pods, with their node or their place in the queue
    #[command(alias = "pod")]
    Pods {
        #[command(flatten)]
        filters: PodFilters,
        #[command(flatten)]
        at: At,
    },
    /// Groups, with their status
    #[command(alias = "podgroup")]
    PodGroups(Namespace),
    /// ElasticQuotas, with their use
    #[command(alias = "quota")]
    Quotas,
    /// The tree of queues, with each one's amounts, use, share and waiting work
    Queues,
    /// Waiting jobs, in the order that they are tried
    Queue {
        #[command(flatten)]
        at: At,
        #[command(flatten)]
        estimates: Estimates,
    },
    /// Advance reservations, with their nodes and use
    #[command(alias = "reservation")]
    Reservations,
    /// Jobs that wait for one of several clusters
    FleetJobs(Estimates),
}

#[derive(Args)]
struct Estimates {
    /// Do not estimate their starts, which may take seconds in a large cluster
    #[arg(long)]
    no_estimates: bool,
}

#[derive(Args)]
struct At {
    /// As they were at this time, or this long ago
    #[arg(long, value_name = "T", value_parser = values::time)]
    at: Option<Timestamp>,
}

#[derive(Args)]
struct Selector {
    /// Only those whose labels match, as in zone=a
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    selector: String,
}

#[derive(Args)]
struct Namespace {
    /// Only in this namespace
    #[arg(short, long, default_value = "", hide_default_value = true)]
    namespace: String,
}

#[derive(Args)]
struct PodFilters {
    #[command(flatten)]
    namespace: Namespace,
    /// Only members of this group
    #[arg(long, value_name = "NS/NAME", value_parser = values::key)]
    group: Option<String>,
    /// Only on this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only in these states: observed, queued, nominated, reserved, bound, finished
    #[arg(long = "state", value_name = "STATE,...", value_delimiter = ',', value_parser = values::pod_state)]
    states: Vec<i32>,
}

/// Every page of a list as one, from the history if a time is given.
macro_rules! all_pages_at {
    ($at:ident, $variant:ident, $client:ident.$list:ident($request:ident).$items:ident) => {
        if $at.is_none() {
            all_pages!($client.$list($request).$items)
        } else {
            let _progress = $crate::output::Progress::start("reading the history");
            let request = v1::ListAtTimeRequest { time: $at, list: Some(PastList::$variant($request)) };
            let (mut pages, mut items, mut last) = ($client.list_at_time(request).await?, Vec::new(), None);
            while let Some(response) = pages.message().await.map_err(berth_client::Error::Status)? {
                if let Some(Page::$variant(mut page)) = response.page {
                    items.append(&mut page.$items);
                    last = Some(page);
                }
            }
            ensure!(last.as_ref().is_some_and(|page| page.next_page_token.is_empty()), "the list was cut short");
            let mut all = last.unwrap_or_default();
            all.$items = items;
            all
        }
    };
}

pub(crate) async fn get(Get { list, output }: Get, Session { client, cluster, .. }: Session) -> Result<Exit> {
    match list {
        List::Clusters(Selector { selector }) => {
            let request = v1::ListClustersRequest { selector, ..Default::default() };
            let all = all_pages!(client.list_clusters(request).clusters);
            output.print(&all, |out| tables::clusters(&all.clusters).write_or_note(out, "clusters"))
        }
        List::Nodes { selector: Selector { selector }, at: At { at } } => {
            let request = v1::ListNodesRequest { cluster, selector, ..Default::default() };
            let all = all_pages_at!(at, Nodes, client.list_nodes(request).nodes);
            output.print(&all, |out| tables::nodes(&all.nodes).write_or_note(out, "nodes"))
        }
        List::Pods { filters, at: At { at } } => {
            let request = v1::ListPodsRequest {
                cluster,
                namespace: filters.namespace.namespace,
                group: filters.group.unwrap_or_default(),
                node: filters.node.unwrap_or_default(),
                states: filters.states,
                ..Default::default()
            };
            let all = all_pages_at!(at, Pods, client.list_pods(request).pods);
            output.print(&all, |out| tables::pods(&all.pods, at).write_or_note(out, "pods"))
        }
        List::PodGroups(Namespace { namespace }) => {
            let request = v1::ListPodGroupsRequest { cluster, namespace, ..Default::default() };
            let all = all_pages!(client.list_pod_groups(request).pod_groups);
            output.print(&all, |out| tables::pod_groups(&all.pod_groups).write_or_note(out, "groups"))
        }
        List::Quotas => {
            let request = v1::ListQuotasRequest { cluster, ..Default::default() };
            let all = all_pages!(client.list_quotas(request).quotas);
            output.print(&all, |out| tables::quotas(&all.quotas).write_or_note(out, "quotas"))
        }
        List::Queues => {
            let request = v1::ListQueuesRequest { cluster, ..Default::default() };
            let all = all_pages!(client.list_queues(request).queues);
            output.print(&all, |out| queue_tree::write(out, &all.queues))
        }
        List::Queue { at: At { at }, estimates } => {
            let request =
                v1::ListQueueRequest { cluster, with_estimates: !estimates.no_estimates, ..Default::default() };
            let all = all_pages_at!(at, Queue, client.list_queue(request).entries);
            output.print(&all, |out| tables::queue(&all.entries, at).write_or_note(out, "jobs wait"))
        }
        List::Reservations => {
            let request = v1::ListReservationsRequest { cluster, ..Default::default() };
            let all = all_pages!(client.list_reservations(request).reservations);
            output.print(&all, |out| tables::reservations(&all.reservations).write_or_note(out, "reservations"))
        }
        List::FleetJobs(Estimates { no_estimates }) => {
            let request = v1::ListFleetJobsRequest { with_estimates: !no_estimates, ..Default::default() };
            let all = all_pages!(client.list_fleet_jobs(request).jobs);
            output.print(&all, |out| tables::fleet_jobs(&all.jobs).write_or_note(out, "jobs wait for a cluster"))
        }
    }?;
    Ok(Exit::Done)
}
