//! Answers other replicas. The access layer admits only calls that a replica vouches for, under their first caller.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::future::BoxFuture;
use tonic::body::Body;
use tonic::server::{Grpc, NamedService};
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;

use super::{ClusterCall, Wire};
use crate::access::Caller;
use crate::app::{App, blocking};
use crate::{fleet, replicas, services, status, web};

pub(super) const PING: &str = "Ping";
pub(super) const REFRESH: &str = "Refresh";
/// Larger calls are decoded off the async threads.
const SMALL_CALL: usize = 64 << 10;

#[derive(prost::Message)]
pub(super) struct Envelope {
    #[prost(string, tag = "1")]
    pub(super) cluster: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub(super) body: Bytes,
}

/// Every call that can be forwarded.
async fn dispatch(app: &Arc<App>, method: &str, caller: &Caller, envelope: Envelope) -> Result<Bytes, Status> {
    use berth_proto::v1::*;
    use services::{Planned, Snapshot, Summarize};

    macro_rules! calls {
        ($($call:ty,)*) => {
            $(if method == <$call>::NAME {
                return Box::pin(answer::<$call>(app, caller, envelope)).await;
            })*
        };
    }
    calls! {
        Planned<ScheduleRequest>,
        Planned<ReconcileRequest>,
        Planned<ReleaseRequest>,
        Planned<ApplyRequest>,
        Planned<DeleteRequest>,
        Planned<CreatePodGroupRequest>,
        Planned<UpdatePodGroupRequest>,
        Planned<DeletePodGroupRequest>,
        Snapshot,
        Summarize,
        HeartbeatRequest,
        UpdateClusterRequest,
        GetClusterRequest,
        GetNodeRequest,
        ListNodesRequest,
        GetPodRequest,
        ListPodsRequest,
        GetPodGroupRequest,
        ListPodGroupsRequest,
        ListQuotasRequest,
        ListQueueRequest,
        DiagnoseRequest,
        crate::audit::CompareMemory,
        fleet::Probe,
        fleet::Reserve,
        fleet::FindHeld,
        fleet::CountCopies,
        berth_proto::karmada::UnschedulableRequest,
        web::ReadOccupancy,
    }
    match method {
        PING if app.replicas.is_leaving() => Err(status::shutting_down()),
        PING => Ok(Bytes::new()),
        REFRESH => app.while_connected(replicas::survey(app)).await.map(|()| Bytes::new()),
        _ => Err(Status::unimplemented(format!("the cluster's holder runs a version that does not know {method}"))),
    }
}

async fn answer<C: ClusterCall>(app: &Arc<App>, caller: &Caller, envelope: Envelope) -> Result<Bytes, Status> {
    let Envelope { cluster, body } = envelope;
    let call = if body.len() <= SMALL_CALL { C::from_wire(body) } else { blocking(|| C::from_wire(body)).await? };
    app.call(&cluster, caller, call?).await?.to_wire()
}

#[derive(Clone)]
pub(crate) struct PeerService(pub(crate) Arc<App>);

impl NamedService for PeerService {
    const NAME: &str = "berth.internal.Peer";
}

impl tower::Service<http::Request<Body>> for PeerService {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let (app, uri) = (self.0.clone(), request.uri().clone());
        let handler = tower::service_fn(move |request: Request<Envelope>| {
            let (app, uri) = (app.clone(), uri.clone());
            async move {
                let method = uri.path().rsplit('/').next().unwrap_or_default();
                dispatch(&app, method, &Caller::of(&request)?, request.into_inner()).await.map(Response::new)
            }
        });
        // A whole snapshot comes as one message.
        let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(usize::MAX);
        Box::pin(async move { Ok(grpc.unary(handler, request).await) })
    }
}
