use berth_store::{AsOf, Cursor, Error};

use super::*;

impl Writer {
    async fn pods_as_of(&self, as_of: AsOf) -> Vec<String> {
        let snapshot = self.store.load("default", as_of).await.unwrap().cluster.snapshot();
        snapshot.pods.iter().map(|record| record.pod.key.name.to_string()).collect()
    }

    async fn checkpoint(&self) {
        self.store.checkpoint("default", &self.head).await.unwrap();
    }

    async fn prune_before_second(&self, second: i64) -> u64 {
        let cutoff = Time(second * SECOND);
        self.store.prune("default", cutoff, cutoff).await.unwrap()
    }
}

#[tokio::test]
async fn the_state_before_any_revision_can_be_loaded_even_within_a_batch() {
    let mut writer = Writer::start().await;
    writer.commit([vec![placed("a", "n")], vec![placed("b", "n")]]).await;
    writer.checkpoint().await;
    writer.commit([vec![released("a", "n")], vec![placed("c", "n")]]).await;

    let states: [&[&str]; 5] = [&[], &["a"], &["a", "b"], &["b"], &["b", "c"]];
    for (state, revision) in states.into_iter().zip(1..) {
        assert_eq!(writer.pods_as_of(AsOf::Before(revision)).await, state, "before {revision}");
    }
    let now = writer.store.load("default", AsOf::Now).await.unwrap();
    assert_eq!((now.head, now.log_since_checkpoint.records), (writer.head, 2));
}

#[tokio::test]
async fn a_checkpoint_of_several_chunks_loads_whole_or_not_at_all() {
    let mut writer = Writer::start().await;
    writer.commit([many_placed(9_000)]).await;
    writer.checkpoint().await;
    assert_eq!(writer.pods_as_of(AsOf::Now).await.len(), 9_000);

    writer.sql("DELETE FROM berth.checkpoint_chunks WHERE number = 1").await;
    assert!(matches!(writer.store.load("default", AsOf::Now).await, Err(Error::Corrupt(_))));
}

#[tokio::test]
async fn a_checkpoint_of_another_history_is_refused() {
    let mut writer = Writer::start().await;
    writer.commit([many_placed(1)]).await;
    let elsewhere = Head { hash: [1; 32], ..writer.head };
    let refusal = writer.store.checkpoint("default", &elsewhere).await;
    assert!(matches!(refusal, Err(Error::Diverged)));
}

#[tokio::test]
async fn a_log_with_a_hole_does_not_load() {
    let mut writer = Writer::start().await;
    for _ in 0..3 {
        writer.commit([many_placed(1)]).await;
    }
    writer.sql("DELETE FROM berth.batches WHERE last_revision = 2").await;
    let error = writer.store.load("default", AsOf::Now).await.err().unwrap();
    assert!(error.to_string().contains("revision 2 is missing"), "{error}");
    assert!(matches!(writer.store.commands("default", 1..=9).await, Err(Error::Corrupt(_))));
}

#[tokio::test]
async fn commands_come_back_in_order_from_any_revision() {
    let mut writer = Writer::start().await;
    let entries = writer.entries([many_placed(1), many_placed(2), many_placed(3)]);
    writer.try_commit(&entries[..2], &[]).await.unwrap();
    writer.try_commit(&entries[2..], &[]).await.unwrap();

    let logged = writer.store.commands("default", 2..=9).await.unwrap();
    let got: Vec<_> = logged.iter().map(|it| (it.revision, &it.origin, &it.command, &it.changes)).collect();
    let given: Vec<_> = entries.iter().map(|it| (it.revision, &it.origin, &it.command, &it.effects.changes)).collect();
    assert_eq!(got, given[1..]);
}

#[tokio::test]
async fn pruning_keeps_the_state_the_chain_and_the_placements_and_says_what_is_gone() {
    let mut writer = Writer::start().await;
    let start = Cursor::at(&writer.head);
    writer.commit([vec![placed("old", "n"), placed("ends", "n"), placed("ends-later", "n")]]).await;
    writer.commit([vec![released("ends", "n")]]).await;
    let at_the_cut = Cursor::at(&writer.head);
    writer.commit([vec![placed("new", "n"), released("ends-later", "n")]]).await;

    assert_eq!(writer.prune_before_second(3).await, 2);

    assert_eq!(writer.pods_found(Filter::default()).await, ["ends-later", "new"]);
    assert_eq!(writer.pods_as_of(AsOf::Before(3)).await, ["ends-later", "old"]);
    assert_eq!(writer.database.count("SELECT count(*) FROM berth.batches").await, 1);
    assert_eq!(writer.database.count("SELECT count(*) FROM berth.placements").await, 2);
    assert_eq!(writer.store.verify_chain("default").await.unwrap().problems, [""; 0]);
    assert_eq!(writer.store.feed("default", &at_the_cut, 10).await.unwrap().events.len(), 2);
    assert!(matches!(writer.store.feed("default", &start, 10).await, Err(Error::CursorExpired)));
    assert!(matches!(writer.store.decision("default", (1, 0).into()).await, Err(Error::Pruned { through: 2 })));
    assert!(matches!(writer.store.load("default", AsOf::Before(2)).await, Err(Error::Pruned { .. })));

    assert_eq!(writer.prune_before_second(99).await, 3);
    assert_eq!(writer.database.count("SELECT count(*) FROM berth.checkpoints").await, 1);
    assert_eq!(writer.database.count("SELECT count(*) FROM berth.placements").await, 2);
    writer.commit([vec![released("old", "n")]]).await;
    assert_eq!(writer.pods_as_of(AsOf::Now).await, ["new"]);
    assert_eq!(writer.store.verify_chain("default").await.unwrap().problems, [""; 0]);
}

#[tokio::test]
async fn only_request_ids_from_before_the_cutoff_are_forgotten() {
    let mut writer = Writer::start().await;
    writer.try_commit(&[], &["old", "new"].map(|id| Claim::Request(request(id, 0)))).await.unwrap();
    writer.sql("UPDATE berth.requests SET created = 'epoch' WHERE id = 'old'").await;
    writer.store.prune_requests(Time(SECOND)).await.unwrap();
    assert_eq!(writer.store.requests(&["old", "new"]).await.unwrap(), [request("new", 0)]);
}
