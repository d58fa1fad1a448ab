use berth_store::Error;
use berth_tests::eventually;

use super::*;

#[tokio::test]
async fn a_lease_has_one_owner_until_it_is_released() {
    let Writer { store, replica, lease, .. } = Writer::start().await;
    let rival = Replica::new("it's 127.0.0.1:7430");
    assert_eq!(store.acquire("default", &rival, LONG).await.unwrap(), None);
    assert_eq!(store.existing_cluster("default").await.unwrap().owner, Some(replica.clone()));
    assert_eq!(store.renew(&replica, LONG, std::slice::from_ref(&lease)).await.unwrap(), std::slice::from_ref(&lease));

    store.release(&lease).await.unwrap();
    let taken = store.acquire("default", &rival, LONG).await.unwrap().unwrap();
    assert_eq!(taken.epoch, lease.epoch + 1);
    assert_eq!(store.renew(&replica, LONG, &[lease]).await.unwrap(), []);
    assert_eq!(store.clusters().await.unwrap()[0].owner, Some(rival));
}

#[tokio::test]
async fn a_replica_that_retires_is_gone_and_its_leases_are_free() {
    let Writer { store, replica, .. } = Writer::start().await;
    let other = Replica::new("127.0.0.1:7430");
    store.renew(&other, LONG, &[]).await.unwrap();
    assert_eq!(store.replicas().await.unwrap().len(), 2);

    store.retire(&replica).await.unwrap();
    assert_eq!(store.replicas().await.unwrap(), [other]);
    assert_eq!(store.existing_cluster("default").await.unwrap().owner, None);
}

#[tokio::test]
async fn a_successor_ends_an_expired_owner_that_is_frozen_inside_copy() {
    let mut writer = Writer::start().await;
    writer.store.renew(&writer.replica, Duration::ZERO, &[writer.lease.clone()]).await.unwrap();
    let mut frozen = writer.database.connect().await;
    sqlx::raw_sql("BEGIN; UPDATE berth.heads SET revision = 9").execute(&mut frozen).await.unwrap();
    let _copy = frozen.copy_in_raw("COPY berth.decision_rows FROM STDIN").await.unwrap();

    let successor = Replica::new("127.0.0.1:7430");
    eventually("the successor has the lease", async || {
        writer.store.acquire("default", &successor, LONG).await.ok().flatten()
    })
    .await;

    assert_eq!(writer.store.existing_cluster("default").await.unwrap().head.revision, 0);
    let late = writer.try_commit(&writer.entries([many_placed(1)]), &[]).await;
    assert!(matches!(late, Err(Error::Fenced)), "{late:?}");
}
