//! How the agent reaches the API server. Plain listeners stand in for it and for the proxy.

use berth_tests::{Authority, WAIT_LIMIT, cli, free_port, scratch};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

const TLS_HANDSHAKE: u8 = 0x16;
const SOCKS_VERSION: u8 = 5;

#[derive(Debug, PartialEq)]
enum Reached {
    ApiServer(u8),
    Proxy(u8),
}

/// Who the agent first speaks to, and the first byte that it says.
async fn first_contact(proxy_scheme: &str, no_proxy: &str) -> Reached {
    let listen = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (api, proxy, authority, folder) = (listen().await, listen().await, Authority::generate(), scratch());
    let server = format!("https://{}", api.local_addr().unwrap());
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": authority.path()}}],
    });
    let path = folder.path().join("kubeconfig");
    std::fs::write(&path, kubeconfig.to_string()).unwrap();
    let mut agent = cli(["agent", "--kubeconfig", path.to_str().unwrap()])
        .env("BERTH_SERVER", format!("127.0.0.1:{}", free_port()))
        .env("HTTPS_PROXY", format!("{proxy_scheme}://{}", proxy.local_addr().unwrap()))
        .env("NO_PROXY", no_proxy)
        .spawn();

    let first_byte = async |listener: &TcpListener| listener.accept().await.unwrap().0.read_u8().await.unwrap();
    tokio::select! {
        byte = first_byte(&api) => Reached::ApiServer(byte),
        byte = first_byte(&proxy) => Reached::Proxy(byte),
        ended = tokio::time::timeout(WAIT_LIMIT, agent.wait()) => panic!("the agent reached nobody: {ended:?}"),
    }
}

#[tokio::test]
async fn the_agent_goes_through_the_proxy_unless_the_api_server_is_exempt() {
    // The C of CONNECT.
    assert_eq!(first_contact("http", ".internal").await, Reached::Proxy(b'C'));
    assert_eq!(first_contact("socks5", ".internal").await, Reached::Proxy(SOCKS_VERSION));
    assert_eq!(first_contact("http", ".internal, 127.0.0.0/8").await, Reached::ApiServer(TLS_HANDSHAKE));
}
