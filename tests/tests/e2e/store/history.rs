use berth_store::{Cursor, Error};

use super::*;

fn second(number: i64) -> Option<Time> {
    Some(Time(number * SECOND))
}

#[tokio::test]
async fn each_filter_finds_its_decisions_newest_first() {
    let mut writer = Writer::start().await;
    let member = |pod, node| Decision { group: Some(Key::new("default", "train")), ..placed(pod, node) };
    let foreign = Decision { pod: Some(Key::new("team", "p4")), ..placed("p4", "b") };
    writer.commit([vec![placed("p1", "a")], vec![member("p2", "a"), member("p3", "b")]]).await;
    let mut entries = writer.entries([vec![foreign], vec![released("p1", "a")]]);
    entries[0].origin.caller = "ann".into();
    entries[1].origin.request_id = "r-4".into();
    writer.try_commit(&entries, &[Claim::Request(request("r-4", 4))]).await.unwrap();

    let all = Filter::default;
    let train = || Some(Key::new("default", "train"));
    let cases: [(Filter, &[&str]); 14] = [
        (all(), &["p1", "p4", "p3", "p2", "p1"]),
        (Filter { pod: Some(Key::new("default", "p1")), ..all() }, &["p1", "p1"]),
        (Filter { pod: Some(Key::new("default", "p4")), ..all() }, &[]),
        (Filter { group: train(), ..all() }, &["p3", "p2"]),
        (Filter { node: Some("b".into()), ..all() }, &["p4", "p3"]),
        (Filter { group: train(), node: Some("a".into()), ..all() }, &["p2"]),
        (Filter { namespace: Some("team".into()), ..all() }, &["p4"]),
        (Filter { outcomes: vec![Outcome::Released, Outcome::Expired], ..all() }, &["p1"]),
        (Filter { caller: Some("ann".into()), ..all() }, &["p4"]),
        (Filter { request_id: Some("r-4".into()), ..all() }, &["p1"]),
        (Filter { request_id: Some("' OR true --".into()), ..all() }, &[]),
        (Filter { since: second(2), until: second(4), ..all() }, &["p4", "p3", "p2"]),
        (Filter { since: second(5), ..all() }, &[]),
        (Filter { node: Some("a".into()), since: Some(Time(i64::MIN)), until: second(3), ..all() }, &["p2", "p1"]),
    ];
    for (filter, pods) in cases {
        assert_eq!(writer.pods_found(filter.clone()).await, pods, "{filter:?}");
    }
}

#[tokio::test]
async fn pages_across_clusters_neither_skip_nor_repeat_while_decisions_arrive() {
    let mut east = Writer::start().await;
    let mut west = Writer::of(&east.database, "west").await;
    for writer in [&mut east, &mut west] {
        writer.commit([many_placed(4), many_placed(1)]).await;
        writer.commit([many_placed(3)]).await;
    }
    for node in [None, Some("a".to_owned())] {
        let filter = Filter { clusters: vec!["default".into(), "west".into()], node, ..Filter::default() };
        let whole = east.store.history(&filter, None, 1000).await.unwrap();
        assert!(whole.records.len() >= 16 && whole.records.is_sorted_by_key(|record| -record.origin.time.0));

        let mut page = east.store.history(&filter, None, 3).await.unwrap();
        let mut paged = page.records;
        while page.next.is_some() {
            west.commit([many_placed(1)]).await;
            page = east.store.history(&filter, page.next, 3).await.unwrap();
            paged.append(&mut page.records);
        }
        assert_eq!(paged, whole.records);
    }
}

#[tokio::test]
async fn the_feed_resumes_from_any_cursor_without_a_gap() {
    let mut writer = Writer::start().await;
    let start = Cursor::at(&writer.head);
    writer.commit([many_placed(3), Vec::new()]).await;
    writer.commit([many_placed(2)]).await;

    let whole = writer.store.feed("default", &start, 100).await.unwrap();
    assert_eq!((whole.events.len(), whole.next, whole.caught_up), (5, Cursor::at(&writer.head), true));
    for (seen, (cursor, _)) in whole.events.iter().enumerate() {
        let rest = writer.store.feed("default", &cursor.to_string().parse().unwrap(), 2).await.unwrap();
        assert_eq!(rest.events, whole.events[seen + 1..5.min(seen + 3)]);
    }
    assert_eq!(writer.store.feed("default", &whole.next, 2).await.unwrap().events, []);
}

#[tokio::test]
async fn a_cursor_from_a_history_that_a_restore_undid_has_expired() {
    let mut writer = Writer::start().await;
    writer.commit([many_placed(1)]).await;
    let backed_up = writer.head;
    writer.sql("CREATE TABLE backup AS TABLE berth.heads").await;
    writer.commit([many_placed(1)]).await;
    let undone = Cursor::at(&writer.head);
    let restore = "DELETE FROM berth.heads; INSERT INTO berth.heads TABLE backup;
                   DELETE FROM berth.batches WHERE last_revision > 1; DELETE FROM berth.decision_rows WHERE revision > 1";
    writer.sql(restore).await;
    assert!(matches!(writer.store.feed("default", &undone, 10).await, Err(Error::CursorExpired)));

    writer.head = backed_up;
    writer.commit([many_placed(2)]).await;
    assert!(matches!(writer.store.feed("default", &undone, 10).await, Err(Error::CursorExpired)));
    assert_eq!(writer.store.feed("default", &Cursor::at(&backed_up), 10).await.unwrap().events.len(), 2);
}

#[test]
fn any_text_is_a_cursor_that_round_trips_or_is_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    let parts = ["-", "-", "0", "7", "ff", "+", "é", "18446744073709551615", "4294967295", "\0"];
    let mut cursors = 0;
    for _ in 0..20_000 {
        let text: String = (0..random.usize(0..8)).map(|_| parts[random.usize(..parts.len())]).collect();
        if let Ok(cursor) = text.parse::<Cursor>() {
            assert_eq!(cursor.to_string().parse(), Ok(cursor));
            cursors += 1;
        }
    }
    assert!(cursors > 10);
}

#[tokio::test]
async fn the_views_show_decisions_and_the_placements_that_stand() {
    let mut writer = Writer::start().await;
    let candidates = vec![Candidate { node: "a".into(), total: 90, scores: vec![("NodeResourcesFit".into(), 90)] }];
    let evicted = Decision { outcome: Outcome::Evicted, message: "for the boss".into(), ..placed("leaving", "a") };
    writer
        .commit([vec![Decision { candidates, ..placed("stays", "a") }, placed("moves", "a"), placed("ends", "a")]])
        .await;
    writer
        .commit([vec![placed("leaving", "a"), released("moves", "a"), placed("moves", "b"), released("ends", "a")]])
        .await;
    writer.commit([vec![evicted]]).await;

    let mut sql = writer.database.connect().await;
    let placements = sqlx::query_scalar::<_, String>("SELECT pod || ' ' || node FROM berth.placements ORDER BY 1");
    assert_eq!(
        placements.fetch_all(&mut sql).await.unwrap(),
        ["default/leaving a", "default/moves b", "default/stays a"]
    );
    let scored = "SELECT count(*) FROM berth.decisions WHERE pod = 'default/stays'
                  AND candidates = '[{\"node\": \"a\", \"total\": 90, \"scores\": {\"NodeResourcesFit\": 90}}]'";
    assert_eq!(writer.database.count(scored).await, 1);
    let told = "SELECT count(*) FROM berth.decisions WHERE (outcome, message) = ('evicted', 'for the boss')";
    assert_eq!(writer.database.count(told).await, 1);
}
