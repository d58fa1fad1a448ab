//! Sync: a snapshot that arrives in parts and replaces a cluster's state in one command.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::{Command, Input, PodSpec};
use berth_manifest::limits::MAX_WARNINGS;
use berth_manifest::{OBJECT_BYTES, device_bytes};
use berth_memory::{Footprint, Part};
use berth_proto::v1;
use berth_runtime::{Caller, ClusterCall, OwnedCluster, Payload, Router, blocking};
use berth_store::format::Json;
use berth_telemetry::{self as telemetry, Stage};
use berth_wire as wire;
use bytes::Bytes;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use super::objects::read_objects;
use crate::error::{Error, Result};

/// Pods and other objects together: thirty times what Kubernetes supports. It bounds one stream's memory.
const MAX_SNAPSHOT_OBJECTS: usize = 5_000_000;
/// So that a stream that was abandoned gives its memory back.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

pub(crate) async fn sync(
    router: &Router,
    shutdown: &CancellationToken,
    caller: &Caller,
    mut parts: Streaming<v1::SyncRequest>,
) -> Result<v1::SyncResponse> {
    let mut part = next_part(shutdown, &mut parts).await?;
    let cluster = wire::cluster_name(&part.cluster)?.to_owned();
    caller.check(&cluster)?;

    let mut assembly = Assembly { footprint: caller.footprint().clone(), ..Assembly::default() };
    loop {
        let (started, is_last) = (Instant::now(), part.complete);
        assembly = blocking(move || assembly.add(&part).map(|()| assembly)).await??;
        telemetry::stage(Stage::Parse, started, [caller.trace()]);
        if is_last {
            break;
        }
        part = next_part(shutdown, &mut parts).await?;
    }
    let Assembly { mut input, mut reply, .. } = assembly;
    router.adapt_to_owners(&mut input)?;
    reply.applied = wire::applied(&input);
    reply.sync_id = router.call(&cluster, caller, Snapshot(input)).await?;
    Ok(reply)
}

/// A cancelled stream looks like one that ended, so only `complete` says that the snapshot is whole.
async fn next_part(shutdown: &CancellationToken, parts: &mut Streaming<v1::SyncRequest>) -> Result<v1::SyncRequest> {
    let part = shutdown.run_until_cancelled(tokio::time::timeout(LONGEST_SILENCE, parts.message())).await;
    let part = part.ok_or_else(Error::shutting_down)?;
    let part = part.map_err(|_| Status::deadline_exceeded("no part of the snapshot has come for five minutes"))??;
    part.ok_or_else(|| Error::invalid("complete", "the stream ended without it, so nothing was changed"))
}

#[derive(Default)]
struct Assembly {
    input: Input,
    reply: v1::SyncResponse,
    /// The reader shares equal specs only within one part.
    specs: HashSet<Arc<PodSpec>>,
    device_bytes: usize,
    footprint: Footprint,
}

impl Assembly {
    fn add(&mut self, part: &v1::SyncRequest) -> Result<()> {
        let read = read_objects(&part.manifests, &[], part.skip_invalid, &self.footprint)?;
        self.device_bytes += read.input.objects.iter().map(device_bytes).sum::<usize>();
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
        let objects = self.input.objects.len() + self.input.pods.len() + self.reply.skipped.len();
        if objects > MAX_SNAPSHOT_OBJECTS {
            return Err(
                Status::resource_exhausted(format!("a snapshot may hold {MAX_SNAPSHOT_OBJECTS} objects")).into()
            );
        }
        self.footprint.set(Part::Input, 0)?;
        Ok(self.footprint.set_capped(Part::Snapshot, objects * OBJECT_BYTES + self.device_bytes)?)
    }
}

/// It is forwarded as the engine takes it, which is far smaller than its manifests.
pub(crate) struct Snapshot(Input);

impl Payload for Snapshot {
    fn to_bytes(&self) -> berth_runtime::Result<Bytes> {
        let json = tokio::task::block_in_place(|| serde_json::to_vec(&Json(&self.0)));
        json.map(Bytes::from)
            .map_err(|error| berth_runtime::Error::BadPayload(format!("cannot forward the snapshot: {error}")))
    }

    fn from_bytes(bytes: Bytes) -> berth_runtime::Result<Self> {
        let input = serde_json::from_slice(&bytes);
        input
            .map(|Json(input)| Self(input))
            .map_err(|error| berth_runtime::Error::BadPayload(format!("cannot read the forwarded snapshot: {error}")))
    }
}

impl ClusterCall for Snapshot {
    type Request = Self;
    /// The sync id.
    type Reply = String;
    type Error = Error;
    const NAME: &str = "Sync";

    fn request(&self) -> &Self {
        self
    }

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<String> {
        let command = blocking(move || Command::Sync(self.0.clone())).await?;
        owned
            .run(|cx| {
                cx.execute(command)?;
                Ok(cx.supersede_sync())
            })
            .await
    }

    async fn creates_cluster(self: Arc<Self>, _: &Caller) -> Result<bool> {
        Ok(true)
    }

    fn is_repeatable(&self) -> bool {
        false
    }
}
