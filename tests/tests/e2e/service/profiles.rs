use berth_proto::v1;
use berth_tests::*;
use tonic::Code;

use super::schedule;

/// A configuration that prefers the fullest node, or the emptiest.
fn config(strategy: &str) -> String {
    format!(
        "apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- pluginConfig:
  - name: NodeResourcesFit
    args: {{scoringStrategy: {{type: {strategy}, resources: [{{name: {GPU}, weight: 1}}]}}}}
"
    )
}

async fn put(server: &Server, cluster: &str, text: Option<String>) -> Result<u64, berth_client::Error> {
    let config = text.map(|text| berth_client::manifest("config.yaml", text));
    let reply = server.client().put_profile(v1::PutProfileRequest { cluster: cluster.into(), config }).await?;
    Ok(reply.profile.unwrap().version)
}

async fn in_force(server: &Server, cluster: &str) -> v1::Profile {
    let request = v1::GetProfileRequest { cluster: cluster.into(), version: None };
    server.client().get_profile(request).await.unwrap().profile.unwrap()
}

async fn with_two_nodes(server: &Server, cluster: &str) {
    server.apply_in(cluster, (node("empty").gpus(8), node("full").gpus(8), pod("tenant").gpus(6).on("full"))).await;
}

async fn preferred_node(server: &Server, cluster: &str) -> String {
    let request = v1::ScheduleRequest { cluster: cluster.into(), dry_run: true, ..schedule(pod("p").gpus(1)) };
    server.client().schedule(request).await.unwrap().decisions.remove(0).node
}

#[tokio::test]
async fn a_new_version_takes_effect_on_every_replica_and_a_cluster_may_have_its_own() {
    let server = Server::start().await;
    with_two_nodes(&server, "a").await;
    let other = Server::builder().database(server.database()).start().await;
    with_two_nodes(&other, "b").await;
    let preferred = async || [preferred_node(&server, "a").await, preferred_node(&server, "b").await];
    assert_eq!(preferred().await, ["empty", "empty"]);

    assert_eq!(put(&server, "", Some(config("MostAllocated"))).await.unwrap(), 1);
    assert_eq!(preferred_node(&server, "a").await, "full");
    eventually("both replicas pack", async || preferred().await == ["full", "full"]).await;

    assert_eq!(put(&server, "b", Some(config("LeastAllocated"))).await.unwrap(), 2);
    eventually("b spreads", async || preferred().await == ["full", "empty"]).await;
    other.schedule_in("b", pod("recorded")).await;
    assert_eq!(other.history("b").await[0].provenance.as_ref().unwrap().profile_version, 2);
    assert_eq!([in_force(&other, "a").await.version, in_force(&other, "b").await.version], [1, 2]);

    assert_eq!(put(&other, "b", None).await.unwrap(), 1);
    eventually("b follows the global version again", async || preferred().await == ["full", "full"]).await;
    let request = v1::ListProfilesRequest { cluster: "b".into(), page_size: 2, ..Default::default() };
    let first = server.client().list_profiles(request.clone()).await.unwrap();
    let rest = v1::ListProfilesRequest { page_token: first.next_page_token, ..request };
    let listed = first.profiles.into_iter().chain(server.client().list_profiles(rest).await.unwrap().profiles);
    assert_eq!(listed.map(|profile| profile.version).collect::<Vec<_>>(), [3, 2, 1]);
}

#[tokio::test]
async fn a_new_version_gives_waiting_pods_another_attempt_and_a_bad_or_repeated_one_stores_nothing() {
    let server = Server::start().await;
    server.apply((node("a").taint("reserved"), pod("p"))).await;
    let lenient = "apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles: [{plugins: {multiPoint: {disabled: [{name: TaintToleration}]}}}]";

    assert_eq!(put(&server, "", Some(config("Fullest"))).await.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(in_force(&server, "").await.version, 0);
    assert_eq!(super::pod_nodes(&server).await, ["p"]);

    for _ in 0..2 {
        assert_eq!(put(&server, "", Some(lenient.into())).await.unwrap(), 1);
    }
    eventually("the pod is placed", async || super::pod_nodes(&server).await == ["p@a"]).await;
}

#[tokio::test]
async fn the_config_flag_stores_a_version_only_when_its_file_has_changed() {
    let home = scratch();
    let file = home.path().join("config.yaml");
    std::fs::write(&file, config("MostAllocated")).unwrap();
    let mut server = Server::builder().env("BERTH_CONFIG", &file).start().await;
    assert_eq!(in_force(&server, "").await.source, config("MostAllocated"));

    put(&server, "", Some(config("LeastAllocated"))).await.unwrap();
    server.restart().await;
    assert_eq!(in_force(&server, "").await.version, 2);

    let from_powershell = format!("\u{feff}{}# edited\r\n", config("MostAllocated"));
    std::fs::write(&file, from_powershell.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    server.restart().await;
    with_two_nodes(&server, "a").await;
    assert_eq!((in_force(&server, "").await.version, preferred_node(&server, "a").await.as_str()), (3, "full"));

    std::fs::write(&file, config("Fullest")).unwrap();
    let refusal = Server::builder().database(server.database()).env("BERTH_CONFIG", &file).refusal().await;
    assert!(refusal.contains("config.yaml") && refusal.contains("Fullest"), "{refusal}");
}
