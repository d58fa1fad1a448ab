//! The gRPC handlers, one file for each service.

mod audit;
mod cluster;
mod fleet;
mod handler;
mod job;
mod karmada;
mod peer;
mod pod_group;
mod profile;
mod queue;
mod scheduler;
mod usage;
mod watch;

pub(crate) use self::audit::AuditApi;
pub(crate) use self::cluster::ClusterApi;
pub(crate) use self::fleet::FleetApi;
pub(crate) use self::job::JobApi;
pub(crate) use self::karmada::KarmadaApi;
pub(crate) use self::peer::PeerApi;
pub(crate) use self::pod_group::PodGroupApi;
pub(crate) use self::profile::ProfileApi;
pub(crate) use self::queue::QueueApi;
pub(crate) use self::scheduler::SchedulerApi;
pub(crate) use self::usage::UsageApi;
