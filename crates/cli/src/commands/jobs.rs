//! `report`, `cancel`, `suspend`, `resume` and `reprioritise`, which find the job unless `--cluster` says where it is.

use anyhow::Result;
use berth_client::v1;
use berth_engine::{Job, Target};
use clap::{Args, ValueEnum};
use serde::Serialize;

use super::{RequestId, tables};
use crate::connection::Session;
use crate::output::{self, Format, Output};
use crate::{Exit, values};

#[derive(Clone, Copy, ValueEnum)]
enum Event {
    Started,
    Succeeded,
    Failed,
}

#[derive(Args)]
pub(crate) struct Report {
    /// What has happened; an evicted job that has stopped has failed
    event: Event,
    /// pod/NS/NAME, or podgroup/NS/NAME for all its placed members
    #[arg(value_parser = values::job)]
    job: Job,
    /// Report only on the pods that are on this node
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    node: Option<String>,
    #[command(flatten)]
    request_id: RequestId,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn report(options: Report, Session { client, named_cluster, .. }: Session) -> Result<Exit> {
    let event = match options.event {
        Event::Started => v1::JobEvent::Started,
        Event::Succeeded => v1::JobEvent::Succeeded,
        Event::Failed => v1::JobEvent::Failed,
    };
    let request = v1::ReportJobRequest {
        cluster: named_cluster.unwrap_or_default(),
        job: options.job.to_string(),
        request_id: options.request_id.into(),
        event: event.into(),
        node: options.node.unwrap_or_default(),
    };
    let response = client.report_job(request).await?;
    print(options.output, &response, &response.decisions, &format!("Reported {}.", options.job))
}

#[derive(Args)]
pub(crate) struct Verb {
    /// pod/NS/NAME, podgroup/NS/NAME or array/NS/NAME
    #[arg(value_parser = values::target)]
    job: Target,
    #[command(flatten)]
    request_id: RequestId,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub(crate) struct Reprioritise {
    #[command(flatten)]
    verb: Verb,
    /// The new priority; a higher one goes first
    #[arg(allow_negative_numbers = true)]
    priority: i32,
}

/// The verbs differ only in their messages.
macro_rules! send {
    ($options:expr, $session:ident.$call:ident($request:ident { $($field:ident: $value:expr)? })) => {{
        let Verb { job, request_id, output } = $options;
        let (cluster, request_id) = ($session.named_cluster.unwrap_or_default(), request_id.into());
        let request = v1::$request { cluster, job: job.to_string(), request_id, $($field: $value)? };
        let response = $session.client.$call(request).await?;
        print(output, &response, &response.decisions, &format!("{job} needed no change."))
    }};
}

pub(crate) async fn cancel(options: Verb, session: Session) -> Result<Exit> {
    send!(options, session.cancel_job(CancelJobRequest {}))
}

pub(crate) async fn suspend(options: Verb, session: Session) -> Result<Exit> {
    send!(options, session.suspend_job(SuspendJobRequest {}))
}

pub(crate) async fn resume(options: Verb, session: Session) -> Result<Exit> {
    send!(options, session.resume_job(ResumeJobRequest {}))
}

pub(crate) async fn reprioritise(options: Reprioritise, session: Session) -> Result<Exit> {
    send!(options.verb, session.reprioritise_job(ReprioritiseJobRequest { priority: Some(options.priority) }))
}

fn print(output: Output, response: &impl Serialize, decisions: &[v1::Decision], if_none: &str) -> Result<Exit> {
    output.print(response, |out| match decisions {
        [] => output::line(out, if_none),
        _ => tables::answers(decisions, tables::Columns { cluster: true, candidates: false }).write(out),
    })?;
    if output.format == Format::Table && decisions.iter().any(|it| it.outcome() == v1::Outcome::Evicted) {
        output::note("Evicted pods keep their room until they are reported gone, as by `berth report failed`.");
    }
    Ok(Exit::Done)
}
