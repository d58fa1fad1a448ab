use berth_proto::v1::{GetDecisionRequest, ListDecisionsRequest};

use super::*;

async fn pods_found(server: &Server, request: ListDecisionsRequest) -> Vec<String> {
    server.client().list_decisions(request).await.unwrap().decisions.into_iter().map(|decision| decision.pod).collect()
}

#[tokio::test]
async fn history_shows_attempts_unless_other_records_are_asked_for() {
    let server = Server::start().await;
    server.apply(node("a").gpus(8)).await;
    server.schedule(pod("low").gpus(8)).await;
    let manifests = manifests(pod("high").gpus(8).priority(10));
    let request = ScheduleRequest { manifests, request_id: "urgent".into(), ..Default::default() };
    server.client().schedule(request).await.unwrap();

    assert_eq!(pods_found(&server, Default::default()).await, ["default/high", "default/low"]);
    let by_request = ListDecisionsRequest { request_id: "urgent".into(), ..Default::default() };
    assert_eq!(pods_found(&server, by_request).await, ["default/high"]);

    let of_victim = ListDecisionsRequest { pod: "low".into(), outcomes: EVERY_OUTCOME.into(), ..Default::default() };
    let eviction = server.client().list_decisions(of_victim).await.unwrap().decisions.remove(0);
    assert_eq!((eviction.outcome(), &*eviction.preemptor), (Outcome::Evicted, "default/high"));
    assert_eq!(eviction.provenance.as_ref().unwrap().request_id, "urgent");
    let by_id = server.client().get_decision(GetDecisionRequest { id: eviction.id.clone() }).await.unwrap();
    assert_eq!(by_id.decision, Some(eviction));
}

#[tokio::test]
async fn pages_cover_every_cluster_once_and_their_tokens_fit_no_other_search() {
    let server = Server::start().await;
    for (cluster, name) in [("east", "first"), ("west", "second"), ("east", "third")] {
        server.schedule_in(cluster, (node("a"), pod(name))).await;
    }
    let request = ListDecisionsRequest { page_size: 2, ..Default::default() };
    let first = server.client().list_decisions(request.clone()).await.unwrap();
    server.schedule_in("west", pod("late")).await;
    let next = ListDecisionsRequest { page_token: first.next_page_token, ..request };

    assert_eq!(placed(&first.decisions), [("default/third", "a"), ("default/second", "a")]);
    assert_eq!(pods_found(&server, next.clone()).await, ["default/first"]);
    let other_search = ListDecisionsRequest { node: "a".into(), ..next };
    assert_eq!(refusal(server.client().list_decisions(other_search).await).0, Code::InvalidArgument);
}

#[tokio::test]
async fn a_bad_search_is_refused_by_its_field() {
    let server = Server::start().await;
    let all = ListDecisionsRequest::default;
    let cases = [
        ("caller", ListDecisionsRequest { caller: "a\0b".into(), ..all() }),
        ("node", ListDecisionsRequest { node: "n".repeat(5000), ..all() }),
        ("pod", ListDecisionsRequest { pod: "a/b/c".into(), ..all() }),
        ("outcomes", ListDecisionsRequest { outcomes: vec![99], ..all() }),
        ("page_size", ListDecisionsRequest { page_size: -1, ..all() }),
        ("page_token", ListDecisionsRequest { page_token: "é_".into(), ..all() }),
    ];
    for (field, request) in cases {
        let (code, message) = refusal(server.client().list_decisions(request).await);
        assert!(code == Code::InvalidArgument && message.contains(field), "{field}: {message}");
    }
    let nowhere = ListDecisionsRequest { cluster: "nowhere".into(), ..all() };
    assert_eq!(refusal(server.client().list_decisions(nowhere).await).0, Code::NotFound);
    assert_eq!(pods_found(&server, ListDecisionsRequest { cluster: "default".into(), ..all() }).await, [""; 0]);
}

#[tokio::test]
async fn retention_prunes_old_decisions_and_says_so_while_new_ones_can_still_be_explained() {
    let mut pruning = Server::builder().args(["--retention", "1s"]).start().await;
    let old = pruning.schedule((node("a").gpus(8), pod("old").gpus(6))).await.remove(0);
    let database = pruning.database().clone();
    eventually("the old rows are gone", async || database.count("SELECT count(*) FROM berth.batches").await == 0).await;
    pruning.stop().await;

    let server = Server::builder().database(&database).start().await;
    let (code, message) = refusal(server.client().get_decision(GetDecisionRequest { id: old.id }).await);
    assert!(code == Code::OutOfRange && message.contains("pruned"), "{message}");
    let by_pod = ExplainRequest { pod: old.pod, ..Default::default() };
    assert!(refusal(server.client().explain(by_pod).await).1.contains("pruned"));

    let new = server.schedule(pod("new").gpus(4)).await.remove(0);
    assert!(explain(&server, &new, "a").await.comparison.contains("2 free of 8"));
    let report = server.replay(Default::default()).await;
    assert!(report.reproduced == 1 && report.warnings[0].contains("pruned"), "{report:?}");
    assert_eq!(database.count("SELECT count(*) FROM berth.placements WHERE pod = 'default/old'").await, 1);
    server.verify().await;
}
