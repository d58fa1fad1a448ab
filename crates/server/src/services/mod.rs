//! The scheduler, cluster, pod group and profile services.
//!
//! A handler only names the cluster and hands its request to [`App::call`]. What a request does there is in its
//! implementation of [`Write`] or [`Read`].

mod cluster;
mod lists;
mod paging;
mod pod_group;
mod profile;
mod schedule;
mod settings;
mod sync;
mod watch;
mod write;

use std::sync::Arc;

use berth_proto::v1::cluster_service_server::ClusterServiceServer;
use berth_proto::v1::pod_group_service_server::PodGroupServiceServer;
use berth_proto::v1::profile_service_server::ProfileServiceServer;
use berth_proto::v1::scheduler_service_server::SchedulerServiceServer;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

pub(crate) use self::paging::Paging;
pub(crate) use self::schedule::{answers, dry_run};
pub(crate) use self::settings::{Summarize, list_clusters};
pub(crate) use self::sync::Snapshot;
pub(crate) use self::write::{Planned, Write};
use crate::access::Caller;
use crate::app::App;
use crate::convert::cluster_name;
use crate::limits::MAX_MESSAGE_BYTES;
use crate::routing::{ClusterCall, Held, Wire};
use crate::worker::Turn;

type Reply<T> = Result<Response<T>, Status>;

pub(crate) fn routes(app: &Arc<App>) -> Routes {
    let services = || Services(app.clone());
    Routes::new(SchedulerServiceServer::new(services()).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(ClusterServiceServer::new(services()).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(PodGroupServiceServer::new(services()))
        .add_service(ProfileServiceServer::new(services()))
}

struct Services(Arc<App>);

impl Services {
    /// Takes a request, as it is, to the cluster that `field` of it names.
    async fn route<C: ClusterCall>(&self, request: Request<C>, field: fn(&C) -> &str) -> Reply<C::Reply> {
        let caller = Caller::of(&request)?;
        let cluster = cluster_name(field(request.get_ref()))?.to_owned();
        self.0.call(&cluster, &caller, request.into_inner()).await.map(Response::new)
    }

    async fn write<W: Write>(&self, request: Request<W>) -> Reply<W::Reply> {
        let caller = Caller::of(&request)?;
        let (cluster, call) = Planned::new(request.into_inner())?;
        self.0.call(&cluster, &caller, call).await.map(Response::new)
    }
}

/// A request that only looks at a cluster.
pub(crate) trait Read: Wire {
    type Reply: Wire;
    const NAME: &'static str;

    fn read(&self, turn: &mut Turn) -> Result<Self::Reply, Status>;
}

impl<R: Read> ClusterCall for R {
    type Reply = R::Reply;
    const NAME: &'static str = R::NAME;

    async fn run(self: Arc<Self>, held: Held) -> Result<Self::Reply, Status> {
        held.run(move |turn| self.read(turn)).await
    }

    fn is_repeatable(&self) -> bool {
        true
    }
}
