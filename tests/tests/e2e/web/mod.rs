//! The web page, as Chromium shows it.

mod faults;
mod views;

use berth_proto::v1::*;
use berth_tests::*;
use serde_json::json;

use crate::fleet::{anywhere, send, training};

const MARKUP: &str = r#""><img src=x><script>document.title='ran'</script>"#;

/// Two clusters, a placed pod, a running gang, a gang that waits in one, and a gang that waits for any.
async fn populate(server: &Server) -> Decision {
    let nodes =
        [node("busy").gpus(8), node("idle").gpus(8), node("small").gpus(2), node("reserved").gpus(8).taint("vip")];
    server.apply_in("east", (nodes, pod("resident").cpu("32").gpus(1).on("busy"))).await;
    server.apply_in("west", node("plain")).await;
    let request =
        ScheduleRequest { request_id: MARKUP.into(), ..anywhere(pod("notebook").cpu("4").gpus(4).uid("u-1")) };
    let decision = send(server, request).await.decisions.remove(0);
    let serving = gang("serve").members(2, pod("replica").cpu("1"));
    for (member, placement) in serving.pods().into_iter().zip(server.schedule_in("east", serving).await) {
        let observed = manifests(member.on(&placement.node).phase("Running"));
        server
            .client()
            .reconcile(ReconcileRequest { cluster: "east".into(), observed, ..Default::default() })
            .await
            .unwrap();
    }
    let blocked =
        ScheduleRequest { cluster: "east".into(), manifests: manifests(training("train", 1)), ..Default::default() };
    send(server, ScheduleRequest { queue: true, ..blocked }).await;
    send(server, ScheduleRequest { queue: true, ..anywhere(training("roam", 4)) }).await;
    decision
}

/// What a page says, without its markup and its header.
async fn words(server: &Server, path: &str) -> String {
    let page = server.get(path).await;
    assert_eq!(page.status, 200, "{path}: {}", page.body);
    let main = page.body.split_once("<main").unwrap().1;
    let texts = main.split('<').filter_map(|piece| Some(piece.split_once('>')?.1));
    texts.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

async fn says(server: &Server, path: &str, expected: &str) {
    let page = words(server, path).await;
    assert!(page.contains(expected), "{path} does not say {expected:?}:\n{page}");
}

async fn shows(browser: &mut Browser, words: &str) {
    let page = browser.texts("main").await.concat();
    assert!(page.contains(words), "{words:?} is not in:\n{page}");
}

async fn clusters_lead_to_a_map_and_a_node(browser: &mut Browser) {
    assert_eq!(browser.texts("h2 a").await, ["east", "west"]);
    browser.click("east").await;
    let squares =
        browser.evaluate("[...document.querySelectorAll('.map a')].map(a => `${a.title} ${a.className}`)").await;
    assert_eq!(
        squares,
        json!(["busy: 1 of 8 GPUs h1", "idle: 4 of 8 GPUs h3", "reserved: 0 of 8 GPUs h0", "small: 0 of 2 GPUs h0"])
    );
    browser.click("cpu").await;
    browser.click("busy: 32 of 64").await;
    shows(browser, "default/resident").await;
}

async fn queues_give_reasons_and_a_gang_has_a_timeline(browser: &mut Browser) {
    browser.click("Fleet queue").await;
    shows(browser, "0/2 clusters can take the job").await;
    for link in ["Clusters", "east", "Waiting"] {
        browser.click(link).await;
    }
    shows(browser, "Insufficient nvidia.com/gpu").await;
    browser.click("default/train").await;
    shows(browser, "Why is it waiting?").await;
    for link in ["east", "Gangs", "default/serve"] {
        browser.click(link).await;
    }
    let events = browser.texts(".events .badge").await;
    assert_eq!(events.iter().filter(|event| *event == "placed").count(), 1, "{events:?}");
    assert_eq!(events.last().unwrap(), "running");
}

async fn history_leads_to_a_decision_with_its_scores(browser: &mut Browser, decision: &Decision) {
    browser.click("History").await;
    browser.submit("pod", "default/notebook").await;
    assert_eq!(browser.texts("td .badge").await, ["placed"]);
    browser.click(&decision.id).await;
    assert_eq!(browser.texts("tr:has(.stack) td:first-child").await, ["idle", "busy"]);
    // As drawn, each segment takes the share of the longest bar that its score has of the best total.
    let drawn = "[...document.querySelectorAll('.stack rect')].map(it =>
        [it.textContent, it.getBBox().width / it.ownerSVGElement.getBoundingClientRect().width])";
    let drawn: Vec<(String, f64)> = serde_json::from_value(browser.evaluate(drawn).await).unwrap();
    for (plugin, &score) in decision.candidates.iter().flat_map(|it| &it.scores).filter(|(_, score)| **score > 0) {
        let (_, share) = drawn.iter().find(|(title, _)| *title == format!("{plugin}: {score}")).unwrap();
        assert!((share - score as f64 / decision.candidates[0].total as f64).abs() < 0.01, "{drawn:?}");
    }
    assert_eq!(browser.texts("section:last-child td > a").await.last().unwrap(), "west");

    browser.submit("node", "small").await;
    shows(browser, "needs 4 nvidia.com/gpu, 2 free of 2").await;
    browser.click("busy").await;
    shows(browser, "Against the best").await;
}

async fn markup_stays_text(browser: &mut Browser) {
    assert_eq!(browser.texts("dd a").await.last().unwrap(), MARKUP);
    browser.submit("node", MARKUP).await;
    assert_eq!(browser.evaluate("document.forms[1].node.value").await, MARKUP);
    assert_eq!(browser.texts("main img, script").await, [""; 0]);
    browser.click(MARKUP).await;
    assert_eq!(browser.evaluate("document.forms[1].request_id.value").await, MARKUP);
    browser.click("default/notebook").await;
    shows(browser, &format!("gave up: {MARKUP}")).await;
    assert_eq!(browser.texts("main img, script").await, [""; 0]);
}

async fn both_colour_schemes_apply(browser: &mut Browser) {
    for (scheme, colour) in [("light", "rgb(245, 246, 248)"), ("dark", "rgb(15, 19, 25)")] {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        browser.send("Emulation.setEmulatedMedia", features).await;
        assert_eq!(browser.evaluate("getComputedStyle(document.body).backgroundColor").await, colour);
    }
}

/// One test, because a browser is slow to start.
#[tokio::test]
async fn a_reader_follows_links_from_the_clusters_to_a_decision_on_a_replica_that_joined_later() {
    let (first, mut browser) = tokio::join!(Server::start(), Browser::start());
    let decision = populate(&first).await;
    let second = Server::builder().database(first.database()).start().await;

    let screen = json!({"width": 1400, "height": 800, "deviceScaleFactor": 1, "mobile": false});
    browser.send("Emulation.setDeviceMetricsOverride", screen).await;
    browser.open(&second.http_url()).await;
    clusters_lead_to_a_map_and_a_node(&mut browser).await;
    queues_give_reasons_and_a_gang_has_a_timeline(&mut browser).await;
    history_leads_to_a_decision_with_its_scores(&mut browser, &decision).await;

    let pods = vec![PodReference { pod: "default/notebook".into(), ..Default::default() }];
    let cause = format!("gave up: {MARKUP}");
    first
        .client()
        .release(ReleaseRequest { cluster: "east".into(), pods, requeue: true, cause, ..Default::default() })
        .await
        .unwrap();
    markup_stays_text(&mut browser).await;
    both_colour_schemes_apply(&mut browser).await;
    assert_eq!(browser.complaints(), [""; 0]);
}

#[tokio::test]
async fn a_bad_address_gets_a_page_that_says_what_is_wrong() {
    let server = Server::start().await;
    server.apply(node("a")).await;
    for (path, status, words) in [
        ("/nowhere", 404, "no page"),
        ("/clusters/unknown", 404, "unknown does not exist"),
        ("/clusters/%3Cb%3E", 400, "cluster:"),
        ("/clusters/default/nodes/a%00", 400, "node"),
        ("/clusters/default/nodes/gone", 200, "no node of this name"),
        ("/clusters/default/pods/default/gone", 200, "no pod of this name"),
        ("/clusters/default/podgroups/default/gone", 200, "no gang of this name"),
        ("/clusters/default/queue?page=%3Cb%3E", 400, "page_token"),
        ("/decisions/%3Cb%3E", 400, "id"),
        ("/decisions/default:99.0", 404, "default:99.0"),
        ("/clusters/default/queues/gone", 404, "gone does not exist"),
        ("/clusters/default/usage?resource=%3Cb%3E", 400, "resource"),
        ("/clusters/default/timeline?span=%3Cb%3E", 200, "Nothing runs"),
        ("/clusters/default/timeline?queue=%3Cb%3E", 404, "does not exist"),
        ("/clusters/default?from=99999&resource=%3Cb%3E", 200, "1 to 1 of 1"),
        ("/queue/pod/default/gone", 200, "does not wait"),
        ("/search?q=%3Cb%3E", 200, "No gang, pod"),
        ("/search?q=%00", 200, "without NUL"),
        ("/history?since=%3Cb%3E", 200, "is not a time"),
        ("/history?outcome=%3Cb%3E", 200, "is not an outcome"),
    ] {
        let page = server.get(path).await;
        assert!(page.status == status && page.body.contains(words) && !page.body.contains("<b>"), "{path}: {page:?}");
        let policy = &page.headers["content-security-policy"];
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe") && !policy.contains("script"));
    }
}

#[tokio::test]
async fn five_thousand_nodes_make_one_small_map_and_history_comes_in_pages() {
    let server = Server::start().await;
    server.apply((0..5_000).map(|n| node(&format!("node-{n}")).gpus(8)).collect::<Vec<_>>()).await;
    let map = server.get("/clusters/default").await.body;
    assert_eq!(map.matches("tabindex=\"-1\" href=\"/clusters/default/nodes/").count(), 5_000);
    assert!(map.len() < 600_000, "{} bytes", map.len());

    server.schedule((0..101).map(|n| pod(&format!("p{n}"))).collect::<Vec<_>>()).await;
    let newest = server.get("/history?namespace=default&since=2020-01-01T00:00").await.body;
    assert_eq!(newest.matches("/decisions/").count(), 100);
    let older = newest.rsplit("href=\"").next().unwrap().split('"').next().unwrap().replace("&amp;", "&");
    assert_eq!(server.get(&older).await.body.matches("/decisions/").count(), 1);
}

#[tokio::test]
async fn a_reader_sees_only_its_own_clusters_on_every_page() {
    let folder = scratch();
    let file = folder.path().join("access.json");
    let token = |name: &str| format!("{name}-0123456789abcdef0123456789abcdef");
    let caller =
        |name, role, clusters| json!({"name": name, "token": token(name), "roles": [role], "clusters": [clusters]});
    let callers = [caller("root", "admin", "*"), caller("reader", "audit-reader", "west")];
    std::fs::write(&file, json!({"replicaToken": token("replica"), "callers": callers}).to_string()).unwrap();
    let server = Server::builder().env("BERTH_ACCESS_FILE", &file).token(&token("root")).start().await;
    let decision = populate(&server).await;

    let views = ["", "/queue", "/nodes/idle", "/podgroups", "/podgroups/default/serve", "/pods/default/notebook"];
    let views = views.into_iter().chain(["/queues", "/timeline", "/usage", "/usage.csv"]);
    let others = [format!("/decisions/{}", decision.id), "/history?cluster=east".into()];
    for path in &views.map(|view| format!("/clusters/east{view}")).chain(others).collect::<Vec<_>>() {
        assert_eq!(server.get(path).await.status, 401, "{path}");
        assert_eq!(server.get(path).token(&token("reader")).await.status, 403, "{path}");
        assert_eq!(server.get(path).token(&token("root")).await.status, 200, "{path}");
    }
    for list in ["/", "/queue", "/history", "/search?q=o", "/queue/podgroup/default/roam"] {
        assert!(server.get(list).token(&token("root")).await.body.contains("east"), "{list}");
        let page = server.get(list).token(&token("reader")).await;
        assert!(page.status == 200 && !page.body.contains("east"), "{list}: {page:?}");
    }
}
