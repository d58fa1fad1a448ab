use super::*;

#[tokio::test]
async fn a_node_that_lost_is_told_by_what_even_after_everything_has_changed() {
    let server = Server::start().await;
    let nodes = [node("a").gpus(8), node("twin").gpus(8), node("busy").gpus(8), node("full").gpus(8)];
    server.apply((nodes, [pod("x").cpu("32").on("busy"), pod("y").gpus(7).on("full")])).await;
    let decision = server.schedule(pod("job").cpu("1").gpus(4)).await.remove(0);
    delete(&server, "Pod", "job").await;
    delete(&server, "Node", "a").await;
    put_profile(&server, PACKING).await;

    let expectations = [
        ("a", "a was chosen, with "),
        ("twin", "so the lower name won"),
        ("busy", "behind on NodeResourcesFit"),
        ("full", "rejected by NodeResourcesFit: needs 4 nvidia.com/gpu, 1 free of 8"),
        ("ghost", "ghost was not in the cluster at that time"),
    ];
    for (node, expected) in expectations {
        let comparison = explain(&server, &decision, node).await.comparison;
        assert!(comparison.contains(expected), "{node}: {comparison}");
    }
    let busy = explain(&server, &decision, "busy").await;
    let margin = busy.nodes[0].total - busy.nodes[1].total;
    assert!(busy.comparison.contains(&format!("lost to a by {margin} points")), "{}", busy.comparison);

    let latest = ExplainRequest { pod: "default/job".into(), max_nodes: 3, ..Default::default() };
    let latest = server.client().explain(latest).await.unwrap();
    let names: Vec<_> = latest.nodes.iter().map(|verdict| &*verdict.node).collect();
    assert_eq!((names, latest.total_nodes), (vec!["a", "twin", "busy"], 4));
}

#[tokio::test]
async fn a_member_in_the_middle_of_a_gang_sees_the_room_that_those_before_it_took() {
    let server = Server::start().await;
    server.apply([node("a").gpus(8), node("b").gpus(8), node("c").gpus(8)]).await;
    let members = server.schedule(gang("train").members(3, pod("worker").gpus(8))).await;

    let mut feasible = Vec::new();
    for member in &members {
        feasible.push(explain(&server, member, "").await.nodes.iter().filter(|verdict| verdict.feasible).count());
    }
    assert_eq!(feasible, [3, 2, 1]);
}

#[tokio::test]
async fn a_recomputation_that_disagrees_with_the_record_is_not_shown_as_the_truth() {
    let server = Server::start().await;
    let decision = server.schedule(([node("a"), node("b")], pod("job"))).await.remove(0);
    server.database().execute("UPDATE berth.decision_rows SET node = 'b'").await;

    let explanation = explain(&server, &decision, "").await;
    assert!(explanation.discrepancy.contains("on b, but recomputing gives"), "{}", explanation.discrepancy);
    assert_eq!((explanation.decision.unwrap().node.as_str(), explanation.nodes), ("b", vec![]));
}

#[tokio::test]
async fn what_was_never_decided_cannot_be_explained() {
    let server = Server::start().await;
    let decision = server.schedule((node("a"), pod("job"))).await.remove(0);
    let cases = [
        ("", "", Code::InvalidArgument),
        ("default/other", "", Code::NotFound),
        ("", "default:99.0", Code::NotFound),
        ("default/other", decision.id.as_str(), Code::InvalidArgument),
    ];
    for (pod, id, code) in cases {
        let request = ExplainRequest { pod: pod.into(), decision_id: id.into(), ..Default::default() };
        assert_eq!(refusal(server.client().explain(request).await).0, code, "{pod} {id}");
    }
}

#[tokio::test]
async fn an_evicted_pod_is_told_who_evicted_it_and_why_until_it_is_placed_again() {
    let server = Server::start().await;
    server.apply(node("a").gpus(8)).await;
    server.schedule(pod("low").gpus(8)).await;
    server.apply(pod("usurper").gpus(8).priority(100)).await;
    let json = async || server.cli(["explain", "pod/low", "-o", "json"]).run().await.success().json();
    eventually("it is evicted", async || json().await["eviction"].is_object()).await;

    for has_gone in [false, true] {
        if has_gone {
            report_gone(&server, &["default/low".into()]).await;
        }
        let (said, table) = (json().await, server.cli(["explain", "pod/low"]).run().await.success().stdout);
        assert_eq!(said["eviction"]["preemptor"], "default/usurper");
        assert_eq!(said["decision"]["outcome"], "OUTCOME_PLACED");
        let why = said["eviction"]["message"].as_str().unwrap();
        assert!(why.contains("100") && table.contains(why), "{table}");
        assert!(table.starts_with("default/low was evicted from a by default/usurper at "), "{table}");
    }

    server.apply(node("b").gpus(16)).await;
    assert_eq!(placed(&server.schedule(pod("low").gpus(8)).await).len(), 1);
    assert!(json().await["eviction"].is_null());
}

#[tokio::test]
async fn an_evicted_gang_and_a_pod_that_another_scheduler_placed_are_told_too() {
    let server = Server::start().await;
    server.apply((node("a").gpus(8), pod("stranger").gpus(4).on("a"))).await;
    server.schedule(gang("train").members(2, pod("m").gpus(2))).await;
    let usurper = manifests(pod("usurper").gpus(8).priority(100));
    server.client().schedule(ScheduleRequest { manifests: usurper, queue: true, ..Default::default() }).await.unwrap();

    for job in ["podgroup/train", "pod/stranger"] {
        let table = server.cli(["explain", job]).run().await.success().stdout;
        assert!(table.contains("was evicted from a by default/usurper"), "{table}");
        let said = server.cli(["explain", job, "-o", "json"]).run().await.success().json();
        assert_eq!(said["eviction"]["preemptor"], "default/usurper");
    }
}
