use berth_store::format::FORMAT;
use berth_store::{AsOf, Error};

use super::*;

fn newer_replica() -> Replica {
    Replica { format: FORMAT + 1, ..Replica::new("127.0.0.1:7430") }
}

async fn current_format(database: &Database) -> i32 {
    database.count("SELECT format::bigint FROM berth.current_format").await as i32
}

#[tokio::test]
async fn a_newer_replica_takes_no_lease_until_the_last_older_one_has_gone() {
    let Writer { database, store, replica, .. } = Writer::start().await;
    let (second, newer) = (Replica::new("127.0.0.1:7425"), newer_replica());
    store.renew(&second, LONG, &[]).await.unwrap();
    store.retire(&replica).await.unwrap();

    assert_eq!(store.acquire("default", &newer, LONG).await.unwrap(), None);
    assert_eq!(store.replicas().await.unwrap(), std::slice::from_ref(&second));
    assert_eq!(current_format(&database).await, FORMAT);

    store.retire(&second).await.unwrap();
    assert!(store.acquire("default", &newer, LONG).await.unwrap().is_some());
    assert_eq!(store.replicas().await.unwrap(), [newer]);
    assert_eq!(current_format(&database).await, FORMAT + 1);
}

#[tokio::test]
async fn an_older_replica_that_comes_back_too_late_is_told_to_upgrade_and_gets_no_lease() {
    let Writer { store, replica, lease, .. } = Writer::start().await;
    let (newer, leases) = (newer_replica(), [lease]);
    store.renew(&replica, Duration::ZERO, &leases).await.unwrap();
    store.renew(&newer, LONG, &[]).await.unwrap();

    let expected = format!("stored in format {}, and this berth reads only up to format {FORMAT}: upgrade", FORMAT + 1);
    let renewal = store.renew(&replica, LONG, &leases).await.unwrap_err().to_string();
    assert!(renewal.contains(&expected), "{renewal}");
    assert!(store.acquire("default", &newer, LONG).await.unwrap().is_some());

    store.retire(&newer).await.unwrap();
    let acquisition = store.acquire("default", &replica, LONG).await.unwrap_err().to_string();
    assert!(acquisition.contains(&expected), "{acquisition}");
}

#[tokio::test]
async fn the_format_is_not_raised_past_an_older_replica_that_is_just_announcing_itself() {
    let Writer { database, store, replica, .. } = Writer::start().await;
    store.retire(&replica).await.unwrap();
    let mut older = database.connect().await;
    let announcement = format!(
        "BEGIN; INSERT INTO berth.all_replicas VALUES (gen_random_uuid(), '', now() + interval '1 hour', {FORMAT})"
    );
    sqlx::raw_sql(sqlx::AssertSqlSafe(announcement)).execute(&mut older).await.unwrap();

    let commit_once_the_newer_one_waits = async {
        let waiting =
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        berth_tests::eventually("the newer replica waits", async || database.count(waiting).await == 1).await;
        sqlx::raw_sql("COMMIT").execute(&mut older).await.unwrap();
    };
    let newer = newer_replica();
    let (lease, ()) = tokio::join!(store.acquire("default", &newer, LONG), commit_once_the_newer_one_waits);
    assert_eq!((lease.unwrap(), current_format(&database).await), (None, FORMAT));
}

#[tokio::test]
async fn a_log_in_a_newer_format_is_not_read() {
    let mut writer = Writer::start().await;
    writer.commit([many_placed(1)]).await;
    writer.sql("UPDATE berth.batches SET format = format + 1").await;

    let loading = writer.store.load("default", AsOf::Now).await.err().unwrap();
    let reading = writer.store.commands("default", 1..=1).await.unwrap_err();
    for error in [loading, reading] {
        assert!(matches!(error, Error::NewerFormat { found } if found == FORMAT + 1), "{error}");
    }
}
