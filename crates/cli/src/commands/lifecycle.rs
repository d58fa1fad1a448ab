//! `reconcile` and `release`: what happens to pods after they are placed.

use std::path::PathBuf;

use anyhow::Result;
use berth_client::v1;
use berth_engine::Job;
use clap::Args;

use super::{RequestId, tables};
use crate::connection::Session;
use crate::output::{self, Output, Progress};
use crate::{Exit, files, values};

fn pod_reference(pod: impl ToString) -> v1::PodReference {
    v1::PodReference { pod: pod.to_string(), ..Default::default() }
}

#[derive(Args)]
pub(crate) struct Reconcile {
    /// The group whose status to print
    #[arg(value_name = "podgroup/NS/NAME", value_parser = values::group)]
    #[arg(required_unless_present_any = ["observed", "removed"])]
    group: Option<String>,
    /// Pods as they are now: a file, a directory, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1..)]
    observed: Vec<PathBuf>,
    /// A pod that is gone
    #[arg(long, value_name = "NS/NAME", value_parser = values::key)]
    removed: Vec<String>,
    #[command(flatten)]
    request_id: RequestId,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn reconcile(options: Reconcile, Session { client, cluster, .. }: Session) -> Result<Exit> {
    let request = v1::ReconcileRequest {
        cluster,
        group: options.group.unwrap_or_default(),
        observed: files::read_all(&options.observed)?,
        removed: options.removed.iter().map(pod_reference).collect(),
        request_id: options.request_id.into(),
        ..Default::default()
    };
    let response = Progress::during("reconciling", client.reconcile(request)).await?;
    output::warn(&response.warnings);
    options.output.print(&response, |out| tables::pod_groups(response.pod_group.as_slice()).write(out))?;
    Ok(Exit::Done)
}

#[derive(Args)]
pub(crate) struct Release {
    /// pod/NS/NAME, or podgroup/NS/NAME for all its members
    #[arg(required = true, value_name = "JOB", value_parser = values::job)]
    jobs: Vec<Job>,
    /// Queue the pods again instead of forgetting them, and record this cause
    #[arg(long, value_name = "CAUSE")]
    requeue: Option<String>,
    #[command(flatten)]
    request_id: RequestId,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn release(options: Release, Session { client, cluster, .. }: Session) -> Result<Exit> {
    let mut request = v1::ReleaseRequest {
        cluster,
        requeue: options.requeue.is_some(),
        cause: options.requeue.unwrap_or_default(),
        request_id: options.request_id.into(),
        ..Default::default()
    };
    for job in options.jobs {
        match job {
            Job::Pod(pod) => request.pods.push(pod_reference(pod)),
            Job::Gang(group) => request.groups.push(group.to_string()),
        }
    }
    let response = client.release(request).await?;
    let table = tables::answers(&response.decisions, tables::Columns::default());
    options.output.print(&response, |out| table.write_or_note(out, "pods were released"))?;
    Ok(Exit::Done)
}
