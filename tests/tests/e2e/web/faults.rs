//! What a page could be taken to say, and does not.

use berth_proto::v1::ScheduleRequest;
use berth_tests::*;
use serde_json::json;

use super::{populate, says, words};
use crate::fleet::{anywhere, cluster, cordon, send, training};

const CLUSTER: &str = "/clusters/default";

#[tokio::test]
async fn each_victim_is_shown_with_its_evictor_and_why() {
    let server = Server::start().await;
    cluster(&server, "default", &[8, 8, 8]).await;
    server.submit(training("low", 3).min_member(1)).await;
    let decisions = server.submit(["first", "second"].map(|name| pod(name).gpus(8).priority(7))).await;

    let gang = words(&server, &format!("{CLUSTER}/podgroups/default/low")).await;
    for decision in &decisions {
        let why = format!("Preempted by {}, whose priority is 7 against 0.", decision.pod);
        assert!(gang.contains(&format!("{} · {} {why}", decision.victims[0], decision.node)), "{gang}");
        says(&server, &format!("{CLUSTER}/pods/{}", decision.victims[0]), &why).await;
    }
}

#[tokio::test]
async fn a_member_that_is_evicted_only_with_its_gang_says_so() {
    let server = Server::start().await;
    cluster(&server, "default", &[8, 8]).await;
    let members = server.submit(training("low", 2)).await;
    let taken = server.submit(pod("high").gpus(8).priority(7)).await.remove(0).node;
    let bystander = members.iter().find(|member| member.node != taken).unwrap();
    says(&server, &format!("{CLUSTER}/pods/{}", bystander.pod), "below its minimum, and so goes whole").await;
}

#[tokio::test]
async fn a_job_in_a_cordoned_cluster_waits_for_that_alone() {
    let server = Server::start().await;
    server.submit((node("a").gpus(8), pod("first").gpus(8), pod("second").gpus(8))).await;
    cordon(&server, "default", true).await;
    server.run("release pod/default/first").await;

    for list in [words(&server, &format!("{CLUSTER}/queue")).await, server.run("get queue").await] {
        assert!(list.contains("The cluster is cordoned") && !list.contains("Insufficient"), "{list}");
    }
    assert!(!words(&server, "/").await.contains("free"));
    let page = words(&server, &format!("{CLUSTER}/pods/default/second")).await;
    assert!(page.matches("takes no new work").count() == 1 && !page.contains("can have room now"), "{page}");
}

#[tokio::test]
async fn free_gpus_are_those_that_a_pod_could_get() {
    let server = Server::start().await;
    server.apply_in("cordoned", [node("a").gpus(8), node("b").gpus(8).set("/spec/unschedulable", true)]).await;
    server.apply_in("overfilled", ([node("a").gpus(8), node("b").gpus(8)], pod("huge").gpus(16).on("a"))).await;

    for (cluster, requested) in [("cordoned", 0), ("overfilled", 16)] {
        says(&server, &format!("/clusters/{cluster}"), &format!("{requested} of 16 GPUs requested, 8 free")).await;
        says(&server, &format!("/clusters/{cluster}"), "Free GPU nodes 1").await;
        assert!(server.run("get clusters").await.contains(&format!("{requested}/16 (8 free)")));
    }
}

#[tokio::test]
async fn a_filter_as_people_type_it_gives_a_result_or_a_message_beside_the_form() {
    let server = Server::start().await;
    server.submit((node("a").gpus(8), training("finetune", 1).namespace("vision"), pod("large").gpus(9))).await;
    assert!(server.run("history -n vision --group finetune").await.contains("vision/finetune-worker-0"));

    for (query, expected) in [
        ("namespace=vision&group=finetune", "vision/finetune-worker-0"),
        ("group=finetune", "in the namespace default"),
        ("cluster=defualt", "cluster defualt does not exist"),
        ("cluster=default+&caller=+anonymous+&since=2h+", "default/large"),
        ("since=2026-02-01&until=2026-01-01+08:00", "is after until"),
        ("outcome=placed&outcome=Unschedulable", "default/large"),
        ("outcome=placed,unschedulable", "vision/finetune-worker-0"),
        ("group=podgroup/Vision/finetune&node=node/A", "vision/finetune-worker-0"),
        ("node=b&node=a", "vision/finetune-worker-0"),
    ] {
        let page = words(&server, &format!("/history?{query}")).await;
        assert!(page.contains(expected) && page.contains("Only these outcomes"), "{query}: {page}");
    }
}

#[tokio::test]
async fn a_job_in_the_fleet_queue_has_each_clusters_reason() {
    let server = Server::start().await;
    cluster(&server, "east", &[4]).await;
    cluster(&server, "west", &[8]).await;
    cordon(&server, "west", true).await;
    send(&server, ScheduleRequest { queue: true, ..anywhere(pod("roam").gpus(8)) }).await;

    let url = "/queue/pod/default/roam";
    for path in ["/queue", "/clusters/east/pods/default/roam"] {
        assert!(server.get(path).await.body.contains(&format!("href=\"{url}\"")), "{path}");
    }
    says(&server, url, "east no fit 0/1 nodes are available: 1 Insufficient nvidia.com/gpu").await;
    says(&server, url, "west cordoned").await;
    let explained = server.cli(["explain", "--cluster", "east", "pod/default/roam"]).run().await.stdout;
    assert!(explained.contains("east: 0/1 nodes") && explained.contains("west: "), "{explained}");
}

#[tokio::test]
async fn a_quota_and_its_refusal_state_the_same_use_and_no_cell_is_blank() {
    let server = Server::start().await;
    let quotas = [quota("default").min_gpus(32).max_gpus(32), quota("idle").min_gpus(8)];
    server.submit((node("a").gpus(64).memory("380859375Ki"), quotas, pod("running").gpus(17))).await;
    server.submit(training("train", 2)).await;

    says(&server, &format!("{CLUSTER}/queue"), "17 of its max of 32 is in use").await;
    for expected in ["default/quota nvidia.com/gpu 17 GPUs 32 GPUs 32 GPUs", "0 GPUs 8 GPUs no limit", "of 363.21 GiB"]
    {
        says(&server, CLUSTER, expected).await;
    }
    says(&server, "/", "1 node · 1 pod placed").await;
}

#[tokio::test]
async fn a_large_gangs_event_counts_all_its_members_and_a_late_decision_is_recomputed_on_request() {
    let server = Server::start().await;
    server.apply((0..12).map(|index| node(&format!("n{index}"))).collect::<Vec<_>>()).await;
    let last = server.submit(gang("wide").members(1200, pod("worker"))).await.pop().unwrap().id;
    for (query, is_offered) in [("", true), ("?recompute=yes", false)] {
        let page = words(&server, &format!("/decisions/{last}{query}")).await;
        assert!(page.contains("Best candidates") && page.contains("Recompute it") == is_offered, "{page}");
    }
    server.run("report started podgroup/default/wide").await;
    says(&server, &format!("{CLUSTER}/podgroups/default/wide"), "placed 1200 pods").await;
}

/// The texts that are cut off, lie beyond the screen, or are in a cell that is only a few letters wide.
const UNREADABLE: &str = "[...document.querySelectorAll('main :is(td, dd, a, p, li, span):not(.map *)')].filter(it => {
    const box = it.getBoundingClientRect(), length = it.textContent.length;
    return box.width > 0 && (box.right > innerWidth || it.scrollWidth > it.clientWidth + 1 && it.clientWidth > 0
        || it.tagName == 'TD' && length > 3 && box.width < 25);
}).map(it => it.textContent).concat(document.documentElement.scrollWidth > innerWidth ? ['the page scrolls'] : [])";

#[tokio::test]
async fn long_names_and_every_table_are_readable_on_a_phone_and_a_link_keeps_its_filter() {
    let (server, mut browser) = tokio::join!(Server::start(), Browser::start());
    let decision = populate(&server).await;
    let long = |end: &str| format!("{}{end}", "x".repeat(59));
    let objects = (
        node(&long("1")),
        node(&long("2")),
        pod(&long("a")),
        pod(&long("b")),
        quota("idle").min_gpus(8).max_gpus(1000),
    );
    server.apply_in("east", objects).await;

    let views = [
        "",
        "/queues",
        "/queues/idle%2Fquota",
        "/queue",
        "/timeline",
        "/usage",
        "/podgroups",
        "/podgroups/default/train",
    ];
    let others = [
        "/".into(),
        "/queue".into(),
        "/history".into(),
        "/search?q=x".into(),
        format!("/decisions/{}?node=busy", decision.id),
    ];
    for path in views.iter().map(|view| format!("/clusters/east{view}")).chain(others) {
        browser.open(&(server.http_url() + &path)).await;
        for width in [320, 390, 1400] {
            let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
            browser.send("Emulation.setDeviceMetricsOverride", screen).await;
            assert_eq!(browser.evaluate(UNREADABLE).await, json!([]), "{path} at {width} px");
        }
    }

    browser.open(&format!("{}/history?since=2026-12-25T17:12:00Z&outcome=placed", server.http_url())).await;
    browser.submit("node", "idle").await;
    let kept = "['since', 'outcome'].map(name => new URLSearchParams(location.search).get(name))";
    assert_eq!(browser.evaluate(kept).await, json!(["2026-12-25T17:12:00Z", "placed"]));
    assert_eq!(browser.complaints(), [""; 0]);
}
