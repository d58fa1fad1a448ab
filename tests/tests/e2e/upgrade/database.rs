use std::collections::HashSet;
use std::mem::discriminant;

use berth_engine::{Changes, Command, ENGINE_VERSION, Job, Kind, Object, PodState as State};
use berth_store::format::Json;
use berth_store::{AsOf, Origin, Store};
use berth_tests::{placed, pod};

use super::write_fixture::request_with_an_id;
use super::*;

#[tokio::test]
async fn every_kind_of_record_loads_from_the_releases_log_and_from_its_checkpoint() {
    let store = Store::connect(&released_database().await.url()).await.unwrap();
    assert!(store.existing_cluster("pruned").await.unwrap().pruned_through > 0);
    for cluster in ["default", "pruned"] {
        let loaded = store.load(cluster, AsOf::Now).await.unwrap().cluster;
        assert_eq!(loaded.check(), [""; 0]);
        let Changes { objects, pods, statuses, holds, .. } = loaded.snapshot();

        let kinds: HashSet<Kind> = objects.iter().map(|object| object.reference().kind).collect();
        let states: HashSet<_> = pods.iter().map(|record| discriminant(&record.state)).collect();
        assert_eq!((kinds.len(), states.len(), statuses.len()), (18, 6, 3), "{cluster}");
        assert!(objects.iter().any(|object| matches!(object, Object::PodGroup(group) if group.topology.is_some())));
        assert!(matches!(&holds[..], [(Job::Gang(group), Some(_))] if group.name == "big"));

        let state = |name| &pods.iter().find(|record| record.pod.key.name == name).unwrap().state;
        assert_eq!(state("web").assignment().unwrap().allocations.len(), 2);
        assert!(matches!(state("urgent"), State::Nominated(_, waiting) if waiting.victims[0].name == "victim"));
    }
}

#[tokio::test]
async fn every_line_that_the_release_stored_but_its_holds_is_written_again_byte_for_byte() {
    let mut connection = released_database().await.connect().await;
    let sql = "SELECT entries FROM berth.batches UNION ALL SELECT records FROM berth.checkpoint_chunks";
    let mut commands = HashSet::new();
    for frames in sqlx::query_scalar::<_, Vec<u8>>(sql).fetch_all(&mut connection).await.unwrap() {
        for line in String::from_utf8(zstd::decode_all(&frames[..]).unwrap()).unwrap().lines() {
            // Format 2 has another record for a hold.
            if line.contains(r#""hold":"#) {
                assert!(serde_json::from_str::<Json<Changes>>(line).unwrap().0.clears_holds);
                continue;
            }
            let written = if line.starts_with('[') {
                let (origin, Json(command)): (Origin, Json<Command>) = serde_json::from_str(line).unwrap();
                commands.insert(discriminant(&command));
                serde_json::to_string(&(origin, Json(&command)))
            } else {
                serde_json::to_string(&Json(&serde_json::from_str::<Json<Changes>>(line).unwrap().0))
            };
            assert_eq!(written.unwrap(), line);
        }
    }
    assert_eq!(commands.len(), 9, "the release has nine kinds of command");
}

/// The fixture's clusters are cordoned. Today's version says so of a waiting job, where the release gave its last refusal.
fn put_back_last_refusals(today: &mut serde_json::Value, released: &serde_json::Value) {
    use serde_json::Value::{Array, Object, String};
    match today {
        String(text) if text.starts_with("The cluster is cordoned") => today.clone_from(released),
        Array(items) => items.iter_mut().enumerate().for_each(|(at, it)| put_back_last_refusals(it, &released[at])),
        Object(fields) => fields.iter_mut().for_each(|(key, it)| put_back_last_refusals(it, &released[key])),
        _ => {}
    }
}

#[tokio::test]
async fn the_releases_database_lists_and_verifies_as_it_did_under_the_release() {
    let released = Server::builder().binary(released_binary()).database(&released_database().await).start().await;
    // The fixture's time limits have passed. The release stops them in a cordoned cluster, and today's version only if
    // it cannot write. The pause lets it report ready first.
    let frozen = released_database().await;
    let refuse = "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN PERFORM pg_sleep(2); RAISE 'No space left on device' USING ERRCODE = '53100'; END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON berth.batches EXECUTE FUNCTION refuse()";
    frozen.execute(refuse).await;
    let today = Server::builder().database(&frozen).start().await;

    let of_a_cluster = ["get nodes", "get pods", "get podgroups", "get quotas", "get queue", "profile get"];
    let of_each =
        ["default", "pruned"].into_iter().flat_map(|name| of_a_cluster.map(|it| format!("{it} --cluster {name}")));
    let of_all = ["history --all-clusters --all-outcomes --limit all", "get fleetjobs", "profile list", "verify"];
    for command in of_each.chain(of_all.map(String::from)) {
        let answer =
            async |server| ask_with_released_client(server, &format!("{command} -o json")).await.success().json();
        let (mut found, expected) = (answer(&today).await, answer(&released).await);
        put_back_last_refusals(&mut found, &expected);
        assert_eq!(found, expected, "{command}");
    }

    let outcomes: HashSet<_> = today.history("default").await.iter().map(|decision| decision.outcome).collect();
    assert!(outcomes.is_superset(&RELEASED_OUTCOMES.iter().copied().collect()), "{outcomes:?}");
    assert_eq!(today.client().list_fleet_jobs(Default::default()).await.unwrap().jobs.len(), 1);
    for view in ["decisions", "placements", "chain"] {
        let digest = format!("SELECT sum(hashtext(row::text)) FROM berth.{view} row");
        assert_eq!(today.database().count(&digest).await, released.database().count(&digest).await, "{view}");
    }
}

#[tokio::test]
async fn every_decision_of_the_release_is_explained_or_said_to_be_of_an_older_engine() {
    let server = server_on_released_database().await;
    let (mut with_verdicts, mut discrepancies) = (0, Vec::new());
    for cluster in CLUSTERS {
        for decision in server.history(cluster).await {
            let ExplainResponse { decision: explained, discrepancy, nodes, .. } = explain(&server, &decision).await;
            discrepancies.extend((!discrepancy.is_empty()).then_some(discrepancy));
            assert_eq!(explained, Some(decision));
            with_verdicts += usize::from(!nodes.is_empty());
        }
    }
    assert!(with_verdicts >= 10, "{with_verdicts}");
    // A hold is now planned by a command of its own.
    let expected = format!(
        "Engine version 1 decided default/big RoomHeld. \
         Today's engine, version {ENGINE_VERSION}, gives no such decision. The record stands."
    );
    assert_eq!(discrepancies, [expected]);
}

#[tokio::test]
async fn work_goes_on_where_the_release_left_it() {
    let server = server_on_released_database().await;
    let once = server.history("default").await.into_iter().find(|decision| decision.pod == "default/once").unwrap();
    for command in ["cluster set default --uncordon", "release pod/once", "delete pod/victim", "release podgroup/train"]
    {
        server.cli(command.split(' ')).run().await.success();
    }
    server.apply_in("west", berth_tests::node("huge").gpus(32)).await;

    assert_eq!(server.client().schedule(request_with_an_id()).await.unwrap().decisions[0].id, once.id);
    for (cluster, name) in
        [("default", "default/urgent"), ("default", "default/big-worker-0"), ("west", "default/roams")]
    {
        let is_placed = async || placed(&server.history(cluster).await).iter().any(|(pod, _)| *pod == name);
        berth_tests::eventually(name, is_placed).await;
    }
    assert_eq!(placed(&server.schedule(pod("new")).await).len(), 1);
    server.verify().await;
}
