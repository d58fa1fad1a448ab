//! A large command's decisions share rows, and nothing that reads history can tell.

use super::*;

fn refused(name: &str, message: &str) -> Decision {
    let (pod, group) = (Some(Key::new("default", name)), Some(Key::new("default", "train")));
    Decision { pod, group, reason: Reason::GangCannotFit, message: message.into(), ..Decision::default() }
}

/// 1,102 decisions: 17 full blocks and part of another.
fn decisions() -> Vec<Decision> {
    let numbered = |numbers: std::ops::Range<u32>, message: &'static str| {
        numbers.map(move |number| refused(&format!("w-{number}"), message))
    };
    let spread = (0..300).map(|number| placed(&format!("p-{number:03}"), &format!("node-{}", number % 23)));
    let between = [placed("w-400", "a"), refused("w", "a \"quoted\", {braced} é"), refused("w-99999999999", "NULL")];
    numbered(0..400, "full").chain(between).chain(numbered(401..800, "over quota")).chain(spread).collect()
}

async fn written() -> (Writer, Vec<Decision>) {
    let mut writer = Writer::start().await;
    let entries = writer.entries([decisions(), vec![placed("w-7", "a")], decisions()]);
    writer.try_commit(&entries, &[]).await.unwrap();
    (writer, entries.into_iter().flat_map(|entry| entry.effects.decisions).collect())
}

async fn count(writer: &Writer, rows: &str) -> i64 {
    writer.database.count(&format!("SELECT count(*) FROM {rows}")).await
}

fn decided(records: impl IntoIterator<Item = Record>) -> Vec<Decision> {
    records.into_iter().map(|record| record.decision).collect()
}

/// Oldest first.
async fn paged(writer: &Writer, filter: Filter, page_size: usize) -> Vec<Decision> {
    let (filter, mut before, mut found) = (Filter { clusters: vec!["default".into()], ..filter }, None, vec![]);
    loop {
        let page = writer.store.history(&filter, before, page_size as _).await.unwrap();
        found.extend(decided(page.records));
        before = page.next;
        if before.is_none() {
            return found.into_iter().rev().collect();
        }
    }
}

#[tokio::test]
async fn pages_feeds_and_spans_give_every_decision_once_and_in_order() {
    let (writer, all) = written().await;
    assert_eq!((count(&writer, "berth.decision_blocks").await, count(&writer, "berth.decision_rows").await), (36, 1));
    assert_eq!(paged(&writer, Filter::default(), 133).await, all);

    let (mut cursor, mut fed) = (writer.store.oldest_cursor("default").await.unwrap(), vec![]);
    loop {
        let feed = writer.store.feed("default", &cursor, 133).await.unwrap();
        fed.extend(decided(feed.events.into_iter().map(|(_, record)| record)));
        cursor = feed.next;
        if feed.caught_up {
            break;
        }
    }
    assert_eq!(fed, all);

    for (first, last) in [(0, 0), (5, 5), (63, 64), (399, 402), (700, 1_200), (0, all.len() - 1)] {
        let span = writer.store.decisions("default", all[first].id.unwrap(), all[last].id.unwrap()).await.unwrap();
        assert_eq!(decided(span), all[first..=last]);
    }
}

#[tokio::test]
async fn searches_and_the_sql_view_see_into_blocks() {
    let (writer, all) = written().await;
    let those = |keep: &dyn Fn(&Decision) -> bool| all.iter().filter(|it| keep(it)).cloned().collect::<Vec<_>>();
    for name in ["w-0", "w-7", "w-63", "w-64", "w-400", "w-799", "w-800", "w-07", "w-", "w", "p-007"] {
        let pod = Some(Key::new("default", name));
        let expected = those(&|decision| decision.pod == pod);
        assert_eq!(paged(&writer, Filter { pod, ..Filter::default() }, 1).await, expected, "{name}");
        let in_view = count(&writer, &format!("berth.decisions WHERE pod = 'default/{name}'")).await;
        assert_eq!(in_view as usize, expected.len(), "{name}");
    }
    for name in ["a", "node-1", "node-22", "node-23"] {
        let expected = those(&|decision| decision.node.as_deref() == Some(name));
        assert_eq!(
            paged(&writer, Filter { node: Some(name.into()), ..Filter::default() }, 5).await,
            expected,
            "{name}"
        );
    }
    let group = Filter { group: Some(Key::new("default", "train")), ..Filter::default() };
    assert_eq!(paged(&writer, group, 100).await, those(&|decision| decision.group.is_some()));
    assert_eq!(count(&writer, "(SELECT DISTINCT revision, position FROM berth.decisions) d").await as usize, all.len());
    assert_eq!(count(&writer, "berth.decisions WHERE message = 'over quota'").await, 2 * 399);
}

#[tokio::test]
async fn the_chain_covers_blocks_and_their_names() {
    for forgery in ["decision_blocks SET pods[2] = 'default/other'", "block_names SET endings = ''"] {
        let (writer, all) = written().await;
        let sound = writer.store.verify_chain("default").await.unwrap();
        assert_eq!((sound.problems, sound.decisions as usize), (vec![], all.len()));
        writer.sql(&format!("UPDATE berth.{forgery} WHERE revision = 3")).await;
        assert_eq!(writer.store.verify_chain("default").await.unwrap().problems.len(), 1, "{forgery}");
    }
}

#[tokio::test]
async fn retention_removes_blocks_and_keeps_the_placements_that_stand() {
    let (mut writer, _) = written().await;
    let released = |number| Decision { outcome: Outcome::Released, ..placed(&format!("p-{number:03}"), "a") };
    writer.commit([(0..100).map(released).collect(), vec![released(100)]]).await;
    let standing = 2 + 300 - 101;
    assert_eq!(count(&writer, "berth.placements").await, standing);

    writer.commit([vec![placed("last", "a")]]).await;
    writer.store.prune("default", Time(6 * SECOND), Time(6 * SECOND)).await.unwrap();
    assert_eq!((count(&writer, "berth.decision_blocks").await, count(&writer, "berth.block_names").await), (0, 0));
    assert_eq!(count(&writer, "berth.placements").await, standing + 1);
}
