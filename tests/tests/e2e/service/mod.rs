//! The scheduler, cluster, pod group and profile services, on one replica and on several.

mod clusters;
mod durability;
mod file_names;
mod full_disk;
mod groups;
mod order;
mod profiles;
mod replicas;
mod scheduling;
mod sync;
mod watch;

use std::time::Duration;

use berth_client::Client;
use berth_proto::v1::*;
use berth_tests::{Objects, Server, manifests};

fn schedule(objects: impl Objects) -> ScheduleRequest {
    ScheduleRequest { manifests: manifests(objects), ..Default::default() }
}

fn release(pod: &str) -> ReleaseRequest {
    ReleaseRequest { pods: vec![PodReference { pod: pod.into(), ..Default::default() }], ..Default::default() }
}

fn seconds(seconds: i64) -> Option<berth_proto::Duration> {
    Some(berth_proto::Duration { seconds, nanos: 0 })
}

/// It shows the server's first answer.
fn without_retries(server: &Server) -> Client {
    server.client_builder().retry_for(Duration::ZERO).build().unwrap()
}

async fn cluster(server: &Server, name: &str) -> Cluster {
    server.client().get_cluster(GetClusterRequest { cluster: name.into() }).await.unwrap().cluster.unwrap()
}

async fn cluster_names(server: &Server) -> Vec<String> {
    let clusters = server.client().list_clusters(ListClustersRequest::default()).await.unwrap().clusters;
    clusters.into_iter().map(|cluster| cluster.name).collect()
}

/// Each pod of the default cluster as `name@node`, or as `name` if it has no node.
async fn pod_nodes(server: &Server) -> Vec<String> {
    let describe =
        |pod: Pod| format!("{}@{}", pod.pod.trim_start_matches("default/"), pod.node).trim_end_matches('@').into();
    server.pods("default").await.into_iter().map(describe).collect()
}
