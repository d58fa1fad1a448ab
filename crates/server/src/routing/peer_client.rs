//! Calls to other replicas.

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use berth_store::Replica;
use bytes::Bytes;
use futures::future::join_all;
use tonic::server::NamedService;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;
use uuid::Uuid;

use super::peer_service::{Envelope, PING, PeerService, REFRESH};
use super::{ClusterCall, Wire};
use crate::access::{Access, Caller};
use crate::app::lock;
use crate::status;
use crate::telemetry::{self, Stage};

/// For connecting, and for calls that the next survey would make good anyway.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Peers {
    access: Arc<Access>,
    channels: Mutex<HashMap<Uuid, Channel>>,
}

impl Peers {
    pub(crate) fn new(access: Arc<Access>) -> Self {
        Self { access, channels: Mutex::default() }
    }

    pub(crate) fn keep_only(&self, live: &[Replica]) {
        lock(&self.channels).retain(|id, _| live.iter().any(|replica| replica.id == *id));
    }

    /// The outer error says that the call's fate is unknown. The inner result is certain.
    pub(super) async fn forward<C: ClusterCall>(
        &self,
        holder: &Replica,
        cluster: &str,
        caller: &Caller,
        call: Arc<C>,
    ) -> Result<Result<C::Reply, Status>, Status> {
        let started = Instant::now();
        let envelope = Envelope { cluster: cluster.into(), body: call.to_wire()? };
        let reply = self.send(holder, C::NAME, caller, envelope).await;
        telemetry::stage(Stage::Forward, started, [caller.trace()]);
        match reply {
            Ok(reply) => Ok(C::Reply::from_wire(reply)),
            Err(error) if never_connected(&error) => {
                let problem =
                    format!("the cluster's holder cannot be reached at {}: {}", holder.address, error.message());
                Ok(Err(status::worth_rerouting(Status::unavailable(problem))))
            }
            // Only a status that was made on this side has a source.
            Err(error) if error.source().is_some() || matches!(error.code(), Code::Cancelled | Code::Unknown) => {
                Err(Status::unavailable("the connection to the cluster's holder broke; the call may have committed"))
            }
            Err(error) => Ok(Err(error)),
        }
    }

    /// Those of the replicas that are up, and not leaving.
    pub(crate) async fn answering(&self, replicas: Vec<Replica>) -> Vec<Replica> {
        self.notify(replicas, PING).await
    }

    /// Has the replicas read Postgres now, and not at their next survey.
    pub(crate) async fn refresh(&self, replicas: Vec<Replica>) {
        self.notify(replicas, REFRESH).await;
    }

    async fn notify(&self, replicas: Vec<Replica>, method: &str) -> Vec<Replica> {
        let caller = &Caller::system();
        let notify = |replica| async move {
            let sent = tokio::time::timeout(BRIEF_TIMEOUT, self.send(&replica, method, caller, Envelope::default()));
            matches!(sent.await, Ok(Ok(_))).then_some(replica)
        };
        join_all(replicas.into_iter().map(notify)).await.into_iter().flatten().collect()
    }

    async fn send(&self, to: &Replica, method: &str, caller: &Caller, envelope: Envelope) -> Result<Bytes, Status> {
        let path = format!("/{}/{method}", PeerService::NAME).parse().map_err(|_| status::bug())?;
        let mut request = Request::new(envelope);
        self.access.vouch(caller, request.metadata_mut());
        let mut client = tonic::client::Grpc::new(self.channel(to)?).max_decoding_message_size(usize::MAX);
        client.ready().await.map_err(|_| status::not_done())?;
        Ok(client.unary(request, path, ProstCodec::default()).await?.into_inner())
    }

    fn channel(&self, to: &Replica) -> Result<Channel, Status> {
        let mut channels = lock(&self.channels);
        if let Some(channel) = channels.get(&to.id) {
            return Ok(channel.clone());
        }
        let endpoint = self.access.peer_endpoint(&to.address).map_err(|error| {
            Status::unavailable(format!("the cluster's holder advertises the unusable address {}: {error}", to.address))
        })?;
        Ok(channels.entry(to.id).or_insert(endpoint.connect_timeout(BRIEF_TIMEOUT).connect_lazy()).clone())
    }
}

fn never_connected(status: &Status) -> bool {
    std::iter::successors(status.source(), |&error| error.source()).any(|error| error.is::<tonic::ConnectError>())
}
