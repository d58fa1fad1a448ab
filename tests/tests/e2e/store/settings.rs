use berth_store::{ClusterUpdate, Error, NewProfile};
use berth_tests::eventually;

use super::*;

fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|(key, value)| (Name::from(*key), Name::from(*value))).collect()
}

#[tokio::test]
async fn an_update_changes_only_what_it_names() {
    let Writer { store, .. } = Writer::start().await;
    let set_labels = labels(&[("region", "eu"), ("tier", "1")]);
    store
        .update_cluster("default", &ClusterUpdate { set_labels, cordoned: Some(true), ..Default::default() })
        .await
        .unwrap();
    let update =
        ClusterUpdate { set_labels: labels(&[("gpu", "")]), remove_labels: vec!["tier".into()], ..Default::default() };

    let row = store.update_cluster("default", &update).await.unwrap();
    assert_eq!((row.labels, row.cordoned), (labels(&[("gpu", ""), ("region", "eu")]), true));
    assert!(matches!(store.update_cluster("other", &update).await, Err(Error::ClusterNotFound(_))));
}

#[tokio::test]
async fn a_cluster_is_stale_from_a_missed_heartbeat_until_the_next() {
    let writer = Writer::start().await;
    let expect_within = async |span| {
        let update = ClusterUpdate { stale_after: Some(span), ..Default::default() };
        writer.store.update_cluster("default", &update).await.unwrap()
    };
    let is_stale = async || writer.store.existing_cluster("default").await.unwrap().stale;

    assert_eq!(expect_within(LONG).await.stale_after, Some(LONG));
    writer.sql("UPDATE berth.clusters SET heartbeat = 'epoch'").await;
    assert!(is_stale().await);
    writer.store.heartbeat("default").await.unwrap();
    assert!(!is_stale().await);

    expect_within(Duration::from_micros(1)).await;
    eventually("the cluster is stale", is_stale).await;
    assert!(!expect_within(Duration::ZERO).await.stale);
}

#[tokio::test]
async fn a_clusters_own_profile_comes_before_the_global_one_until_it_is_cleared() {
    let Writer { store, .. } = Writer::start().await;
    let put = async |cluster, source| {
        store.put_profile(&NewProfile { cluster, source, caller: "ann", from_file: false }).await.unwrap();
        store.existing_cluster("default").await.unwrap().profile_version
    };
    assert_eq!(store.existing_cluster("default").await.unwrap().profile_version, 0);
    assert_eq!(put(None, "first").await, 1);
    assert_eq!(put(Some("default"), "own").await, 2);
    assert_eq!(put(None, "second").await, 2);
    assert_eq!(put(Some("default"), "").await, 3);

    let global = store.profiles(None, None, 10).await.unwrap();
    assert_eq!(global.iter().map(|profile| &*profile.source).collect::<Vec<_>>(), ["second", "first"]);
    assert_eq!(store.profile(2).await.unwrap().unwrap().source, "own");
}

#[tokio::test]
async fn the_same_file_again_does_not_undo_a_version_that_was_put_since() {
    let Writer { store, .. } = Writer::start().await;
    let put = async |source, from_file| {
        store.put_profile(&NewProfile { cluster: None, source, caller: "ann", from_file }).await.unwrap().version
    };
    assert_eq!([put("file", true).await, put("put", false).await, put("file", true).await], [1, 2, 1]);
    assert_eq!(store.existing_cluster("default").await.unwrap().profile_version, 2);
    assert_eq!(put("edited file", true).await, 3);
}
