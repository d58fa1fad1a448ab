//! `cluster set` and `cluster delete`.

use std::io::Write as _;
use std::time::Duration;

use anyhow::Result;
use berth_client::{Client, v1};
use berth_wire as wire;
use clap::{Args, Subcommand};

use super::tables;
use crate::connection::Session;
use crate::output::Output;
use crate::{Exit, values};

#[derive(Args)]
pub(crate) struct Cluster {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Action {
    /// Change a cluster's labels, cordon or heartbeat limit, creating it if need be
    Set(Set),
    /// Forget a cluster for good, with its history
    Delete(Delete),
}

#[derive(Args)]
struct Delete {
    /// The cluster
    #[arg(value_parser = values::name)]
    name: String,
    /// Even if pods are placed or wait
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
struct Set {
    /// The cluster
    #[arg(value_parser = values::name)]
    name: String,
    /// Add or change a label
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = values::label)]
    labels: Vec<(String, String)>,
    /// Remove a label
    #[arg(long = "remove-label", value_name = "KEY")]
    remove_labels: Vec<String>,
    /// Give it no new work
    #[arg(long, conflicts_with = "uncordon")]
    cordon: bool,
    /// Give it work again
    #[arg(long)]
    uncordon: bool,
    /// Give it no new work after this long without a heartbeat; 0 turns that off
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    stale_after: Option<Duration>,
}

pub(crate) async fn cluster(options: Cluster, Session { client, .. }: Session) -> Result<Exit> {
    match options.action {
        Action::Set(flags) => set(flags, &client, options.output).await?,
        Action::Delete(flags) => delete(flags, &client, options.output).await?,
    }
    Ok(Exit::Done)
}

async fn delete(Delete { name, force }: Delete, client: &Client, output: Output) -> Result<()> {
    let response = client.delete_cluster(v1::DeleteClusterRequest { cluster: name.clone(), force }).await?;
    let v1::DeleteClusterResponse { revision, hash } = &response;
    output.print(&response, |out| writeln!(out, "Deleted cluster {name} at revision {revision}, with hash {hash}."))
}

async fn set(set: Set, client: &Client, output: Output) -> Result<()> {
    let request = v1::UpdateClusterRequest {
        cluster: set.name,
        set_labels: set.labels.into_iter().collect(),
        remove_labels: set.remove_labels,
        cordoned: (set.cordon || set.uncordon).then_some(set.cordon),
        stale_after: set.stale_after.map(wire::duration),
    };
    let response = client.update_cluster(request).await?;
    output.print(&response, |out| tables::clusters(response.cluster.as_slice()).write(out))
}
