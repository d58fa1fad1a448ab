use berth_proto::v1::{self, PodState};
use berth_tests::*;
use tonic::Code;

use super::{cluster, pod_nodes, schedule, seconds};

fn labels(pairs: &[(&str, &str)]) -> std::collections::BTreeMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

#[tokio::test]
async fn clusters_are_labelled_and_listed_by_selector_a_page_at_a_time() {
    let server = Server::start().await;
    let client = server.client();
    for (name, region) in [("c", "eu"), ("a", "eu"), ("b", "us"), ("d", "eu")] {
        let set_labels = labels(&[("region", region), ("tier", "gold")]);
        client
            .update_cluster(v1::UpdateClusterRequest { cluster: name.into(), set_labels, ..Default::default() })
            .await
            .unwrap();
    }
    let update =
        v1::UpdateClusterRequest { cluster: "d".into(), remove_labels: vec!["region".into()], ..Default::default() };
    assert_eq!(client.update_cluster(update).await.unwrap().cluster.unwrap().labels, labels(&[("tier", "gold")]));
    server.apply_in("c", node("n")).await;

    let request = v1::ListClustersRequest { selector: "region=eu".into(), page_size: 1, ..Default::default() };
    let first = client.list_clusters(request.clone()).await.unwrap();
    let second =
        client.list_clusters(v1::ListClustersRequest { page_token: first.next_page_token, ..request }).await.unwrap();

    assert_eq!([&first.clusters[0].name, &second.clusters[0].name, &second.next_page_token], ["a", "c", ""]);
    assert_eq!(second.clusters[0].summary.as_ref().unwrap().nodes, 1);
}

#[tokio::test]
async fn a_cordoned_cluster_keeps_its_placements_and_takes_no_new_work_until_it_is_uncordoned() {
    let server = Server::start().await;
    let client = server.client();
    let cordon = |on| client.update_cluster(v1::UpdateClusterRequest { cordoned: Some(on), ..Default::default() });
    server.schedule((node("a"), pod("old"))).await;

    cordon(true).await.unwrap();
    server.apply(pod("queued")).await;

    let refusal = client.schedule(schedule(pod("new"))).await.unwrap_err();
    assert_eq!(refusal.code(), Code::FailedPrecondition);
    assert!(refusal.to_string().contains("cordoned"), "{refusal}");
    assert_eq!(placed(&server.schedule(pod("old")).await), [("default/old", "a")]);
    assert_eq!(pod_nodes(&server).await, ["old@a", "queued"]);

    cordon(false).await.unwrap();
    eventually("the queue moves again", async || pod_nodes(&server).await == ["old@a", "queued@a"]).await;
}

#[tokio::test]
async fn a_cluster_that_misses_its_heartbeat_takes_no_new_work_until_the_next() {
    let server = Server::start().await;
    let client = server.client();
    let heartbeat = |stale_after| client.heartbeat(v1::HeartbeatRequest { stale_after, ..Default::default() });
    server.schedule((node("a"), pod("old"))).await;

    heartbeat(Some(berth_proto::Duration { seconds: 0, nanos: 50_000_000 })).await.unwrap();
    let trial = v1::ScheduleRequest { dry_run: true, ..schedule(pod("new")) };
    let refusal = eventually("the cluster is stale", async || client.schedule(trial.clone()).await.err()).await;

    assert_eq!(refusal.code(), Code::FailedPrecondition);
    assert!(cluster(&server, "default").await.stale);
    assert_eq!(pod_nodes(&server).await, ["old@a"]);

    heartbeat(seconds(3600)).await.unwrap();
    assert_eq!(placed(&server.schedule(pod("new")).await), [("default/new", "a")]);
}

#[tokio::test]
async fn pods_and_nodes_are_filtered_and_paged_in_order_while_they_change() {
    let server = Server::start().await;
    let client = server.client();
    server
        .apply((node("b").label("zone", "x"), node("a").label("zone", "x"), node("c"), quota("team").max_gpus(4)))
        .await;
    let pods = ["p4", "p1", "p3", "p2", "p5"].map(|name| pod(name).on(if name < "p3" { "a" } else { "b" }));
    server.apply((pods, pod("waits").namespace("team").gpus(1).group("g"))).await;
    let list = async |request| {
        let page: v1::ListPodsResponse = client.list_pods(request).await.unwrap();
        (page.pods.into_iter().map(|pod| pod.pod).collect::<Vec<_>>().join(" "), page.next_page_token)
    };

    let (first, page_token) = list(v1::ListPodsRequest { page_size: 2, ..Default::default() }).await;
    let p1 = v1::ObjectReference { kind: "pod".into(), name: "p1".into(), ..Default::default() };
    let absent = v1::ObjectReference { name: "absent".into(), ..p1.clone() };
    let deleted = client.delete(v1::DeleteRequest { objects: vec![p1, absent], ..Default::default() }).await.unwrap();
    let (second, page_token) = list(v1::ListPodsRequest { page_size: 2, page_token, ..Default::default() }).await;
    assert_eq!(
        (first.as_str(), deleted.deleted, second.as_str()),
        ("default/p1 default/p2", 1, "default/p3 default/p4")
    );

    assert_eq!(list(v1::ListPodsRequest { node: "a".into(), ..Default::default() }).await.0, "default/p2");
    for filter in [
        v1::ListPodsRequest { namespace: "team".into(), ..Default::default() },
        v1::ListPodsRequest { group: "team/g".into(), ..Default::default() },
        v1::ListPodsRequest { states: vec![PodState::Queued.into()], ..Default::default() },
    ] {
        assert_eq!(list(filter).await, ("team/waits".into(), "".into()));
    }

    let zone = v1::ListNodesRequest { selector: "zone=x".into(), page_size: 1, ..Default::default() };
    let nodes = client.list_nodes(zone.clone()).await.unwrap();
    let more =
        client.list_nodes(v1::ListNodesRequest { page_token: nodes.next_page_token, ..zone.clone() }).await.unwrap();
    assert_eq!([&nodes.nodes[0].name, &more.nodes[0].name, &more.next_page_token], ["a", "b", ""]);
    assert_eq!(more.nodes[0].requested["pods"], "3");
    let foreign = client.list_nodes(v1::ListNodesRequest { page_token, ..zone }).await.unwrap_err();
    assert_eq!(foreign.invalid_fields(), ["page_token"]);
    assert_eq!(client.list_quotas(v1::ListQuotasRequest::default()).await.unwrap().quotas[0].max[GPU], "4");
}
