//! From the last release to this version: its database, its client, its replicas and its engine's decisions.

mod client;
mod database;
mod engine;
mod forwarding;
mod older_engine;
mod replicas;
mod standing_by;
mod write_fixture;

use std::path::PathBuf;

use berth_proto::v1::*;
use berth_tests::{Database, Output, Server, released_binary, released_cli, repository};

/// The fixture's clusters.
const CLUSTERS: [&str; 3] = ["default", "pruned", "west"];

const RELEASED_OUTCOMES: &[i32] = berth_tests::EVERY_OUTCOME.split_at(8).0;

fn fixture(name: &str) -> PathBuf {
    repository().join("tests/fixtures/release-0.1").join(name)
}

/// A copy of the database that the release wrote, which no later version has opened yet.
async fn released_database() -> Database {
    let database = Database::fresh().await;
    database.execute(&std::fs::read_to_string(fixture("database.sql")).unwrap()).await;
    database
}

async fn server_on_released_database() -> Server {
    Server::builder().database(&released_database().await).start().await
}

/// Runs a command of the release's client, given as words with spaces between them.
async fn ask_with_released_client(server: &Server, command: &str) -> Output {
    released_cli(command.split(' ')).env("BERTH_SERVER", server.address()).run().await
}

async fn explain(server: &Server, decision: &Decision) -> ExplainResponse {
    server.client().explain(ExplainRequest { decision_id: decision.id.clone(), ..Default::default() }).await.unwrap()
}
