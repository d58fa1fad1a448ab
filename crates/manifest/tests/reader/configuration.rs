//! What a KubeSchedulerConfiguration resolves to.

use std::time::Duration;

use berth_engine::{AllocatableMode, BorrowerOrder, Borrowers, Config, Lending, Point, QueueOrder, QueuePolicy};

use crate::config;

fn with_args(name: &str, args: &str) -> String {
    format!("profiles: [{{pluginConfig: [{{name: {name}, args: {{{args}}}}}]}}]")
}

#[test]
fn a_profile_that_says_nothing_is_the_default_one_but_answers_only_to_its_name() {
    for body in ["", "profiles: [{}]", "profiles: [{schedulerName: default-scheduler, plugins: null}]"] {
        let (config, _) = config(body).unwrap();
        assert_eq!(config.profiles(), Config::default().profiles());
        assert!(config.profile("other").is_none());
    }
}

#[test]
fn a_mistake_is_refused_with_its_path() {
    for (body, field, words) in [
        ("profile: []".into(), "profile", r#""profiles""#),
        ("extenders: [{urlPrefix: x}]".into(), "extenders", "unsupported"),
        ("parallelism: 0".into(), "parallelism", "from 1"),
        ("clientConnection: {burst: -1}".into(), "clientConnection.burst", "from 0"),
        ("leaderElection: {leaseDuration: 5s}".into(), "leaderElection.leaseDuration", "renewDeadline"),
        ("leaderElection: {retryPeriod: soon}".into(), "leaderElection.retryPeriod", "duration"),
        ("profiles: [{}, {}]".into(), "profiles[0].schedulerName", "required"),
        ("profiles: [{plugins: {filter: {enabled: [{name: NodePort}]}}}]".into(), "enabled[0].name", r#""NodePorts""#),
        ("profiles: [{plugins: {bind: {disabled: [{name: '*'}]}}}]".into(), "plugins.bind", "required"),
        (with_args("NodeResourceFit", ""), "pluginConfig[0].name", r#""NodeResourcesFit""#),
        (with_args("NodeResourcesFit", "kind: NodeAffinityArgs"), "args.kind", "NodeResourcesFitArgs"),
        (with_args("NodeAffinity", "addedAffinity: {required: {}}"), "addedAffinity.required", "unknown field"),
        (with_args("PodTopologySpread", "defaultConstraints: [{labelSelector: {}}]"), "labelSelector", "left out"),
        (with_args("BatchQueue", "maxHolds: 0"), "args.maxHolds", "from 1 to 64"),
        (with_args("BatchQueue", "maxHolds: 65"), "args.maxHolds", "from 1 to 64"),
        (with_args("BatchQueue", "lendHeldRoomTo: Any"), "args.lendHeldRoomTo", "SamePriority"),
        (with_args("BatchQueue", "borrowers: Latest"), "args.borrowers", "LatestJobs"),
        (with_args("BatchQueue", "nominationTimeoutSeconds: 0"), "args.nominationTimeoutSeconds", "from 1"),
        (with_args("BatchQueue", "replacementTimeoutSeconds: -2"), "args.replacementTimeoutSeconds", "from -1"),
        (with_args("BatchQueue", "usageHalfLifeSeconds: -1"), "args.usageHalfLifeSeconds", "from 0"),
        (with_args("BatchQueue", "restartCostSeconds: -1"), "args.restartCostSeconds", "from 0"),
        (with_args("Coscheduling", "permitWaitingTime: 1"), "permitWaitingTime", "permitWaitingTimeSeconds"),
    ] {
        let error = config(&body).unwrap_err();
        assert!(error.field.ends_with(field) && error.problem.contains(words), "{body}: {error}");
    }
}

#[test]
fn settings_of_kube_schedulers_own_process_are_accepted() {
    let body = "parallelism: 16\npercentageOfNodesToScore: 0\nenableProfiling: true\n\
                clientConnection: {kubeconfig: /etc/scheduler.conf, qps: 50.5, burst: 100}\n\
                leaderElection: {leaderElect: true, leaseDuration: 2m17s, renewDeadline: 1m47s, retryPeriod: 500ms}";
    assert_eq!(config(body), config(""));
}

#[test]
fn the_files_of_scheduler_plugins_load() {
    let both = "[{name: Coscheduling}, {name: CapacityScheduling}]";
    let gangs = "{enabled: [{name: Coscheduling}]}";
    for plugins in [
        format!("multiPoint: {{enabled: {both}, disabled: [{{name: PrioritySort}}]}}"),
        format!(
            "multiPoint: {{enabled: {both}}}, queueSort: {{enabled: [{{name: Coscheduling}}], disabled: [{{name: '*'}}]}}"
        ),
        format!(
            "preFilter: {{enabled: {both}}}, postFilter: {{enabled: {both}, disabled: [{{name: '*'}}]}}, reserve: {{enabled: {both}}}, permit: {gangs}, postBind: {gangs}"
        ),
    ] {
        let args = "[{name: Coscheduling, args: {permitWaitingTimeSeconds: 10, podGroupBackoffSeconds: 0}}]";
        let (config, warnings) =
            config(&format!("profiles: [{{plugins: {{{plugins}}}, pluginConfig: {args}}}]")).unwrap();
        assert_eq!(warnings, [""; 0]);
        assert!(config.profiles()[0].at(Point::PostFilter).iter().any(|it| it.plugin.name() == "CapacityScheduling"));
    }
    let (config, _) =
        config(&with_args("NodeResourcesAllocatable", "mode: Most, resources: [{name: cpu, weight: 1000}]")).unwrap();
    let args = &config.profiles()[0].args().allocatable;
    assert_eq!((args.mode, &args.resources), (AllocatableMode::Most, &vec![("cpu".into(), 1000)]));
}

#[test]
fn the_queue_policy_comes_from_batch_queue() {
    let queue = |args| config(&with_args("BatchQueue", args)).unwrap().0.queue().clone();
    assert_eq!(queue(""), QueuePolicy::default());
    assert_eq!(queue("holdAfterSeconds: -1").hold_after, None);
    assert_eq!(queue("replacementTimeoutSeconds: -1").replacement_timeout, None);
    assert_eq!(queue("usageHalfLifeSeconds: 0").usage_half_life, None);
    assert_eq!(
        queue(
            "order: FairShare, holdAfterSeconds: 0, maxHolds: 64, backfill: false, lendHeldRoomTo: SamePriority,
             borrowers: LatestJobs, nominationTimeoutSeconds: 1, replacementTimeoutSeconds: 2,
             usageHalfLifeSeconds: 3, restartCostSeconds: 0, evictionBudget: 4, shareTolerancePercent: 5,
             borrowerHoldAfterSeconds: 6, borrowerOrder: ShortestFirst, maxMovedPods: 7, nodeLossTimeoutSeconds: 8"
        ),
        QueuePolicy {
            order: QueueOrder::FairShare,
            hold_after: Some(Duration::ZERO),
            borrower_hold_after: Duration::from_secs(6),
            max_holds: 64,
            backfill: false,
            lend_held_room_to: Lending::SamePriority,
            borrowers: Borrowers::LatestJobs,
            borrower_order: BorrowerOrder::ShortestFirst,
            nomination_timeout: Duration::from_secs(1),
            replacement_timeout: Some(Duration::from_secs(2)),
            node_loss_timeout: Some(Duration::from_secs(8)),
            usage_half_life: Some(Duration::from_secs(3)),
            restart_cost: Duration::ZERO,
            eviction_budget: Some(4),
            share_tolerance_percent: 5,
            max_moved_pods: 7,
        }
    );
}

#[test]
fn profiles_may_not_disagree_about_the_queue() {
    let profile = |name, order| {
        format!("{{schedulerName: {name}, pluginConfig: [{{name: BatchQueue, args: {{order: {order}}}}}]}}")
    };
    let error =
        config(&format!("profiles: [{}, {}]", profile("a", "Priority"), profile("b", "FairShare"))).unwrap_err();
    assert_eq!(error.field, "profiles[1].pluginConfig");
}

#[test]
fn a_configuration_may_stand_in_a_config_map() {
    let inner = crate::config_text("profiles: [{schedulerName: berth}]");
    let map = |data: &str| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c}}, data: {{{data}}}}}");
    let read = |data: &str| berth_manifest::read_config("", map(data).as_bytes());
    assert!(read(&format!("notes: none, config.yaml: {inner:?}")).unwrap().0.profile("berth").is_some());
    assert!(read("notes: none").unwrap_err().problem.contains("no entry"));
    let two = format!("a.yaml: {inner:?}, b.yaml: {:?}", crate::config_text(""));
    assert!(read(&two).unwrap_err().problem.contains("b.yaml"));
}
