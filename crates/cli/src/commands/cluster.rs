//! `cluster set`.

use std::time::Duration;

use anyhow::Result;
use berth_client::v1;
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
    let Action::Set(set) = options.action;
    let request = v1::UpdateClusterRequest {
        cluster: set.name,
        set_labels: set.labels.into_iter().collect(),
        remove_labels: set.remove_labels,
        cordoned: (set.cordon || set.uncordon).then_some(set.cordon),
        stale_after: set.stale_after.map(wire::duration),
    };
    let response = client.update_cluster(request).await?;
    options.output.print(&response, |out| tables::clusters(response.cluster.as_slice()).write(out))?;
    Ok(Exit::Done)
}
