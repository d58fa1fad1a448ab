use berth_store::{Error, PassedOver};

use super::*;

/// A batch that travels in one statement, and one that needs COPY.
const SIZES: [usize; 2] = [2, 500];

#[tokio::test]
async fn every_field_of_a_decision_comes_back_as_it_went_in() {
    let full = Decision {
        id: None,
        outcome: Outcome::Nominated,
        reason: Reason::Preemption,
        pod: Some(Key::new("team", "worker")),
        uid: "uid-1".into(),
        group: Some(Key::new("team", "train")),
        node: Some("a".into()),
        message: "'; DROP TABLE \"x\"\n\\ \0 é".into(),
        victims: vec![Key::new("other", "low")],
        preemptor: Some(Key::new("team", "boss")),
        candidates: vec![
            Candidate {
                node: "a".into(),
                total: 390,
                scores: vec![("TaintToleration".into(), 300), ("NodeResourcesFit".into(), 90)],
            },
            Candidate { node: "b".into(), total: 80, scores: vec![("NodeResourcesFit".into(), 80)] },
        ],
        feasible_nodes: 2,
        rejections: [("Insufficient cpu".into(), 3)].into(),
        expires: Some(Time(99)),
        allocations: vec![berth_engine::Allocation::Volume(VolumeBinding { claim: "data".into(), volume: None })],
        phase: Some(GroupPhase::Running),
        verdicts: None,
        terms: Some(Box::new(PodTerms { priority: 5, queue: "vision".into(), ..PodTerms::default() })),
    };
    let mut writer = Writer::start().await;
    for size in SIZES {
        let mut entries = writer.entries([vec![full.clone(); size]]);
        let entry = &mut entries[0];
        let (caller, trace_id, request_id) = ("ann".into(), "abc".into(), "r-1".into());
        entry.origin = Origin { profile_version: 3, caller, trace_id, request_id, ..entry.origin };
        entry.passed_over = vec![passed_over("west")];
        writer.try_commit(&entries, &[]).await.unwrap();

        let entry = &entries[0];
        let decision = entry.effects.decisions.last().unwrap();
        let record = writer.store.decision("default", decision.id.unwrap()).await.unwrap().unwrap();
        assert_eq!(
            (&record.decision, &record.origin, &record.passed_over),
            (decision, &entry.origin, &entry.passed_over)
        );
    }
    assert_eq!(writer.store.verify_chain("default").await.unwrap().problems, [""; 0]);
}

fn passed_over(cluster: &str) -> PassedOver {
    PassedOver { cluster: cluster.into(), loss: berth_store::Loss::NoFit, message: "full".into() }
}

#[tokio::test]
async fn an_owner_whose_lease_was_acquired_again_writes_nothing() {
    let mut writer = Writer::start().await;
    writer.store.acquire("default", &writer.replica, LONG).await.unwrap().unwrap();
    for size in SIZES {
        let refusal = writer.try_commit(&writer.entries([many_placed(size)]), &[]).await;
        assert!(matches!(refusal, Err(Error::Fenced)), "{refusal:?}");
    }
    assert_eq!(writer.database.count("SELECT count(*) FROM berth.decisions").await, 0);
}

#[tokio::test]
async fn a_commit_waits_for_the_disk_even_where_that_is_turned_off() {
    let database = Database::fresh().await;
    let lax = format!("ALTER DATABASE {} SET synchronous_commit = off", database.name());
    sqlx::raw_sql(sqlx::AssertSqlSafe(lax)).execute(&mut database.connect().await).await.unwrap();
    let mut writer = Writer::of(&database, "default").await;
    let note_the_setting_at_commit = "
        CREATE TABLE public.seen (setting text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN INSERT INTO public.seen SELECT current_setting('synchronous_commit'); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER note AFTER INSERT ON berth.batches INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION note()";
    writer.sql(note_the_setting_at_commit).await;
    for size in SIZES {
        writer.commit([many_placed(size)]).await;
    }
    assert_eq!(database.count("SELECT count(*) FROM public.seen WHERE setting = 'on'").await, 2);
}

#[tokio::test]
async fn a_batch_must_continue_the_stored_head() {
    let mut writer = Writer::start().await;
    let before = writer.head;
    writer.commit([many_placed(1)]).await;
    let same_revision_of_another_history = Head { hash: [1; 32], ..writer.head };

    for head in [before, same_revision_of_another_history] {
        writer.head = head;
        let refusal = writer.try_commit(&writer.entries([many_placed(1)]), &[]).await;
        assert!(matches!(refusal, Err(Error::Diverged)), "{refusal:?}");
    }
}

#[tokio::test]
async fn a_request_id_that_another_cluster_has_is_named_and_nothing_is_written() {
    let mut east = Writer::start().await;
    let mut west = Writer::of(&east.database, "west").await;
    east.try_commit(&east.entries([many_placed(1)]), &[Claim::Request(request("taken", 1))]).await.unwrap();

    for size in SIZES {
        let claims = ["free", "taken"].map(|id| Claim::Request(request(id, 1)));
        let refusal = west.try_commit(&west.entries([many_placed(size)]), &claims).await;
        assert!(matches!(&refusal, Err(Error::ClaimsLost(ids)) if ids == &["taken"]), "{refusal:?}");
    }
    assert_eq!(west.store.requests(&["free", "taken"]).await.unwrap(), [request("taken", 1)]);
    assert_eq!(west.store.existing_cluster("west").await.unwrap().head.revision, 0);
    assert_eq!(west.records(Filter::default()).await, []);
}

#[tokio::test]
async fn a_batch_without_entries_claims_its_ids_and_leaves_the_head() {
    let mut writer = Writer::start().await;
    let before = writer.head;
    writer.try_commit(&[], &[Claim::Request(request("idle", 0))]).await.unwrap();

    assert_eq!(writer.store.existing_cluster("default").await.unwrap().head, before);
    assert_eq!(writer.store.requests(&["idle"]).await.unwrap(), [request("idle", 0)]);
}

#[tokio::test]
async fn the_chain_finds_what_was_altered_added_or_removed() {
    let copy_of_a_row = "CREATE TEMP TABLE forged AS SELECT * FROM berth.decision_rows LIMIT 1";
    let tamperings = [
        ("UPDATE berth.decision_rows SET node = 'b' WHERE revision = 3".into(), "revisions 3 to 4 do not match"),
        ("UPDATE berth.decision_rows SET caller = 'x' WHERE revision = 6".into(), "revisions 5 to 6 do not match"),
        ("DELETE FROM berth.decision_rows WHERE (revision, position) = (2, 1)".into(), "revisions 1 to 2 do not match"),
        ("UPDATE berth.batches SET entries = entries || 'x' WHERE last_revision = 4".into(), "revisions 3 to 4"),
        ("DELETE FROM berth.batches WHERE last_revision = 4".into(), "jumps from revision 2 to 5"),
        ("DELETE FROM berth.batches WHERE last_revision = 6".into(), "ends at revision 4"),
        (
            format!("{copy_of_a_row}; UPDATE forged SET position = 9; INSERT INTO berth.decision_rows TABLE forged"),
            "1 to 2",
        ),
        (
            format!("{copy_of_a_row}; UPDATE forged SET revision = 9; INSERT INTO berth.decision_rows TABLE forged"),
            "past",
        ),
    ];
    let mut writer = Writer::start().await;
    for _ in 0..3 {
        writer.commit([many_placed(2), many_placed(2)]).await;
    }
    let sound = writer.store.verify_chain("default").await.unwrap();
    assert_eq!((sound.problems.len(), sound.batches, sound.decisions, sound.head), (0, 3, 12, writer.head));
    writer.sql("CREATE TABLE log AS TABLE berth.batches; CREATE TABLE records AS TABLE berth.decision_rows").await;

    for (tampering, finding) in tamperings {
        writer.sql(&tampering).await;
        let problems = writer.store.verify_chain("default").await.unwrap().problems;
        assert!(problems.len() == 1 && problems[0].contains(finding), "{tampering}: {problems:?}");
        let undo = "DELETE FROM berth.batches; INSERT INTO berth.batches TABLE log;
                    DELETE FROM berth.decision_rows; INSERT INTO berth.decision_rows TABLE records";
        writer.sql(undo).await;
    }
}
