//! Tokens, roles and cluster scopes, on calls, streams, forwarded calls and web pages.

use std::sync::LazyLock;
use std::time::Duration;

use berth_client::Client;
use berth_proto::v1::*;
use berth_tests::{Database, Server, ServerBuilder, gang, manifests, node, pod, scratch};
use serde_json::json;
use tempfile::TempDir;
use tonic::Code;

use crate::fleet::anywhere;
use crate::raw::{call, every_rpc};

const ROLES: [&str; 4] = ["audit-reader", "scheduler", "agent", "admin"];
/// An admin of the cluster `east` alone.
const EASTERNER: &str = "easterner";
/// An admin that is limited to the queue `research`.
pub(crate) const RESEARCHER: &str = "researcher";
const REPLICA: &str = "replica";

pub(crate) fn token(caller: &str) -> String {
    format!("s3cret-token-of-{caller}")
}

fn bearer(caller: &str) -> String {
    format!("Bearer {}", token(caller))
}

/// Has a caller named after each role. Its own clients are the admin.
pub(crate) fn guarded() -> ServerBuilder {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
        let folder = scratch();
        let mut callers = Vec::from(
            ROLES.map(|role| json!({"name": role, "token": token(role), "roles": [role], "clusters": ["*"]})),
        );
        callers.push(json!({"name": EASTERNER, "tokenFile": "token", "roles": ["admin"], "clusters": ["east"]}));
        callers.push(json!({"name": "karmada", "certificateName": "karmada-scheduler",
                            "roles": ["scheduler", "audit-reader"], "clusters": ["east"]}));
        callers.push(json!({"name": RESEARCHER, "token": token(RESEARCHER), "roles": ["admin"], "clusters": ["*"],
                            "queues": ["research"]}));
        let file = json!({"replicaToken": token(REPLICA), "callers": callers});
        std::fs::write(folder.path().join("access.yaml"), file.to_string()).unwrap();
        std::fs::write(folder.path().join("token"), token(EASTERNER) + "\n").unwrap();
        folder
    });
    Server::builder().env("BERTH_ACCESS_FILE", FOLDER.path().join("access.yaml")).token(&token("admin"))
}

fn client(server: &Server, caller: &str) -> Client {
    server.client_builder().token(token(caller)).build().unwrap()
}

async fn with_two_clusters(builder: ServerBuilder) -> Server {
    let server = builder.start().await;
    for cluster in ["east", "west"] {
        server.schedule_in(cluster, (node("a"), pod(&format!("pod-of-{cluster}")))).await;
    }
    server
}

/// Reads the table of roles in docs/security.md, so that the manual is what the server is tested against.
fn roles_of(rpc: &str) -> Vec<&'static str> {
    let table = include_str!("../../../docs/security.md").lines().skip_while(|line| !line.starts_with("| Calls |"));
    let rows: Vec<Vec<_>> = table.take_while(|line| !line.is_empty()).map(|line| line.split('|').collect()).collect();
    let row_of = |name: &str| rows.iter().find(|cells| cells[1].split([' ', ',']).any(|word| word == name));
    let family = ["Get", "List"].into_iter().find(|prefix| rpc.starts_with(prefix));
    let row = row_of(rpc).or_else(|| row_of(family?)).unwrap_or_else(|| panic!("docs/security.md leaves out {rpc}"));
    let allowed = rows[0].iter().zip(row).filter(|(_, cell)| cell.contains('✓'));
    allowed.map(|(role, _)| role.trim_matches([' ', '`'])).collect()
}

#[tokio::test]
async fn every_rpc_needs_a_token_and_admits_exactly_its_roles() {
    let server = with_two_clusters(guarded()).await;
    let rpcs = every_rpc();
    assert!(rpcs.iter().any(|rpc| rpc.path.contains("karmada")) && rpcs.len() >= 37);
    for rpc in rpcs {
        let request = || rpc.request("east", None);
        for headers in
            [&[][..], &[("authorization", "Bearer not-anyones-token")], &[("authorization", &bearer(REPLICA))]]
        {
            let status = call(&server, &rpc.path, headers, request()).await;
            assert_eq!(status.code(), Code::Unauthenticated, "{} with {headers:?}", rpc.name);
        }
        for role in ROLES {
            let status = call(&server, &rpc.path, &[("authorization", &bearer(role))], request()).await;
            let allowed = roles_of(&rpc.name).contains(&role);
            assert_eq!(status.code() != Code::PermissionDenied, allowed, "{} as {role}: {status:?}", rpc.name);
            let reached = !matches!(status.code(), Code::Unauthenticated | Code::Unimplemented | Code::Internal);
            assert!(reached, "{} as {role}: {status:?}", rpc.name);
        }
    }
}

#[tokio::test]
async fn every_rpc_that_names_a_cluster_keeps_a_caller_to_its_own() {
    let server = with_two_clusters(guarded()).await;
    let before = server.history("west").await;
    let headers = [("authorization", &*bearer(EASTERNER))];
    let mut wrong = Vec::new();
    for rpc in every_rpc().iter().filter(|rpc| rpc.text_fields().any(|field| field == "cluster" || field == "id")) {
        // A cluster that does not exist is refused alike, so that its name cannot be guessed at.
        for (cluster, allowed) in [("east", true), ("west", false), ("nowhere", false)] {
            let status = call(&server, &rpc.path, &headers, rpc.request(cluster, None)).await;
            if (status.code() != Code::PermissionDenied) != allowed {
                wrong.push(format!("{} in {cluster}: {:?} {}", rpc.name, status.code(), status.message()));
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
    assert_eq!(server.history("west").await, before);
}

#[tokio::test]
async fn calls_that_span_clusters_leave_out_those_beyond_the_caller() {
    let server = with_two_clusters(guarded()).await;
    let client = client(&server, EASTERNER);

    let clusters = client.list_clusters(Default::default()).await.unwrap().clusters;
    assert_eq!(clusters.iter().map(|cluster| &cluster.name).collect::<Vec<_>>(), ["east"]);
    let history = client.list_decisions(Default::default()).await.unwrap().decisions;
    assert_eq!(history.iter().map(|decision| &decision.pod).collect::<Vec<_>>(), ["default/pod-of-east"]);
    let verified = client.verify(Default::default()).await.unwrap().clusters;
    assert_eq!(verified.iter().map(|cluster| &cluster.cluster).collect::<Vec<_>>(), ["east"]);

    let offer = |names: &[&str], selector: &str| {
        let names = names.iter().map(|name| name.to_string()).collect();
        let clusters = Some(ClusterChoice { names, selector: selector.into(), ..Default::default() });
        client.schedule(ScheduleRequest { clusters, manifests: manifests(pod("p")), ..Default::default() })
    };
    assert_eq!(offer(&["east", "west"], "").await.unwrap_err().code(), Code::PermissionDenied);
    let anywhere = offer(&[], "!no-such-label").await.unwrap();
    assert_eq!((anywhere.cluster.as_str(), anywhere.other_clusters.len()), ("east", 0));

    let put = every_rpc().into_iter().find(|rpc| rpc.name == "PutProfile").unwrap();
    let global = call(&server, &put.path, &[("authorization", &bearer(EASTERNER))], put.request("", None)).await;
    assert_eq!(global.code(), Code::PermissionDenied);
}

#[tokio::test]
async fn no_reply_denial_page_or_metric_names_a_cluster_beyond_the_caller() {
    const HIDDEN: &str = "skunkworks";
    let server = with_two_clusters(guarded()).await;
    let (admin, client) = (server.client(), client(&server, EASTERNER));
    server.apply_in(HIDDEN, node("a").gpus(1)).await;
    let config = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}";
    let config = Some(berth_client::manifest("config.yaml", config));
    let profile =
        admin.put_profile(PutProfileRequest { cluster: HIDDEN.into(), config }).await.unwrap().profile.unwrap();
    let jobs = [pod("in-east"), pod("elsewhere").gpus(1), pod("waits").gpus(2)];
    let offer = |job: &berth_tests::Pod| ScheduleRequest { queue: true, ..anywhere(job.clone()) };
    for job in &jobs {
        admin.schedule(offer(job)).await.unwrap();
    }

    let denial = client.get_profile(GetProfileRequest { version: Some(profile.version), ..Default::default() }).await;
    assert_eq!(denial.as_ref().unwrap_err().code(), Code::PermissionDenied);
    let mut said = format!("{denial:?}");
    for job in &jobs {
        said += &format!("{:?}", client.schedule(offer(job)).await);
    }
    let explain = ExplainRequest { cluster: "east".into(), pod: "in-east".into(), ..Default::default() };
    said += &format!("{:?}", client.explain(explain).await.unwrap());
    said += &format!("{:?}", client.list_decisions(Default::default()).await.unwrap());
    said += &format!("{:?}", client.list_fleet_jobs(Default::default()).await.unwrap());
    said += &format!("{:?}", client.list_profiles(Default::default()).await.unwrap());
    for path in ["/", "/clusters/east/pods/default/in-east", "/queue", "/history", "/metrics"] {
        let page = server.get(path).token(&token(EASTERNER)).await;
        assert_eq!(page.status, 200, "{path}");
        said += &page.body;
    }
    // The cluster that has one of the jobs now fails, with an error that names it.
    let vanish = format!("UPDATE berth.fleet_jobs SET cluster = '{HIDDEN}-2' WHERE cluster = '{HIDDEN}'");
    server.database().execute(&vanish).await;
    let impatient = server.client_builder().token(token(EASTERNER)).retry_for(Duration::ZERO).build().unwrap();
    said += &format!("{:?}", impatient.schedule(offer(&jobs[1])).await);

    assert!(!said.contains(HIDDEN), "{said}");
}

#[tokio::test]
async fn a_request_id_does_not_open_another_clusters_reply() {
    let server = with_two_clusters(guarded()).await;
    let clusters = Some(ClusterChoice { selector: "!no-such-label".into(), ..Default::default() });
    server.apply_in("west", node("gpu").gpus(1)).await;
    let offered = ScheduleRequest {
        clusters,
        manifests: manifests(pod("p").gpus(1)),
        request_id: "1".into(),
        ..Default::default()
    };
    let named = ScheduleRequest { cluster: "west".into(), clusters: None, request_id: "2".into(), ..offered.clone() };
    for request in [offered, named] {
        assert_eq!(server.client().schedule(request.clone()).await.unwrap().cluster, "west");
        let repeated = client(&server, EASTERNER).schedule(request).await;
        assert_eq!(repeated.unwrap_err().code(), Code::PermissionDenied);
    }
}

#[tokio::test]
async fn a_forwarded_call_keeps_its_caller_and_cannot_be_claimed_by_a_client() {
    let database = Database::fresh().await;
    let replicas =
        [with_two_clusters(guarded().database(&database)).await, guarded().database(&database).start().await];

    // Whichever owns the cluster, the call through the other one is forwarded.
    for (index, replica) in replicas.iter().enumerate() {
        let manifests = manifests(pod(&format!("p{index}")));
        let request = ScheduleRequest { cluster: "east".into(), manifests, ..Default::default() };
        client(replica, EASTERNER).schedule(request.clone()).await.unwrap();
        let refused = client(replica, EASTERNER).schedule(ScheduleRequest { cluster: "west".into(), ..request }).await;
        assert_eq!(refused.unwrap_err().code(), Code::PermissionDenied);
    }
    assert_eq!(database.count("SELECT count(*) FROM berth.decisions WHERE caller = 'easterner'").await, 2);
    let forwards = "berth_stage_duration_seconds_count{stage=\"forward\"}";
    assert!(replicas[0].metric(forwards).await + replicas[1].metric(forwards).await > 0.0);

    let (schedule, peer) = ("/berth.v1.SchedulerService/Schedule", "/berth.internal.Peer/Schedule");
    let as_admin = ("berth-on-behalf-of", "admin");
    for (path, headers, expected) in [
        (schedule, &[as_admin][..], Code::Unauthenticated),
        (schedule, &[as_admin, ("authorization", &bearer("agent"))], Code::Unauthenticated),
        (peer, &[], Code::Unauthenticated),
        (peer, &[("authorization", &bearer("admin"))], Code::PermissionDenied),
        ("/berth.v1.SchedulerService/Unheard", &[("authorization", &bearer("admin"))], Code::PermissionDenied),
        ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", &[], Code::Unauthenticated),
        ("/grpc.health.v1.Health/Check", &[], Code::Ok),
    ] {
        assert_eq!(call(&replicas[0], path, headers, Vec::new()).await.code(), expected, "{path} with {headers:?}");
    }
}

#[tokio::test]
async fn web_pages_are_for_audit_readers_of_the_cluster() {
    let server = with_two_clusters(guarded()).await;
    let decision = format!("/decisions/{}", server.history("west").await[0].id);
    let of_west = [
        "/clusters/west",
        "/clusters/west/queue",
        "/clusters/west/nodes/a",
        "/clusters/west/podgroups",
        "/clusters/west/pods/default/pod-of-west",
        "/history?cluster=west",
        &decision,
    ];
    for path in of_west {
        let status = async |caller| server.get(path).token(&token(caller)).await.status;
        assert_eq!(server.get(path).await.status, 401, "{path}");
        let statuses =
            [status("audit-reader").await, status("scheduler").await, status("agent").await, status(EASTERNER).await];
        assert_eq!(statuses, [200, 403, 403, 403], "{path}");
    }
    for path in ["/", "/history"] {
        let page = server.get(path).token(&token(EASTERNER)).await;
        assert!(page.body.contains("east") && !page.body.contains("west"), "{path}: {}", page.body);
    }

    assert!(server.get("/").await.headers["www-authenticate"].starts_with("Basic"));
    // "me:s3cret-token-of-admin", as a browser sends it.
    let page = server.get("/").header("authorization", "Basic bWU6czNjcmV0LXRva2VuLW9mLWFkbWlu").await;
    assert_eq!(page.status, 200);
    assert!(page.headers["content-security-policy"].starts_with("default-src 'none'"));
    for open in ["/healthz", "/readyz", "/metrics"] {
        let page = server.get(open).await;
        assert!(page.status == 200 && !page.body.contains("west"), "{open}");
    }
}

#[tokio::test]
async fn on_loopback_a_foreign_host_header_is_refused() {
    let server = Server::start().await;
    for (host, status) in [
        ("localhost:7421", 200),
        ("127.0.0.1", 200),
        ("[::1]:7421", 200),
        ("rebound.example", 403),
        ("localhost.example", 403),
        ("127.0.0.1.example:7421", 403),
        ("", 403),
    ] {
        assert_eq!(server.get("/").header("host", host).await.status, status, "{host}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn listening_beyond_loopback_without_authentication_needs_a_flag() {
    // Linux refuses the wildcard for a port that is taken on loopback, so even a permitted server never listens.
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("0.0.0.0:{}", taken.local_addr().unwrap().port());
    for flag in ["--listen", "--http-listen"] {
        let listening = |builder: ServerBuilder| builder.args([flag, &address]);
        let refusal = listening(Server::builder()).refusal().await;
        assert!(refusal.contains("--allow-unauthenticated") && refusal.contains(flag), "{refusal}");
        for permitted in [Server::builder().args(["--allow-unauthenticated"]), guarded()] {
            let refusal = listening(permitted).refusal().await;
            assert!(refusal.contains(&format!("cannot listen on {address}")), "{refusal}");
        }
    }
}

#[tokio::test]
async fn a_confined_reader_sees_no_verdict_about_another_cluster() {
    let server = with_two_clusters(guarded()).await;
    let clusters = ClusterChoice {
        names: vec!["east".into(), "west".into()],
        policy: ClusterPolicy::Ordered.into(),
        ..Default::default()
    };
    let request =
        ScheduleRequest { clusters: Some(clusters), manifests: manifests(pod("offered")), ..Default::default() };
    let id = server.client().schedule(request).await.unwrap().decisions.remove(0).id;
    for (caller, verdicts) in [("admin", 1), (EASTERNER, 0)] {
        let response = client(&server, caller).get_decision(GetDecisionRequest { id: id.clone() }).await.unwrap();
        assert_eq!(response.decision.unwrap().other_clusters.len(), verdicts, "{caller}");
    }
}

#[tokio::test]
async fn explain_gives_the_diagnosis_to_a_caller_that_may_not_read_history() {
    let server = guarded().start().await;
    server.apply((node("n").gpus(1), pod("lone").gpus(2), gang("train").members(1, pod("w").gpus(2)))).await;
    for job in ["pod/lone", "podgroup/train"] {
        let output = server.cli(["explain", job]).env("BERTH_TOKEN", token("scheduler")).run().await.success();
        assert!(output.stdout.contains("waits now"), "{}", output.stdout);
    }
}
