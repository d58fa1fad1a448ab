//! Jobs that wait for whichever cluster first has room.

use berth_client::Client;
use berth_proto::v1::*;
use berth_tests::*;
use serde_json::json;
use tonic::Code;

use crate::fleet::{anywhere, cluster, cordon, offer, pod_counts, release, send, training};

pub(crate) fn queued(objects: impl Objects) -> ScheduleRequest {
    ScheduleRequest { queue: true, ..anywhere(objects) }
}

/// Reads one job a page, so that paging is tested too.
async fn waiting(client: Client) -> Vec<QueueEntry> {
    let (mut entries, mut page_token) = (Vec::new(), String::new());
    loop {
        let page = client
            .list_fleet_jobs(ListFleetJobsRequest { page_size: 1, page_token, with_estimates: false })
            .await
            .unwrap();
        entries.extend(page.jobs.into_iter().map(|job| job.entry.unwrap()));
        page_token = page.next_page_token;
        if page_token.is_empty() {
            return entries;
        }
    }
}

pub(crate) async fn names(server: &Server) -> Vec<String> {
    waiting(server.client()).await.into_iter().map(|entry| entry.job).collect()
}

async fn cancel(client: Client, job: &str) -> Result<(), Code> {
    client.cancel_fleet_job(CancelFleetJobRequest { job: job.into() }).await.map(drop).map_err(|error| error.code())
}

#[tokio::test]
async fn a_queued_gang_survives_a_crash_and_goes_to_the_cluster_that_first_has_room() {
    let mut server = Server::builder().args(["--lease-duration", "1s"]).start().await;
    for name in ["a", "b"] {
        cluster(&server, name, &[8, 8]).await;
        server.schedule_in(name, training("resident", 1)).await;
    }
    let response = send(&server, ScheduleRequest { request_id: "job-1".into(), ..queued(training("train", 2)) }).await;
    assert_eq!((response.fleet_job.as_str(), placed(&response.decisions)), ("podgroup/default/train", vec![]));
    server.restart().await;
    let [entry] = &waiting(server.client()).await[..] else { panic!("one job waits") };
    assert_eq!((entry.position, entry.pods, entry.reason()), (1, 2, Reason::GangCannotFit));
    assert!(entry.message.starts_with("0/2 clusters can take the job. a: "), "{}", entry.message);

    release(&server, "b", "resident").await;
    eventually("the queue is empty", async || names(&server).await.is_empty()).await;
    release(&server, "a", "resident").await;
    assert_eq!(pod_counts(&server, &["a", "b"]).await, [("b", 2)]);
    let placement = server.history("b").await.into_iter().rfind(|it| it.outcome() == Outcome::Placed).unwrap();
    assert_eq!(placement.other_clusters[0].loss(), ClusterLoss::NoFit);
    let provenance = placement.provenance.unwrap();
    assert_eq!((provenance.caller.as_str(), provenance.request_id.as_str()), ("anonymous", "job-1"));
    let refusals = server.history("a").await.into_iter().filter(|it| it.outcome() == Outcome::Unschedulable);
    assert_eq!(refusals.count(), 2, "the retries are not recorded");
    server.verify().await;
}

#[tokio::test]
async fn jobs_are_tried_by_priority_then_age_and_one_that_does_not_fit_blocks_nobody() {
    let server = Server::start().await;
    cluster(&server, "a", &[0]).await;
    let class = json!({
        "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 5,
    });
    server.apply_in("a", class).await;
    send(&server, queued(pod("old").gpus(8))).await;
    send(&server, queued(pod("young").gpus(8))).await;
    send(&server, queued(pod("urgent").gpus(8).set("/spec/priorityClassName", "high"))).await;
    send(&server, queued(pod("huge").gpus(64).priority(9))).await;
    // Offering it again replaces it, and keeps its place.
    send(&server, queued(pod("old").gpus(7))).await;
    assert_eq!(names(&server).await, ["huge", "urgent", "old", "young"].map(|name| format!("pod/default/{name}")));

    server.apply_in("a", [node("x").gpus(8), node("y").gpus(7)]).await;
    eventually("two have left", async || names(&server).await == ["pod/default/huge", "pod/default/young"]).await;
    let assignments: Vec<_> = server.pods("a").await.into_iter().map(|pod| pod.pod + " " + &pod.node).collect();
    assert_eq!(assignments, ["default/old y", "default/urgent x"]);
}

#[tokio::test]
async fn a_cancelled_request_is_never_placed() {
    let server = Server::start().await;
    cluster(&server, "a", &[0]).await;
    send(&server, queued((training("unwanted", 1), pod("sidekick")))).await;
    send(&server, queued(training("wanted", 1))).await;
    let part = server.client().schedule(queued(pod("sidekick"))).await.unwrap_err();
    assert_eq!(part.code(), Code::FailedPrecondition);

    server.cli(["cancel", "podgroup/default/unwanted"]).run().await.success();
    assert_eq!(cancel(server.client(), "pod/default/sidekick").await, Err(Code::NotFound));
    assert!(server.cli(["get", "fleetjobs"]).run().await.success().stdout.contains("default/wanted"));
    cluster(&server, "a", &[8, 8]).await;
    eventually("the queue is empty", async || names(&server).await.is_empty()).await;
    assert_eq!(server.pods("a").await.into_iter().map(|pod| pod.group).collect::<Vec<_>>(), ["default/wanted"]);
    assert_eq!(cancel(server.client(), "podgroup/default/wanted").await, Err(Code::NotFound));
}

#[tokio::test]
async fn a_job_waits_out_a_cordon_and_its_spare_members_wait_where_it_lands() {
    let first = Server::start().await;
    let second = Server::builder().database(first.database()).start().await;
    cluster(&first, "a", &[8, 8]).await;
    cordon(&first, "a", true).await;
    let response = send(&second, queued(training("train", 3).min_member(2))).await;
    assert!(response.decisions[0].message.contains("cordoned"));
    assert_eq!(first.pods("a").await, []);

    cordon(&second, "a", false).await;
    eventually("the queue is empty", async || names(&second).await.is_empty()).await;
    let states: Vec<_> = first.pods("a").await.iter().map(berth_proto::v1::Pod::state).collect();
    assert_eq!(states, [PodState::Reserved, PodState::Reserved, PodState::Queued]);
}

#[tokio::test]
async fn a_caller_reaches_only_its_own_clusters_and_their_jobs() {
    let folder = scratch();
    let file = folder.path().join("access.json");
    let token = |name: &str| format!("{name}-0123456789abcdef0123456789abcdef");
    let caller =
        |name, role, clusters| json!({"name": name, "token": token(name), "roles": [role], "clusters": [clusters]});
    let callers = [caller("root", "admin", "*"), caller("tenant", "scheduler", "mine")];
    std::fs::write(&file, json!({"replicaToken": token("replica"), "callers": callers}).to_string()).unwrap();
    let server = Server::builder().env("BERTH_ACCESS_FILE", &file).token(&token("root")).start().await;
    let tenant = || server.client_builder().token(token("tenant")).build().unwrap();
    cluster(&server, "mine", &[0]).await;
    cluster(&server, "theirs", &[8, 8]).await;

    let named = tenant().schedule(offer(pod("p"), &["mine", "theirs"], ClusterPolicy::Spread)).await.unwrap_err();
    assert_eq!(named.code(), Code::PermissionDenied);
    let own = tenant().schedule(queued(training("own", 1))).await.unwrap();
    assert_eq!((own.cluster.as_str(), own.other_clusters.len()), ("", 1));

    send(&server, anywhere(training("placed", 1))).await;
    send(&server, queued(training("waiting", 9))).await;
    for taken in ["placed", "waiting"] {
        let error = tenant().schedule(queued(training(taken, 1))).await.unwrap_err();
        assert!(error.code() == Code::FailedPrecondition && !error.to_string().contains("theirs"), "{error}");
    }
    assert_eq!(cancel(tenant(), "podgroup/default/waiting").await, Err(Code::NotFound));
    assert_eq!(waiting(tenant()).await.iter().map(|it| it.job.as_str()).collect::<Vec<_>>(), ["podgroup/default/own"]);

    cluster(&server, "mine", &[8]).await;
    eventually("the tenant's gang has left", async || waiting(tenant()).await.is_empty()).await;
    assert_eq!(pod_counts(&server, &["mine", "theirs"]).await, [("mine", 1), ("theirs", 1)]);
}

#[tokio::test]
async fn a_long_queue_costs_a_few_probes_when_room_comes() {
    const JOBS: usize = 200;
    let server = Server::start().await;
    cluster(&server, "a", &[0]).await;
    for index in 0..JOBS {
        let name = format!("large-{index}");
        let member = pod("worker").label("job", &name).cpu(&(1 + index * 37 % 64).to_string()).gpus(9);
        send(&server, queued(gang(&name).members(2, member))).await;
    }
    send(&server, queued(gang("small").members(2, pod("worker").label("job", "small").cpu("1").gpus(4)))).await;
    let calls = || server.metric(r#"berth_stage_duration_seconds_count{stage="engine"}"#);
    let before = calls().await;

    cluster(&server, "a", &[8]).await;
    let length = || server.database().count("SELECT count(*) FROM berth.fleet_queue WHERE cluster IS NULL");
    eventually("the small gang has left", async || length().await == JOBS as i64).await;
    let probes = calls().await - before;
    assert!(probes < JOBS as f64, "{probes} calls reached the worker");
    assert_eq!(pod_counts(&server, &["a"]).await, [("a", 2)]);
    let positions = waiting(server.client()).await.into_iter().map(|entry| entry.position as usize);
    assert!(positions.eq(1..=JOBS));
}

#[tokio::test]
async fn a_full_queue_refuses_one_more() {
    let server = Server::start().await;
    cluster(&server, "a", &[0]).await;
    let fill = "INSERT INTO berth.fleet_queue
                SELECT n, ARRAY['pod/other/' || n], 0, now(), 2, '{}', '' FROM generate_series(1, 9998) n";
    server.database().execute(fill).await;
    for name in ["first", "second"] {
        send(&server, queued(pod(name).gpus(1))).await;
    }
    let refusal = server.client().schedule(queued(pod("third").gpus(1))).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn a_request_that_meets_an_internal_error_is_set_aside_in_that_cluster_alone() {
    let mut server = Server::start().await;
    for cluster in ["broken", "sound"] {
        server.apply_in(cluster, node("small")).await;
    }
    send(&server, ScheduleRequest { queue: true, ..anywhere(pod("p").gpus(1)) }).await;
    server.stop().await;
    // No input makes the engine panic, but damage to the log gives the same kind of error.
    let damage = "UPDATE berth.batches SET first_revision = 0 WHERE cluster = (SELECT id FROM berth.clusters WHERE name = 'broken')";
    server.database().execute(damage).await;
    server.restart().await;

    eventually("the request says that it is set aside", async || {
        let jobs = server.client().list_fleet_jobs(Default::default()).await.unwrap().jobs;
        jobs[0].entry.as_ref().unwrap().reason() == berth_proto::v1::Reason::SetAside
    })
    .await;
    server.apply_in("sound", node("large").gpus(1)).await;
    eventually("the sound cluster takes it", async || server.pods("sound").await.len() == 1).await;
}
