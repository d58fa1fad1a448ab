//! The Rust client's retries and its watch.

use berth_client::{Client, Error};
use berth_proto::v1::{Gang, PodSet, ScheduleRequest, WatchPlacementsRequest};
use berth_tests::*;
use tokio::io::{copy, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

#[tokio::test]
async fn a_call_whose_reply_is_lost_is_repeated_and_decided_once() {
    let server = Server::start().await;
    server.apply(node("a")).await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(proxy.local_addr().unwrap().to_string()).unwrap();
    let link = async || (proxy.accept().await.unwrap().0, TcpStream::connect(server.address()).await.unwrap());
    let lose_the_first_reply = async {
        let (mut caller, mut berth) = link().await;
        tokio::select! {
            _ = copy(&mut caller, &mut berth) => {}
            () = eventually("the call is decided", async || !server.history("default").await.is_empty()) => {}
        }
        drop(caller);
        let (mut caller, mut berth) = link().await;
        copy_bidirectional(&mut caller, &mut berth).await
    };

    // A refused pod is forgotten, so only the request id can keep it from being decided twice.
    let request = ScheduleRequest { manifests: manifests(pod("p").gpus(1)), ..Default::default() };
    let reply = tokio::select! {
        reply = client.schedule(request) => reply.unwrap(),
        ended = lose_the_first_reply => panic!("the second connection ended: {ended:?}"),
    };
    let history = server.history("default").await;
    assert_eq!(history.iter().map(|decision| &decision.id).collect::<Vec<_>>(), [&reply.decisions[0].id]);
}

#[tokio::test]
async fn a_watch_goes_on_across_a_crash_without_gap_or_repeat() {
    let mut server = Server::start().await;
    server.apply(node("a")).await;
    let mut watch = server.client().watch(WatchPlacementsRequest::default());
    assert_eq!(watch.next().await.unwrap().decisions, []);

    server.schedule(pod("before")).await;
    server.restart().await;
    server.schedule(pod("after")).await;

    let mut seen = Vec::new();
    while seen.last().is_none_or(|pod| pod != "default/after") {
        seen.extend(watch.next().await.unwrap().decisions.into_iter().map(|decision| decision.pod));
    }
    assert_eq!(seen, ["default/before", "default/after"]);
}

#[tokio::test]
async fn an_invalid_request_fails_with_the_path_of_its_field() {
    let server = Server::start().await;
    let pod_sets = vec![PodSet { name: "worker".into(), count: 0, ..Default::default() }];
    let gangs = vec![Gang { group: "ml/train".into(), pod_sets, ..Default::default() }];
    let error = server.client().schedule(ScheduleRequest { gangs, ..Default::default() }).await.unwrap_err();
    assert!(!error.is_transient());
    assert_eq!(error.invalid_fields(), ["gangs[0].pod_sets[0].count"]);
}

#[tokio::test]
async fn unusable_settings_are_refused_and_a_token_is_never_shown() {
    assert!(matches!(Client::new("ftp://127.0.0.1:1"), Err(Error::Settings(_))));
    assert!(matches!(Client::builder("http://127.0.0.1:1").ca_certificate("").build(), Err(Error::Settings(_))));
    let builder = Client::builder("127.0.0.1:1").token("hunter2");
    let refusal = builder.clone().token("hunter2\n!").build().unwrap_err();
    assert!(!format!("{builder:?} {:?} {refusal}", builder.clone().build().unwrap()).contains("hunter2"));
}
