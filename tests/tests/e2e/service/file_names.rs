//! A request id does not depend on what a manifest is called.

use berth_tests::{node, pod, text};
use tonic::Code;

use super::*;

fn file(name: &str, objects: impl Objects) -> Vec<Manifest> {
    vec![berth_client::manifest(name, text(objects))]
}

#[tokio::test]
async fn a_request_repeated_from_a_file_of_another_name_gets_its_first_answer() {
    let server = Server::start().await;
    let client = server.client();
    let write_all = async |name: &str| {
        let apply = ApplyRequest { manifests: file(name, node("a")), request_id: "1".into(), ..Default::default() };
        let direct = ScheduleRequest { manifests: file(name, pod("p")), request_id: "2".into(), ..Default::default() };
        let clusters = Some(ClusterChoice::default());
        let offer =
            ScheduleRequest { manifests: file(name, pod("q")), request_id: "3".into(), clusters, ..direct.clone() };
        let observed = file(name, pod("r").on("a"));
        let report = ReconcileRequest { observed, request_id: "4".into(), ..Default::default() };
        (
            client.apply(apply).await.unwrap(),
            client.schedule(direct).await.unwrap(),
            client.schedule(offer).await.unwrap(),
            client.reconcile(report).await.unwrap(),
        )
    };

    let first = write_all("first.json").await;
    for pod in ["default/p", "default/q", "default/r"] {
        client.release(release(pod)).await.unwrap();
    }

    assert_eq!(write_all("second.json").await, first);
    assert_eq!(pod_nodes(&server).await, [""; 0]);
}

#[tokio::test]
async fn other_objects_in_a_file_of_the_same_name_are_another_request() {
    let server = Server::start().await;
    server.apply(node("a")).await;
    for (id, clusters) in [("direct", None), ("offered", Some(ClusterChoice::default()))] {
        let request =
            |name| ScheduleRequest { request_id: id.into(), clusters: clusters.clone(), ..schedule(pod(name)) };
        server.client().schedule(request(id)).await.unwrap();
        assert_eq!(server.client().schedule(request("other")).await.unwrap_err().code(), Code::InvalidArgument);
    }
}
