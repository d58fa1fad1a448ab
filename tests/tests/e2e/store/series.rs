//! Alike refusals share a row, and nothing that reads history can tell.

use super::*;

fn refused(name: &str, message: &str) -> Decision {
    let (pod, group) = (Some(Key::new("default", name)), Some(Key::new("default", "train")));
    Decision { pod, group, reason: Reason::GangCannotFit, message: message.into(), ..Decision::default() }
}

/// Two series, among decisions that only look as if they could be in one.
fn decisions() -> Vec<Decision> {
    let numbered = |numbers: std::ops::Range<u32>, message: &'static str| {
        numbers.map(move |number| refused(&format!("w-{number}"), message))
    };
    let padded = (0..300).map(|number| refused(&format!("p-{number:03}"), "full"));
    let between = [placed("w-400", "a"), refused("w-99999999999", "full")];
    numbered(0..400, "full").chain(between).chain(numbered(401..800, "over quota")).chain(padded).collect()
}

async fn written() -> (Writer, Vec<Decision>) {
    let mut writer = Writer::start().await;
    let entries = writer.entries([decisions(), vec![placed("w-7", "a")], decisions()]);
    writer.try_commit(&entries, &[]).await.unwrap();
    (writer, entries.into_iter().flat_map(|entry| entry.effects.decisions).collect())
}

async fn count(writer: &Writer, rows: &str) -> i64 {
    let sql = sqlx::AssertSqlSafe(format!("SELECT count(*) FROM {rows}"));
    sqlx::query_scalar(sql).fetch_one(&mut writer.database.connect().await).await.unwrap()
}

fn decided(records: impl IntoIterator<Item = Record>) -> Vec<Decision> {
    records.into_iter().map(|record| record.decision).collect()
}

#[tokio::test]
async fn pages_feeds_and_spans_give_every_decision_once_and_in_order() {
    let (writer, all) = written().await;
    assert_eq!((count(&writer, "berth.decision_series").await, count(&writer, "berth.decision_rows").await), (4, 607));

    let (filter, mut before, mut paged) =
        (Filter { clusters: vec!["default".into()], ..Filter::default() }, None, vec![]);
    loop {
        let page = writer.store.history(&filter, before, 133).await.unwrap();
        paged.extend(decided(page.records));
        before = page.next;
        if before.is_none() {
            break;
        }
    }
    paged.reverse();
    assert_eq!(paged, all);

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

    for (first, last) in [(0, 0), (5, 5), (399, 402), (700, 1_200), (0, all.len() - 1)] {
        let span = writer.store.decisions("default", all[first].id.unwrap(), all[last].id.unwrap()).await.unwrap();
        assert_eq!(decided(span), all[first..=last]);
    }
}

#[tokio::test]
async fn a_search_by_pod_or_group_and_the_sql_view_see_into_a_series() {
    let (writer, all) = written().await;
    for name in ["w-0", "w-1", "w-7", "w-399", "w-400", "w-401", "w-799", "w-800", "w-07", "w-", "p-007"] {
        let pod = Some(Key::new("default", name));
        let expected: Vec<_> = all.iter().rev().filter(|decision| decision.pod == pod).cloned().collect();
        assert_eq!(decided(writer.records(Filter { pod, ..Filter::default() }).await), expected, "{name}");
        let in_view = count(&writer, &format!("berth.decisions WHERE pod = 'default/{name}'")).await;
        assert_eq!(in_view as usize, expected.len(), "{name}");
    }
    let group = Filter { group: Some(Key::new("default", "train")), ..Filter::default() };
    assert_eq!(writer.records(group).await.len(), all.len() - 3);
    assert_eq!(count(&writer, "(SELECT DISTINCT revision, position FROM berth.decisions) d").await as usize, all.len());
}

#[tokio::test]
async fn the_chain_covers_a_series_and_retention_removes_it() {
    let (mut writer, all) = written().await;
    let sound = writer.store.verify_chain("default").await.unwrap();
    assert_eq!((sound.problems, sound.decisions as usize), (vec![], all.len()));
    writer.sql("UPDATE berth.decision_series SET count = count - 1 WHERE revision = 3").await;
    assert_eq!(writer.store.verify_chain("default").await.unwrap().problems.len(), 1);

    writer.commit([many_placed(1)]).await;
    writer.store.prune("default", Time(4 * SECOND), Time(4 * SECOND)).await.unwrap();
    assert_eq!(count(&writer, "berth.decision_series").await, 0);
}
