//! Connections that carry nothing are closed.

use berth_proto::v1::WatchPlacementsRequest;
use berth_tests::{Authority, Server, WAIT_LIMIT, node, pod};
use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

async fn until_closed(address: &str, said: &str) {
    let mut connection = TcpStream::connect(address.rsplit('/').next().unwrap()).await.unwrap();
    connection.write_all(said.as_bytes()).await.unwrap();
    let closed = tokio::time::timeout(WAIT_LIMIT, connection.read_to_end(&mut Vec::new())).await.is_ok();
    assert!(closed, "{address} stays open after {said:?}");
}

#[tokio::test]
async fn every_port_closes_a_silent_connection_and_a_quiet_client_keeps_its_own() {
    let authority = Authority::generate();
    let (plain, secure) = tokio::join!(Server::start(), Server::builder().tls(&authority).start());
    let impatient = Server::builder().args(["--call-timeout", "1"]).start().await;
    plain.apply(node("a")).await;
    let watching = plain.client().scheduler().watch_placements(WatchPlacementsRequest::default()).await;
    let mut watch = watching.unwrap().into_inner();

    join_all([
        until_closed(plain.address(), ""),
        until_closed(&plain.http_url(), ""),
        until_closed(secure.address(), ""),
        until_closed(&secure.http_url(), ""),
        until_closed(&impatient.http_url(), "GET /heal"),
        until_closed(&impatient.http_url(), "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"),
    ])
    .await;

    plain.schedule(pod("p")).await;
    while watch.message().await.unwrap().unwrap().decisions.is_empty() {}
}
