use berth_proto::v1::{self, GroupPhase, Reason};
use berth_tests::*;
use tonic::Code;

use super::{cluster, pod_nodes};

fn typed_gang(workers: u32) -> v1::ScheduleRequest {
    let requests = [(GPU.into(), "8".into())].into();
    let set = v1::PodSet { name: "worker".into(), count: workers, requests, ..Default::default() };
    let gang = v1::Gang { group: "default/train".into(), pod_sets: vec![set], ..Default::default() };
    v1::ScheduleRequest { gangs: vec![gang], ..Default::default() }
}

fn group(min_member: i32) -> Option<v1::PodGroup> {
    let spec = v1::PodGroupSpec { min_member, ..Default::default() };
    Some(v1::PodGroup { group: "team/train".into(), spec: Some(spec), ..Default::default() })
}

async fn reconcile(server: &Server, observed: Vec<Pod>) -> v1::PodGroupStatus {
    let request =
        v1::ReconcileRequest { group: "default/train".into(), observed: manifests(observed), ..Default::default() };
    server.client().reconcile(request).await.unwrap().pod_group.unwrap().status.unwrap()
}

#[tokio::test]
async fn a_gang_of_typed_pod_sets_is_placed_whole_or_not_at_all() {
    let server = Server::start().await;
    server.apply([node("a").gpus(8), node("b").gpus(8)]).await;

    let refused = server.client().schedule(typed_gang(3)).await.unwrap().decisions;
    assert_eq!(refused.iter().map(v1::Decision::reason).collect::<Vec<_>>(), [Reason::GangCannotFit; 3]);
    assert_eq!(pod_nodes(&server).await, [""; 0]);

    server.client().schedule(typed_gang(2)).await.unwrap();
    assert_eq!(pod_nodes(&server).await, ["train-worker-0@a", "train-worker-1@b"]);

    let whole_gang = v1::ReleaseRequest { groups: vec!["default/train".into()], ..Default::default() };
    server.client().release(whole_gang).await.unwrap();
    assert_eq!(pod_nodes(&server).await, [""; 0]);
}

#[tokio::test]
async fn a_pod_waits_for_a_group_that_does_not_exist_and_a_waiting_gang_shows_its_place() {
    let server = Server::start().await;
    let orphan = server.schedule((node("a").gpus(8), pod("orphan").group("nowhere"))).await;
    assert_eq!(orphan[0].reason(), Reason::GroupMissing);

    server.apply(gang("train").members(2, pod("worker").gpus(8))).await;
    let waiting = eventually("the gang has been tried", async || {
        reconcile(&server, Vec::new()).await.waiting.filter(|entry| entry.reason() != Reason::Unspecified)
    })
    .await;
    assert_eq!((waiting.position, waiting.pods, waiting.reason()), (1, 2, Reason::GangCannotFit));
}

#[tokio::test]
async fn reconcile_follows_a_gang_to_its_end_frees_its_room_and_writes_nothing_for_a_repeat() {
    let server = Server::start().await;
    let train = gang("train").members(2, pod("worker").gpus(4));
    let members = |phase| train.pods().into_iter().map(|pod| pod.on("a").phase(phase)).collect::<Vec<_>>();
    server.schedule((node("a").gpus(8), train.clone())).await;
    assert_eq!(reconcile(&server, Vec::new()).await.phase(), GroupPhase::Scheduling);

    let running = reconcile(&server, members("Running")).await;
    assert_eq!((running.phase(), running.running), (GroupPhase::Running, 2));
    let revision = cluster(&server, "default").await.revision;
    assert_eq!(reconcile(&server, members("Running")).await, running);
    assert_eq!(cluster(&server, "default").await.revision, revision);

    assert_eq!(reconcile(&server, members("Succeeded")).await.phase(), GroupPhase::Finished);
    assert_eq!(placed(&server.schedule(pod("next").gpus(8)).await), [("default/next", "a")]);
}

#[tokio::test]
async fn a_pod_group_is_created_once_updated_listed_and_deleted() {
    let server = Server::start().await;
    let client = server.client();
    let create = |pod_group| client.create_pod_group(v1::CreatePodGroupRequest { pod_group, ..Default::default() });
    let update = |pod_group| client.update_pod_group(v1::UpdatePodGroupRequest { pod_group, ..Default::default() });
    let delete =
        || client.delete_pod_group(v1::DeletePodGroupRequest { group: "team/train".into(), ..Default::default() });
    let list = async |namespace: &str| {
        let request = v1::ListPodGroupsRequest { namespace: namespace.into(), ..Default::default() };
        client.list_pod_groups(request).await.unwrap().pod_groups
    };
    server.apply([gang("x").namespace("alpha").min_member(1), gang("x").namespace("zeta").min_member(1)]).await;

    assert_eq!(update(group(2)).await.unwrap_err().code(), Code::NotFound);
    let created = create(group(2)).await.unwrap().pod_group.unwrap();
    assert_eq!(created.status.unwrap().phase(), GroupPhase::Pending);
    assert_eq!(create(group(2)).await.unwrap_err().code(), Code::AlreadyExists);
    let updated = update(group(3)).await.unwrap().pod_group.unwrap();
    assert_eq!(updated.spec.as_ref().unwrap().min_member, 3);
    assert_eq!(list("team").await, [updated]);
    assert_eq!(list("").await.len(), 3);

    delete().await.unwrap();
    assert_eq!(delete().await.unwrap_err().code(), Code::NotFound);
    assert_eq!(list("team").await, []);
}

#[tokio::test]
async fn min_member_zero_is_valid_only_beside_min_resources() {
    let server = Server::start().await;
    let client = server.client();
    let create = |pod_group| client.create_pod_group(v1::CreatePodGroupRequest { pod_group, ..Default::default() });
    for min_member in [0, -1] {
        let error = create(group(min_member)).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument);
        assert!(error.to_string().contains("minMember"), "{error}");
    }

    server.apply(gang("train").min_member(0).set("/spec/minResources/cpu", "1")).await;
    assert_eq!(reconcile(&server, Vec::new()).await.phase(), GroupPhase::Pending);
}

#[tokio::test]
async fn a_report_of_status_alone_moves_the_phase_and_keeps_the_room() {
    let server = Server::start().await;
    server.apply(node("a").gpus(8)).await;
    server.client().schedule(typed_gang(1)).await.unwrap();

    let report = "{apiVersion: v1, kind: Pod, metadata: {name: train-worker-0}, status: {phase: Running}}";
    let reconcile = server.cli(["reconcile", "podgroup/default/train", "-f", "-", "-o", "json"]).stdin(report);
    assert_eq!(reconcile.run().await.json()["podGroup"]["status"]["running"], 1);
    assert_eq!(placed(&server.schedule(pod("intruder").gpus(1)).await), []);
}
