//! `apply` and `delete`.

use anyhow::Result;
use berth_client::v1;
use berth_engine::ObjectRef;
use clap::Args;

use super::RequestId;
use crate::connection::Session;
use crate::files::Files;
use crate::output::{self, Output, Progress, text};
use crate::{Exit, values};

#[derive(Args)]
pub(crate) struct Apply {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    request_id: RequestId,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn apply(options: Apply, Session { client, cluster, .. }: Session) -> Result<Exit> {
    let request = v1::ApplyRequest {
        cluster: cluster.clone(),
        manifests: options.files.read()?,
        request_id: options.request_id.into(),
        ..Default::default()
    };
    let response = Progress::during("applying", client.apply(request)).await?;
    output::warn(&response.warnings);
    options.output.print(&response, |out| {
        let counts: Vec<_> = response.applied.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        let counts = if counts.is_empty() { "nothing".into() } else { counts.join(", ") };
        output::line(out, format_args!("Applied to cluster {cluster}: {counts}"))
    })?;
    Ok(Exit::Done)
}

#[derive(Args)]
pub(crate) struct Delete {
    /// pod/NS/NAME, podgroup/NS/NAME, node/NAME, queue/NAME, or any other kind that Berth stores
    #[arg(required = true, value_name = "OBJECT", value_parser = values::object)]
    objects: Vec<ObjectRef>,
    /// Leave the object alone unless it has this UID
    #[arg(long)]
    uid: Option<String>,
    #[command(flatten)]
    request_id: RequestId,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn delete(options: Delete, Session { client, cluster, .. }: Session) -> Result<Exit> {
    let reference = |object: &ObjectRef| v1::ObjectReference {
        kind: object.kind.name().into(),
        namespace: object.key.namespace.as_str().into(),
        name: object.key.name.as_str().into(),
        uid: options.uid.clone().unwrap_or_default(),
    };
    let objects = options.objects.iter().map(reference).collect();
    let request = v1::DeleteRequest { cluster, objects, request_id: options.request_id.into(), ..Default::default() };
    let response = client.delete(request).await?;
    match (&options.objects[..], options.objects.len().saturating_sub(response.deleted as usize)) {
        (_, 0) => {}
        ([object], _) => output::note(format_args!("warning: {object} was not found")),
        (all, missing) => output::note(format_args!("warning: {missing} of the {} objects were not found", all.len())),
    }
    let deleted = text::plural(response.deleted, "object");
    options.output.print(&response, |out| output::line(out, format_args!("Deleted {deleted}")))?;
    Ok(Exit::Done)
}
