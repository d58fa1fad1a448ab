use berth_store::Error;

use super::*;

#[tokio::test]
async fn replicas_that_start_together_all_get_the_schema() {
    let url = Database::fresh().await.url();
    for store in futures::future::join_all((0..6).map(|_| Store::connect(&url))).await {
        assert_eq!(store.unwrap().ensure_cluster("default").await.unwrap().name, "default");
    }
}

#[tokio::test]
async fn a_newer_schema_is_refused() {
    let writer = Writer::start().await;
    writer.sql("INSERT INTO berth.migrations VALUES (9999, 'from the future', now(), true, '', 0)").await;
    let error = Store::connect(&writer.database.url()).await.err().unwrap();
    assert!(matches!(error, Error::NewerSchema { found: 9999, .. }), "{error}");
}

#[tokio::test]
async fn a_pooler_is_told_from_postgres_itself() {
    let database = Database::fresh().await;
    assert!(!Store::connect(&database.direct_url()).await.unwrap().is_pooled());
    assert_eq!(Store::connect(&database.url()).await.unwrap().is_pooled(), database.url() != database.direct_url());
}

#[tokio::test]
async fn a_bad_url_is_refused_without_being_quoted() {
    for url in ["mysql://ann:hunter2@127.0.0.1/db", "postgres://ann:hunter2@127.0.0.1:port/db"] {
        let error = Store::connect(url).await.err().unwrap();
        assert!(matches!(error, Error::InvalidUrl) && !error.to_string().contains("hunter2"), "{error}");
    }
}
