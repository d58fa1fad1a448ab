//! `get`.

use anyhow::Result;
use berth_client::v1;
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
    Nodes(Selector),
    /// Pods, with their node or their place in the queue
    #[command(alias = "pod")]
    Pods(PodFilters),
    /// Groups, with their status
    #[command(alias = "podgroup")]
    PodGroups(Namespace),
    /// ElasticQuotas, with their use
    #[command(alias = "quota")]
    Quotas,
    /// The tree of queues, with each one's amounts, use, share and waiting work
    Queues,
    /// Waiting jobs, in the order that they are tried
    Queue,
    /// Jobs that wait for one of several clusters
    FleetJobs,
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

pub(crate) async fn get(Get { list, output }: Get, Session { client, cluster, .. }: Session) -> Result<Exit> {
    match list {
        List::Clusters(Selector { selector }) => {
            let request = v1::ListClustersRequest { selector, ..Default::default() };
            let all = all_pages!(client.list_clusters(request).clusters);
            output.print(&all, |out| tables::clusters(&all.clusters).write_or_note(out, "clusters"))
        }
        List::Nodes(Selector { selector }) => {
            let request = v1::ListNodesRequest { cluster, selector, ..Default::default() };
            let all = all_pages!(client.list_nodes(request).nodes);
            output.print(&all, |out| tables::nodes(&all.nodes).write_or_note(out, "nodes"))
        }
        List::Pods(filters) => {
            let request = v1::ListPodsRequest {
                cluster,
                namespace: filters.namespace.namespace,
                group: filters.group.unwrap_or_default(),
                node: filters.node.unwrap_or_default(),
                states: filters.states,
                ..Default::default()
            };
            let all = all_pages!(client.list_pods(request).pods);
            output.print(&all, |out| tables::pods(&all.pods).write_or_note(out, "pods"))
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
        List::Queue => {
            let request = v1::ListQueueRequest { cluster, ..Default::default() };
            let all = all_pages!(client.list_queue(request).entries);
            output.print(&all, |out| tables::queue(&all.entries).write_or_note(out, "jobs wait"))
        }
        List::FleetJobs => {
            let request = v1::ListFleetJobsRequest::default();
            let all = all_pages!(client.list_fleet_jobs(request).jobs);
            output.print(&all, |out| tables::fleet_jobs(&all.jobs).write_or_note(out, "jobs wait for a cluster"))
        }
    }?;
    Ok(Exit::Done)
}
