//! Sync: a snapshot that arrives in parts and replaces a cluster's state in one command.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::{Command, Input, PodSpec};
use berth_manifest::limits::MAX_WARNINGS;
use berth_proto::v1;
use bytes::Bytes;
use tonic::{Status, Streaming};

use super::cluster::read_objects;
use crate::access::Caller;
use crate::app::{App, blocking};
use crate::convert;
use crate::routing::{ClusterCall, Held, Wire};
use crate::status;
use crate::telemetry::{self, Stage};

/// Pods and other objects together: thirty times what Kubernetes supports. It bounds what one stream can hold.
const MAX_SNAPSHOT_OBJECTS: usize = 5_000_000;
/// So that a stream that was abandoned gives its memory back.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

pub(super) async fn sync(
    app: &Arc<App>,
    caller: &Caller,
    mut parts: Streaming<v1::SyncRequest>,
) -> Result<v1::SyncResponse, Status> {
    let mut part = next_part(app, &mut parts).await?;
    let cluster = convert::cluster_name(&part.cluster)?.to_owned();
    caller.check(&cluster)?;

    let mut assembly = Assembly::default();
    loop {
        let (started, is_last) = (Instant::now(), part.complete);
        assembly = blocking(move || assembly.add(&part).map(|()| assembly)).await??;
        telemetry::stage(Stage::Parse, started, [caller.trace()]);
        if is_last {
            break;
        }
        part = next_part(app, &mut parts).await?;
    }
    let Assembly { input, mut reply, .. } = assembly;
    reply.applied = convert::applied(&input);
    reply.sync_id = app.call(&cluster, caller, Snapshot(input)).await?;
    Ok(reply)
}

/// A cancelled stream looks like one that ended, so only `complete` says that the snapshot is whole.
async fn next_part(app: &App, parts: &mut Streaming<v1::SyncRequest>) -> Result<v1::SyncRequest, Status> {
    let part = app.shutdown.run_until_cancelled(tokio::time::timeout(LONGEST_SILENCE, parts.message())).await;
    let part = part.ok_or_else(status::shutting_down)?;
    let part = part.map_err(|_| Status::deadline_exceeded("no part of the snapshot has come for five minutes"))??;
    part.ok_or_else(|| status::invalid("complete", "the stream ended without it, so nothing was changed"))
}

#[derive(Default)]
struct Assembly {
    input: Input,
    reply: v1::SyncResponse,
    /// The reader shares equal specs only within one part.
    specs: HashSet<Arc<PodSpec>>,
}

impl Assembly {
    fn add(&mut self, part: &v1::SyncRequest) -> Result<(), Status> {
        let read = read_objects(&part.manifests, &[], part.skip_invalid)?;
        self.input.objects.extend(read.input.objects);
        for mut pod in read.input.pods {
            match self.specs.get(&pod.spec) {
                Some(shared) => pod.spec = shared.clone(),
                None => drop(self.specs.insert(pod.spec.clone())),
            }
            self.input.pods.push(pod);
        }
        self.reply.skipped.extend(read.skipped);
        self.reply.warnings.extend(read.warnings);
        self.reply.warnings.truncate(MAX_WARNINGS);
        if self.input.objects.len() + self.input.pods.len() + self.reply.skipped.len() > MAX_SNAPSHOT_OBJECTS {
            return Err(Status::resource_exhausted(format!("a snapshot may hold {MAX_SNAPSHOT_OBJECTS} objects")));
        }
        Ok(())
    }
}

/// It is forwarded as the engine takes it, which is far smaller than its manifests.
pub(crate) struct Snapshot(Input);

impl Wire for Snapshot {
    fn to_wire(&self) -> Result<Bytes, Status> {
        let json = tokio::task::block_in_place(|| serde_json::to_vec(&berth_store::format::Json(&self.0)));
        json.map(Bytes::from).map_err(|error| Status::internal(format!("cannot forward the snapshot: {error}")))
    }

    fn from_wire(bytes: Bytes) -> Result<Self, Status> {
        let input = serde_json::from_slice(&bytes).map(|berth_store::format::Json(input)| input);
        input.map(Self).map_err(|error| Status::internal(format!("cannot read the forwarded snapshot: {error}")))
    }
}

impl ClusterCall for Snapshot {
    /// The sync id.
    type Reply = String;
    const NAME: &str = "Sync";

    async fn run(self: Arc<Self>, held: Held) -> Result<String, Status> {
        let command = blocking(move || Command::Sync(self.0.clone())).await?;
        held.run(|turn| {
            turn.execute(command)?;
            Ok(turn.supersede_sync())
        })
        .await
    }

    async fn creates_cluster(self: Arc<Self>) -> Result<bool, Status> {
        Ok(true)
    }
}
