use std::collections::BTreeSet;

use super::*;

/// Arrivals of pods and gangs at several priorities, and departures, with victims leaving as they are told to.
async fn churn(server: &Server, random: &mut fastrand::Rng, rounds: std::ops::Range<u32>) {
    for round in rounds {
        let name = format!("job-{round}");
        let shape = pod(&name).cpu(&random.u32(1..9).to_string()).gpus(random.u32(1..5)).priority(random.i32(0..3));
        let manifests = match round % 3 {
            0 => manifests(gang(&name).members(random.u32(2..5), shape)),
            _ => manifests(shape),
        };
        let request = ScheduleRequest { manifests, queue: random.bool(), ..Default::default() };
        let decisions = server.client().schedule(request).await.unwrap().decisions;
        let mut leaving: Vec<_> = decisions.into_iter().flat_map(|decision| decision.victims).collect();
        if round % 4 == 3 {
            leaving.extend(random.choice(server.pods("default").await).map(|pod| pod.pod));
        }
        leaving.sort();
        leaving.dedup();
        report_gone(server, &leaving).await;
    }
}

#[tokio::test]
async fn churn_gangs_preemption_a_new_profile_and_a_restart_all_replay_and_explain_as_recorded() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut server = Server::start().await;
    server.apply(["a", "b", "c", "d", "e"].map(|name| node(name).gpus(8))).await;
    churn(&server, &mut random, 0..20).await;
    checkpoint(&server).await;
    put_profile(&server, PACKING).await;
    churn(&server, &mut random, 20..30).await;
    delete(&server, "Node", "c").await;
    server.restart().await;
    server.apply(node("f").gpus(8)).await;
    churn(&server, &mut random, 30..45).await;

    let history = server.history("default").await;
    let outcomes: BTreeSet<_> = history.iter().map(Decision::outcome).collect();
    let wanted = [Outcome::Placed, Outcome::Nominated, Outcome::Unschedulable, Outcome::Evicted, Outcome::Released];
    assert!(outcomes.is_superset(&wanted.into()), "{outcomes:?}");
    let profiles: BTreeSet<_> = history.iter().map(|it| it.provenance.as_ref().unwrap().profile_version).collect();
    assert_eq!(profiles, [0, 1].into());

    let report = server.replay(Default::default()).await;
    assert_eq!((report.differences, report.reproduced), (vec![], report.decisions));
    assert!(report.decisions >= history.len() as u64);

    let mut scored = 0;
    for decision in &history {
        let explanation = explain(&server, decision, "").await;
        assert_eq!(explanation.discrepancy, "", "{decision:?}");
        for (rank, candidate) in decision.candidates.iter().enumerate() {
            let verdict = &explanation.nodes[rank];
            let scores = verdict.scores.iter().map(|score| (score.plugin.clone(), score.weighted)).collect();
            assert_eq!((&verdict.node, verdict.total, &scores), (&candidate.node, candidate.total, &candidate.scores));
            scored += 1;
        }
    }
    assert!(scored > 50, "only {scored} candidates were compared");
    server.verify().await;
}

#[tokio::test]
async fn replay_keeps_to_its_span_and_exits_1_on_a_difference() {
    let server = Server::start().await;
    server.apply([node("a"), node("b")]).await;
    for name in ["first", "second", "third"] {
        server.schedule(pod(name)).await;
    }
    let history = server.history("default").await;
    let span = ReplayRequest { start_time: history[1].time, end_time: history[2].time, ..Default::default() };
    assert_eq!(server.replay(span).await.reproduced, 1);
    assert_eq!(server.cli(["replay"]).run().await.code, 0);

    server.database().execute("UPDATE berth.decision_rows SET node = 'b' WHERE pod = 'default/first'").await;
    let report = server.replay(Default::default()).await;
    assert_eq!((report.decisions, report.reproduced, report.different), (3, 2, 1));
    assert_eq!(report.differences[0].replayed.as_ref().unwrap().node, "a");
    assert_eq!(server.cli(["replay"]).run().await.code, 1);
}

#[tokio::test]
async fn packing_would_have_moved_pods_freed_a_node_and_placed_the_large_job() {
    let server = Server::start().await;
    server.apply(["a", "b", "c"].map(|name| node(name).gpus(8))).await;
    for name in ["p1", "p2", "p3"] {
        let small = || pod(name).cpu("8").gpus(2);
        let node = server.schedule(small()).await.remove(0).node;
        observe(&server, small().uid(name).on(&node).phase("Running")).await;
    }
    server.apply(pod("large").cpu("8").gpus(8)).await;
    eventually("the large job is refused", async || server.history("default").await.len() == 4).await;
    let history = server.history("default").await;

    let report = server.replay(ReplayRequest { config: config(PACKING), ..Default::default() }).await;

    let what_if = report.what_if.unwrap();
    assert_eq!((what_if.moved, what_if.newly_placed, what_if.newly_unplaced), (2, 1, 0));
    let [recorded, replayed] = [what_if.recorded, what_if.replayed].map(Option::unwrap);
    assert_eq!((recorded.nodes_used, recorded.free_gpu_nodes, recorded.queued_pods), (3, 0, 1));
    assert_eq!((replayed.nodes_used, replayed.free_gpu_nodes, replayed.queued_pods), (2, 1, 0));
    assert_eq!(server.history("default").await, history);
}

#[tokio::test]
async fn a_victim_that_only_the_other_configuration_evicts_leaves_and_stays_away() {
    let server = Server::start().await;
    let no_preemption = "profiles: [{plugins: {postFilter: {disabled: [{name: '*'}]}}}]}";
    put_profile(&server, &DEFAULTS.replace('}', &format!(", {no_preemption}"))).await;
    let low = || pod("low").gpus(8).on("a").phase("Running");
    server.apply((node("a").gpus(8), low())).await;
    assert_eq!(placed(&server.schedule(pod("high").gpus(8).priority(10)).await), []);
    observe(&server, low().label("still", "here")).await;

    let what_if =
        server.replay(ReplayRequest { config: config(DEFAULTS), ..Default::default() }).await.what_if.unwrap();
    assert_eq!((what_if.newly_placed, what_if.replayed.unwrap().placed_pods), (1, 1));
}

#[tokio::test]
async fn the_configuration_that_was_in_force_would_have_changed_nothing() {
    let server = Server::start().await;
    server.apply(["a", "b", "c", "d"].map(|name| node(name).gpus(8))).await;
    churn(&server, &mut fastrand::Rng::with_seed(8), 0..25).await;

    let report = server.replay(ReplayRequest { config: config(DEFAULTS), ..Default::default() }).await;
    assert!(report.reproduced > 25 && report.differences.is_empty(), "{report:#?}");
}

#[tokio::test]
async fn a_bad_configuration_is_refused_before_anything_is_replayed() {
    let server = Server::start().await;
    let request = ReplayRequest { config: config(&PACKING.replace("MostAllocated", "Fullest")), ..Default::default() };
    let (code, message) = refusal(server.client().replay(request).await);
    assert!(code == Code::InvalidArgument && message.contains("scoringStrategy"), "{message}");
}
