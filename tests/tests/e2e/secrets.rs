//! Secrets stay out of logs, errors and the database.

use berth_proto::v1::ScheduleRequest;
use berth_tests::{Database, Server, free_port, manifests, node, pod, scratch};
use serde_json::json;
use sqlx::{AssertSqlSafe, Row};

use crate::access::{guarded, token};

/// Every token of [`guarded`] contains it too.
const SECRET: &str = "s3cret";
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const DICTIONARY: &[u8] = include_bytes!("../../../crates/store/src/format/dictionary.txt");

/// Every value in every table, with whatever is compressed expanded.
async fn everything_stored(database: &Database) -> String {
    const COLUMNS: &str = "SELECT table_name::text, column_name::text, data_type = 'bytea'
                           FROM information_schema.columns WHERE table_schema = 'berth'";
    let (mut connection, mut stored) = (database.connect().await, Vec::new());
    let columns: Vec<(String, String, bool)> = sqlx::query_as(COLUMNS).fetch_all(&mut connection).await.unwrap();
    for (table, column, is_binary) in columns {
        let value = if is_binary { format!("t.{column}") } else { format!("convert_to(t.{column}::text, 'UTF8')") };
        let query = format!("SELECT {value} FROM berth.{table} t WHERE t.{column} IS NOT NULL");
        for row in sqlx::query(AssertSqlSafe(query)).fetch_all(&mut connection).await.unwrap() {
            let bytes: Vec<u8> = row.get(0);
            for start in (0..bytes.len()).filter(|&start| bytes[start..].starts_with(&ZSTD_MAGIC)) {
                let mut frame = zstd::Decoder::with_dictionary(&bytes[start..], DICTIONARY).unwrap().single_frame();
                std::io::copy(&mut frame, &mut stored).unwrap();
            }
            stored.extend(bytes);
        }
    }
    String::from_utf8_lossy(&stored).into_owned()
}

#[tokio::test]
async fn tokens_passwords_and_pod_secrets_reach_neither_logs_nor_errors_nor_the_database() {
    let database = Database::fresh().await;
    let url = database.url().replace("berth@", &format!("berth:{SECRET}-password@"));
    let start = || guarded().database_url(&url).args(["--log", "debug,berth_server=trace"]).start();
    let replicas = [start().await, start().await];
    let with_secrets = |name: &str| {
        pod(name)
            .label("kept", "a-label-that-is-stored")
            .annotation("kubectl.kubernetes.io/last-applied-configuration", &format!("{{\"password\": \"{SECRET}\"}}"))
            .set("/spec/containers/0/env", json!([{"name": "PASSWORD", "value": SECRET}]))
    };
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"key": SECRET}});

    let mut said = String::new();
    for (index, replica) in replicas.iter().enumerate() {
        replica.apply((node("a"), secret.clone(), with_secrets(&format!("queued-{index}")).gpus(1))).await;
        said += &format!("{:?}", replica.schedule(with_secrets(&format!("placed-{index}"))).await);
        let bad_yaml = format!("kind: Pod\nspec:\n  containers:\n  - env: [{{name: P, value: {SECRET}}} ]]\n");
        let bad_manifests =
            [manifests(with_secrets("bad").cpu("1 core")), vec![berth_client::manifest("bad.yaml", bad_yaml)]];
        for manifests in bad_manifests {
            let refused = replica.client().schedule(ScheduleRequest { manifests, ..Default::default() }).await;
            said += &format!("{:?}", refused.unwrap_err());
        }
        let stranger = replica.client_builder().token(token("nobody")).build().unwrap();
        said += &format!("{:?}", stranger.list_clusters(Default::default()).await.unwrap_err());
        said += &replica.get("/").token(&token("nobody")).await.body;
    }

    let stored = everything_stored(&database).await;
    assert!(stored.contains("a-label-that-is-stored"), "the search does not see into the log");
    for (place, text) in [("replies", said), ("database", stored), ("log", replicas[0].logs() + &replicas[1].logs())] {
        assert_eq!(text.lines().find(|line| line.contains(SECRET)), None, "in the {place}");
    }
}

#[tokio::test]
async fn a_server_that_cannot_start_does_not_quote_its_secrets() {
    let folder = scratch();
    let file = folder.path().join("access.yaml");
    std::fs::write(&file, format!("callers:\n- name: a\n  token {}\n  roles: [admin]\n", token("a"))).unwrap();
    let refusal = Server::builder().env("BERTH_ACCESS_FILE", &file).refusal().await;
    assert!(refusal.contains("access.yaml: line") && !refusal.contains(SECRET), "{refusal}");

    let url = format!("mysql://berth:{SECRET}@127.0.0.1:{}/berth", free_port());
    let refusal = Server::builder().database_url(&url).refusal().await;
    assert!(!refusal.is_empty() && !refusal.contains(SECRET), "{refusal}");
    let help = berth_tests::cli(["serve", "--help"]).env("BERTH_DATABASE_URL", &url).run().await.success();
    assert!(!help.stdout.contains(SECRET));
}
