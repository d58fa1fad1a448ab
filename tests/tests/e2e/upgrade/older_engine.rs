//! Records with an intact hash chain, from an engine that decided or worded things otherwise than today's.

use std::time::Duration;

use berth_engine::{self as engine, Command, Context, ENGINE_VERSION, Name, Time};
use berth_store::{Batch, Entry, NewProfile, Origin, Replica, Store};
use berth_tests::{Objects, node, pod, text};

use super::*;

const OLDER: u32 = ENGINE_VERSION - 1;

/// Stores one Schedule as an older engine's: today's decision, changed by `alter`. `profile` is only stored.
async fn server_with_older_record(
    objects: impl Objects,
    profile: Option<&str>,
    alter: impl FnOnce(&mut engine::Decision),
) -> (Server, Decision) {
    let database = Database::fresh().await;
    let store = Store::connect(&database.url()).await.unwrap();
    let mut origin = Origin { time: Time(1_000_000), ..Origin::default() };
    if let Some(source) = profile {
        let own = NewProfile { cluster: Some("default"), source, caller: "", from_file: false };
        origin.profile_version = store.put_profile(&own).await.unwrap().version;
        store.put_profile(&NewProfile { source: "", ..own }).await.unwrap();
    }

    let manifests = text(objects);
    let source = berth_manifest::Source { name: "test.json", bytes: manifests.as_bytes() };
    let input = berth_manifest::read(&[source], Default::default()).unwrap().input;
    let command = Command::Schedule(engine::Schedule { input, ..Default::default() });
    let config = engine::Config::default();
    let mut effects = engine::Cluster::default().execute(&command, &Context::new(&config, origin.time, 1)).unwrap();
    alter(&mut effects.decisions[0]);
    let entry = Entry { revision: 1, origin, engine_version: OLDER, command, effects, passed_over: Vec::new() };

    let (head, replica) = (store.ensure_cluster("default").await.unwrap().head, Replica::new("127.0.0.1:7420"));
    let lease = store.acquire("default", &replica, Duration::from_secs(600)).await.unwrap().unwrap();
    store.commit(&lease, &head, &Batch::encode("default", [&entry], &[], None)).await.unwrap();
    store.retire(&replica).await.unwrap();

    let server = Server::builder().database(&database).start().await;
    server.verify().await;
    let decision = server.history("default").await.remove(0);
    (server, decision)
}

#[tokio::test]
async fn a_decision_that_was_only_worded_otherwise_is_explained_and_replayed_as_the_same() {
    let (server, decision) = server_with_older_record((node("a"), pod("job").gpus(1)), None, |decision| {
        decision.message = "no luck".into();
        decision.rejections = [(Name::from("too few GPUs"), 1)].into();
    })
    .await;

    let explanation = explain(&server, &decision).await;
    assert_eq!((explanation.discrepancy.as_str(), explanation.nodes.len()), ("", 1));
    assert_eq!(explanation.decision.unwrap().message, "no luck");
    assert_eq!(server.replay(Default::default()).await.reproduced, 1);
}

#[tokio::test]
async fn a_decision_that_todays_engine_would_not_make_says_what_it_would_do() {
    let (server, decision) = server_with_older_record((node("a"), pod("job").gpus(1)), None, |decision| {
        decision.reason = engine::Reason::Quota;
    })
    .await;

    let explanation = explain(&server, &decision).await;
    let expected = format!(
        "Engine version {OLDER} decided default/job Unschedulable (Quota). \
         Today's engine, version {ENGINE_VERSION}, gives default/job Unschedulable (NoFit). The record stands."
    );
    assert_eq!((explanation.discrepancy, explanation.decision, explanation.nodes), (expected, Some(decision), vec![]));
    let report = server.replay(Default::default()).await;
    assert!(report.different == 1 && report.warnings[0].contains(&format!("engine version {OLDER}")), "{report:?}");
}

#[tokio::test]
async fn a_decision_by_a_plugin_that_is_gone_keeps_its_scores_and_says_why_it_is_not_recomputed() {
    let profile = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration,
                    profiles: [{plugins: {score: {enabled: [{name: Retired}]}}}]}";
    let (server, decision) = server_with_older_record((node("a"), pod("job")), Some(profile), |decision| {
        decision.candidates[0].scores = vec![("Retired".into(), 7)];
    })
    .await;

    assert_eq!(decision.candidates[0].scores, [("Retired".into(), 7)].into());
    let discrepancy = explain(&server, &decision).await.discrepancy;
    assert!(discrepancy.contains("a refusal of its configuration") && discrepancy.contains("Retired"), "{discrepancy}");
}
