//! Tokens, roles and certificates that change while the server runs.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use berth_client::Client;
use berth_proto::v1::WatchPlacementsRequest;
use berth_tests::{Authority, Server, eventually, node, scratch};
use serde_json::json;
use tempfile::TempDir;
use tonic::Code;

use crate::access::token;

/// Beside an admin, it has the caller `team`, whose token is in a file of its own.
struct AccessFile(TempDir);

impl AccessFile {
    fn new() -> Self {
        let file = Self(scratch());
        file.set_token("first");
        file.set_role("scheduler");
        file
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("access.yaml")
    }

    fn set_token(&self, name: &str) {
        fs::write(self.0.path().join("token"), token(name)).unwrap();
    }

    fn set_role(&self, role: &str) {
        let admin = json!({"name": "admin", "token": token("admin"), "roles": ["admin"], "clusters": ["*"]});
        let team = json!({"name": "team", "tokenFile": "token", "roles": [role], "clusters": ["*"]});
        fs::write(self.path(), json!({"callers": [admin, team]}).to_string()).unwrap();
    }

    async fn serve(&self) -> Server {
        let server = Server::builder().env("BERTH_ACCESS_FILE", self.path()).token(&token("admin")).start().await;
        server.apply(node("a")).await;
        server
    }
}

fn client(server: &Server, name: &str) -> Client {
    server.client_builder().token(token(name)).retry_for(Duration::ZERO).build().unwrap()
}

async fn reading_history(client: &Client) -> Code {
    client.list_decisions(Default::default()).await.map_or_else(|error| error.code(), |_| Code::Ok)
}

#[tokio::test]
async fn a_new_role_or_token_counts_on_open_connections_and_a_broken_file_changes_nothing() {
    let file = AccessFile::new();
    let server = file.serve().await;
    let (first, second) = (client(&server, "first"), client(&server, "second"));
    assert_eq!(reading_history(&first).await, Code::PermissionDenied);

    file.set_role("audit-reader");
    eventually("the new role counts", async || reading_history(&first).await == Code::Ok).await;
    file.set_token("second");
    eventually("the new token counts", async || reading_history(&second).await == Code::Ok).await;
    assert_eq!(reading_history(&first).await, Code::Unauthenticated);

    fs::write(file.path(), "callers: [").unwrap();
    eventually("the fault is logged", async || server.logs().contains("keeping what was")).await;
    assert_eq!(reading_history(&second).await, Code::Ok);
}

#[tokio::test]
async fn a_stream_ends_when_its_token_is_withdrawn() {
    let file = AccessFile::new();
    let server = file.serve().await;
    let opened = client(&server, "first").scheduler().watch_placements(WatchPlacementsRequest::default()).await;
    let mut stream = opened.unwrap().into_inner();

    file.set_token("second");
    let end = loop {
        if let Err(status) = stream.message().await.transpose().unwrap() {
            break status;
        }
    };
    assert_eq!(end.code(), Code::Unauthenticated);
}

#[tokio::test]
async fn a_renewed_certificate_is_served_without_a_restart() {
    let (old, new) = (Authority::generate(), Authority::generate());
    let served = old.issue("berth", &["127.0.0.1"]);
    let builder =
        Server::builder().tls(&old).env("BERTH_TLS_CERT", &served.path).env("BERTH_TLS_KEY", &served.key_path);
    let server = builder.start().await;
    let is_trusted_by = async |authority: &Authority| {
        let client = Client::builder(server.address()).ca_certificate(authority.pem()).retry_for(Duration::ZERO);
        reading_history(&client.build().unwrap()).await != Code::Unavailable
    };
    assert!(is_trusted_by(&old).await && !is_trusted_by(&new).await);

    let renewed = new.issue("berth", &["127.0.0.1"]);
    fs::write(&served.path, &renewed.pem).unwrap();
    fs::write(&served.key_path, &renewed.key).unwrap();
    eventually("the new certificate is served", async || is_trusted_by(&new).await).await;
}
