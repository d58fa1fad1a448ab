use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use berth_store::format::FORMAT;
use berth_tests::{eventually, gang, manifests, node, pod};
use futures::future::join_all;

use super::*;

const NAMES: [&str; 3] = ["c0", "c1", "c2"];
/// Long enough that a busy machine does not make a replica look dead.
const LEASE: [&str; 2] = ["--lease-duration", "20s"];

async fn released_replica(database: &Database) -> Server {
    Server::builder().binary(released_binary()).database(database).args(LEASE).start().await
}

async fn owners(server: &Server) -> BTreeSet<String> {
    let clusters = server.client().list_clusters(Default::default()).await.unwrap().clusters;
    clusters.into_iter().map(|cluster| cluster.holder).collect()
}

async fn current_format(database: &Database) -> i64 {
    database.count("SELECT format::bigint FROM berth.current_format").await
}

/// Callers that keep scheduling through both replicas.
#[derive(Default)]
struct Load {
    answers: RefCell<Vec<Decision>>,
    calls: [Cell<usize>; 2],
    stopped: Cell<bool>,
}

impl Load {
    async fn run(&self, replica: usize, client: berth_client::Client) {
        while !self.stopped.get() {
            let call = self.calls[replica].get();
            let (name, cluster) = (format!("job-{replica}-{call}"), NAMES[call % NAMES.len()].into());
            let request = if call % 4 == 3 {
                let clusters = Some(ClusterChoice { names: NAMES.map(String::from).into(), ..Default::default() });
                ScheduleRequest { clusters, manifests: manifests(pod(&name)), ..Default::default() }
            } else {
                ScheduleRequest {
                    cluster,
                    manifests: manifests(gang(&name).members(2, pod("m"))),
                    ..Default::default()
                }
            };
            let queued = ScheduleRequest { queue: true, ..request };
            let decisions = client.schedule(queued).await.unwrap().decisions;
            self.answers.borrow_mut().extend(decisions.into_iter().filter(|it| it.outcome() == Outcome::Placed));
            self.calls[replica].set(call + 1);
        }
    }

    /// Waits until each replica has answered every kind of call for every cluster.
    async fn goes_on(&self) {
        let wanted = [0, 1].map(|replica| self.calls[replica].get() + 13);
        eventually("calls are answered", async || (0..2).all(|replica| self.calls[replica].get() >= wanted[replica]))
            .await;
    }

    /// Every job was placed once, and every answer still stands.
    async fn assert_nothing_is_lost(&self, server: &Server) {
        let pods_of = |calls: usize| 2 * calls - calls / 4;
        let submitted: usize = self.calls.iter().map(|calls| pods_of(calls.get())).sum();
        let pods = eventually("every pod is in a cluster", async || {
            let pods = join_all(NAMES.map(|name| server.pods(name))).await.concat();
            (pods.len() >= submitted).then_some(pods)
        });
        let pods: BTreeSet<_> = pods.await.into_iter().map(|pod| (pod.pod, pod.node)).collect();
        let history = join_all(NAMES.map(|name| server.history(name))).await.concat();
        let placements: Vec<_> = history.iter().filter(|decision| decision.outcome() == Outcome::Placed).collect();
        assert_eq!((pods.len(), placements.len()), (submitted, submitted));
        for answer in self.answers.take() {
            assert!(placements.iter().any(|it| (&it.id, &it.pod) == (&answer.id, &answer.pod)), "{answer:?}");
            assert!(pods.contains(&(answer.pod.clone(), answer.node.clone())), "{answer:?}");
        }
        server.verify().await;
    }
}

/// Upgrades two replicas of the release under load. `halfway` sees the upgraded replica and the other.
async fn upgrade_under_load(halfway: impl AsyncFnOnce(&Server, &Server)) {
    let database = Database::fresh().await;
    let (mut first, mut second) = (released_replica(&database).await, released_replica(&database).await);
    for name in NAMES {
        first.apply_in(name, ["a", "b"].map(|name| node(name).resource("pods", "100000"))).await;
    }

    let load = Load::default();
    let calling = join_all([load.run(0, first.client()), load.run(1, second.client())]);
    let upgrading = async {
        load.goes_on().await;
        first.upgrade().await;
        load.goes_on().await;
        halfway(&first, &second).await;
        load.goes_on().await;
        second.upgrade().await;
        load.goes_on().await;
        load.stopped.set(true);
    };
    tokio::join!(calling, upgrading);

    load.assert_nothing_is_lost(&first).await;
    assert_eq!(current_format(&database).await, i64::from(FORMAT));
}

#[tokio::test]
async fn two_replicas_are_upgraded_under_load_with_nothing_lost_and_the_first_only_forwards_meanwhile() {
    let halfway = async |upgraded: &Server, released: &Server| {
        // Even a cluster that it creates goes to the older replica.
        upgraded.apply_in("new", node("a")).await;
        assert_eq!(owners(upgraded).await, [released.address().to_owned()].into());
        assert_eq!(upgraded.metric(r#"berth_lease_changes_total{change="acquired"}"#).await, 0.0);
        assert_eq!(current_format(upgraded.database()).await, i64::from(FORMAT - 1));
        assert!(upgraded.logs().contains("standing by"));
        released.verify().await;
    };
    upgrade_under_load(halfway).await;
}

#[tokio::test]
async fn an_older_replica_that_wakes_after_a_newer_one_took_over_turns_unready_and_says_why() {
    let database = Database::fresh().await;
    let released = Server::builder().binary(released_binary()).database(&database).start().await;
    released.apply(node("a")).await;
    let upgraded = Server::builder().database(&database).start().await;

    released.signal(berth_tests::Signal::SIGSTOP);
    assert_eq!(upgraded.schedule(pod("job")).await[0].outcome(), Outcome::Placed);
    released.signal(berth_tests::Signal::SIGCONT);

    eventually("it says why", async || released.logs().contains("upgrade berth") && !released.is_ready().await).await;
    assert_eq!(owners(&upgraded).await, [upgraded.address().to_owned()].into());
    upgraded.verify().await;
}

#[tokio::test]
async fn the_release_does_not_start_again_on_a_migrated_database() {
    let upgraded = Server::start().await;
    let refusal = Server::builder().binary(released_binary()).database(upgraded.database()).refusal().await;
    assert!(refusal.contains("schema version 5"), "{refusal}");
}

#[tokio::test]
async fn a_server_does_not_start_on_a_database_of_a_newer_format() {
    let mut server = Server::start().await;
    server.stop().await;
    server.database().execute("UPDATE berth.current_format SET format = format + 1").await;
    let refusal = Server::builder().database(server.database()).refusal().await;
    assert!(refusal.contains(&format!("reads only up to format {FORMAT}: upgrade berth")), "{refusal}");
}

#[tokio::test]
async fn a_cluster_with_records_of_a_newer_format_is_refused_and_the_others_are_served() {
    let mut server = Server::start().await;
    server.apply_in("ahead", node("a")).await;
    server.stop().await;
    server.database().execute("UPDATE berth.batches SET format = format + 1").await;
    server.restart().await;

    let request = ScheduleRequest { cluster: "ahead".into(), manifests: manifests(pod("job")), ..Default::default() };
    let refusal = server.client().schedule(request).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::FailedPrecondition);
    assert!(refusal.to_string().contains(&format!("stored in format {}", FORMAT + 1)), "{refusal}");
    assert_eq!(server.schedule((node("a"), pod("job"))).await[0].outcome(), Outcome::Placed);
}
