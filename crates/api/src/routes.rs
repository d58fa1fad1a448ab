//! Builds each service from the parts that it uses.

use std::sync::Arc;

use berth_audit::Audit;
use berth_fleet::Fleet;
use berth_proto::karmada::estimator_server::EstimatorServer;
use berth_proto::v1::audit_service_server::AuditServiceServer;
use berth_proto::v1::cluster_service_server::ClusterServiceServer;
use berth_proto::v1::fleet_service_server::FleetServiceServer;
use berth_proto::v1::job_service_server::JobServiceServer;
use berth_proto::v1::pod_group_service_server::PodGroupServiceServer;
use berth_proto::v1::profile_service_server::ProfileServiceServer;
use berth_proto::v1::queue_service_server::QueueServiceServer;
use berth_proto::v1::scheduler_service_server::SchedulerServiceServer;
use berth_proto::v1::usage_service_server::UsageServiceServer;
use berth_runtime::peer::proto::peer_server::PeerServer;
use berth_runtime::peer::take_name_from_path;
use berth_runtime::{Calls, Runtime};
use tokio_util::sync::CancellationToken;
use tonic::service::{LayerExt, Routes};
use tower::util::MapRequestLayer;

use crate::encoded_route::encoded_route;
use crate::limits::MAX_MESSAGE_BYTES;
use crate::rpcs;
use crate::services::{
    AuditApi, ClusterApi, FleetApi, JobApi, KarmadaApi, PeerApi, PodGroupApi, ProfileApi, QueueApi, SchedulerApi,
    UsageApi,
};

/// Streams end on `shutdown`.
pub fn grpc_routes(
    runtime: &Runtime,
    fleet: &Arc<Fleet>,
    audit: &Arc<Audit>,
    shutdown: &CancellationToken,
) -> Result<Routes, tonic_reflection::server::Error> {
    let Runtime { database, membership, router, workers, .. } = runtime;
    let mut calls = Calls::new(router.clone());
    rpcs::register(&mut calls);
    berth_fleet::register(fleet, &mut calls);
    berth_audit::register(audit, &mut calls);

    let scheduler = Arc::new(SchedulerApi {
        database: database.clone(),
        router: router.clone(),
        workers: workers.clone(),
        fleet: fleet.clone(),
        shutdown: shutdown.clone(),
    });
    let for_schedule = scheduler.clone();
    let schedule = encoded_route(move |request| {
        let scheduler = for_schedule.clone();
        async move { scheduler.schedule_encoded(request).await }
    });
    let clusters = ClusterApi { database: database.clone(), router: router.clone(), shutdown: shutdown.clone() };
    let profiles = ProfileApi { database: database.clone(), membership: membership.clone() };
    let usage = UsageApi { database: database.clone(), audit: audit.clone() };
    let audit = AuditApi { database: database.clone(), audit: audit.clone(), shutdown: shutdown.clone() };
    // A whole snapshot is forwarded as one message.
    let peer = PeerServer::new(PeerApi { membership: membership.clone(), calls }).max_decoding_message_size(usize::MAX);
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(berth_proto::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = Routes::new(SchedulerServiceServer::from_arc(scheduler).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(ClusterServiceServer::new(clusters).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(JobServiceServer::new(JobApi { fleet: fleet.clone() }))
        .add_service(PodGroupServiceServer::new(PodGroupApi { router: router.clone() }))
        .add_service(QueueServiceServer::new(QueueApi { router: router.clone() }))
        .add_service(ProfileServiceServer::new(profiles))
        .add_service(AuditServiceServer::new(audit))
        .add_service(UsageServiceServer::new(usage))
        .add_service(FleetServiceServer::new(FleetApi { database: database.clone(), fleet: fleet.clone() }))
        .add_service(EstimatorServer::new(KarmadaApi { router: router.clone() }))
        .add_service(MapRequestLayer::new(take_name_from_path).named_layer(peer))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    Ok(routes.into_axum_router().route("/berth.v1.SchedulerService/Schedule", schedule).into())
}
