//! TLS and client certificates, on both ports and between replicas.

use std::time::Duration;

use berth_client::Client;
use berth_proto::v1::ScheduleRequest;
use berth_tests::{Authority, Certificate, Database, Server, ServerBuilder, manifests, node, pod};
use tokio::net::TcpStream;
use tonic::Code;

use crate::access::{guarded, token};

fn mutual(authority: &Authority) -> ServerBuilder {
    guarded().tls(authority).env("BERTH_TLS_CLIENT_CA", authority.path())
}

fn presenting(server: &Server, certificate: &Certificate) -> berth_client::Builder {
    server.client_builder().identity(&certificate.pem, &certificate.key)
}

async fn listing(client: berth_client::Builder) -> Code {
    let client = client.retry_for(Duration::ZERO).build().unwrap();
    client.list_clusters(Default::default()).await.map_or_else(|error| error.code(), |_| Code::Ok)
}

#[tokio::test]
async fn a_client_certificate_names_its_caller_on_both_ports() {
    let authority = Authority::generate();
    let server = mutual(&authority).start().await;
    let _stalled_in_its_handshake = TcpStream::connect(server.address()).await.unwrap();

    let by_common_name = authority.issue("karmada-scheduler", &[]);
    let by_alternative_name = authority.issue("other", &["karmada-scheduler"]);
    for known in [&by_common_name, &by_alternative_name] {
        assert_eq!(listing(presenting(&server, known)).await, Code::Ok);
        assert_eq!(server.get("/").certificate(known).await.status, 200);
    }
    assert_eq!(listing(server.client_builder().token(token("agent"))).await, Code::Ok);

    let stranger = authority.issue("stranger", &[]);
    assert_eq!(listing(presenting(&server, &stranger)).await, Code::Unauthenticated);
    assert_eq!(server.get("/").certificate(&stranger).await.status, 401);
    assert_eq!(listing(server.client_builder()).await, Code::Unauthenticated);
    assert_eq!(listing(presenting(&server, &by_common_name).token("not-anyones-token")).await, Code::Unauthenticated);

    let from_elsewhere = Authority::generate().issue("karmada-scheduler", &[]);
    assert_eq!(listing(presenting(&server, &from_elsewhere)).await, Code::Unavailable);
    assert!(server.get("/").certificate(&from_elsewhere).send().await.is_err());
    assert_eq!(listing(Client::builder(server.address()).token(token("admin"))).await, Code::Unavailable);
}

#[tokio::test]
async fn replicas_forward_a_certificates_caller_over_tls() {
    let (authority, database) = (Authority::generate(), Database::fresh().await);
    let start = || mutual(&authority).database(&database).start();
    let replicas = [start().await, start().await];
    replicas[0].apply_in("east", node("a")).await;

    let certificate = authority.issue("karmada-scheduler", &[]);
    for (index, replica) in replicas.iter().enumerate() {
        let manifests = manifests(pod(&format!("p{index}")));
        let request = ScheduleRequest { cluster: "east".into(), manifests, ..Default::default() };
        presenting(replica, &certificate).build().unwrap().schedule(request).await.unwrap();
    }
    assert_eq!(database.count("SELECT count(*) FROM berth.decisions WHERE caller = 'karmada'").await, 2);
}

#[tokio::test]
async fn a_key_that_does_not_match_its_certificate_stops_the_server_from_starting() {
    let authority = Authority::generate();
    let other = authority.issue("other", &[]);
    let refusal = Server::builder().tls(&authority).env("BERTH_TLS_KEY", &other.key_path).refusal().await;
    assert!(refusal.contains("cannot be used with its key"), "{refusal}");
}
