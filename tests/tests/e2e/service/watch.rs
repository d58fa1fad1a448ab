use berth_client::Watch;
use berth_proto::v1::{self, Outcome, WatchPlacementsRequest};
use berth_store::Cursor;
use berth_tests::*;
use futures::future::join_all;
use tonic::Code;

use super::release;

fn from(cursor: &str) -> WatchPlacementsRequest {
    WatchPlacementsRequest { cursor: cursor.into(), ..Default::default() }
}

async fn take(watch: &mut Watch, count: usize) -> Vec<v1::Decision> {
    let mut decisions = Vec::new();
    let taking = async {
        while decisions.len() < count {
            decisions.extend(watch.next().await.unwrap().decisions);
        }
    };
    tokio::time::timeout(WAIT_LIMIT, taking).await.expect("the watch fell silent");
    decisions
}

fn events(decisions: &[v1::Decision]) -> Vec<(Outcome, &str)> {
    decisions.iter().map(|decision| (decision.outcome(), decision.pod.as_str())).collect()
}

#[tokio::test]
async fn a_watch_begins_with_a_bookmark_and_resumes_from_a_cursor_across_a_restart() {
    let mut server = Server::start().await;
    server.schedule((node("a").gpus(1), pod("before"))).await;
    let mut watch = server.client().watch(from(""));
    assert_eq!(watch.next().await.unwrap().decisions, []);

    server.schedule([pod("p").gpus(1), pod("refused").gpus(1)]).await;
    assert_eq!(events(&take(&mut watch, 1).await), [(Outcome::Placed, "default/p")]);
    server.client().release(release("default/p")).await.unwrap();
    server.restart().await;
    server.schedule(pod("q")).await;

    let resumed = take(&mut server.client().watch(from(watch.cursor())), 2).await;
    assert_eq!(events(&resumed), [(Outcome::Released, "default/p"), (Outcome::Placed, "default/q")]);
    let refusals =
        WatchPlacementsRequest { from_start: true, outcomes: vec![Outcome::Unschedulable.into()], ..from("") };
    let refusals = take(&mut server.client().watch(refusals), 1).await;
    assert_eq!(events(&refusals), [(Outcome::Unschedulable, "default/refused")]);
}

#[tokio::test]
async fn bookmarks_carry_a_quiet_watch_past_records_that_it_does_not_want() {
    let server = Server::start().await;
    let mut watch = server.client().watch(from(""));
    let start = watch.next().await.unwrap().cursor;

    server.schedule(pod("refused")).await;

    eventually("a bookmark moves the cursor", async || {
        let bookmark = watch.next().await.unwrap();
        assert_eq!(bookmark.decisions, []);
        bookmark.cursor != start
    })
    .await;
}

#[tokio::test]
async fn a_list_and_a_watch_from_its_cursor_see_each_placement_once_on_any_replica() {
    let owner = Server::start().await;
    owner.apply(node("a")).await;
    let other = Server::builder().database(owner.database()).start().await;
    let client = owner.client();

    let scheduling = join_all((0..8).map(async |writer| {
        for index in 0..6 {
            owner.schedule(pod(&format!("p{writer}-{index}"))).await;
        }
    }));
    let listing = async {
        let mut lists = Vec::new();
        for _ in 0..6 {
            lists.push(client.list_pods(v1::ListPodsRequest::default()).await.unwrap());
        }
        lists
    };
    let (_, lists) = tokio::join!(scheduling, listing);

    let ids = |decisions: &[v1::Decision]| decisions.iter().map(|it| it.id.clone()).collect::<Vec<_>>();
    let history = ids(&owner.history("default").await);
    for (list, server) in lists.iter().zip([&owner, &other].into_iter().cycle()) {
        let unseen = &history[list.pods.len()..];
        assert_eq!(ids(&take(&mut server.client().watch(from(&list.cursor)), unseen.len()).await), unseen);
    }
}

#[tokio::test]
async fn a_reader_that_stops_delays_nobody_and_misses_nothing() {
    let server = Server::start().await;
    server.apply(node("a").resource("pods", "2000")).await;
    let mut idle = server.client().watch(from(""));
    idle.next().await.unwrap();

    let set = v1::PodSet { name: "m".into(), count: 1200, ..Default::default() };
    let gang = v1::Gang { group: "default/wide".into(), pod_sets: vec![set], ..Default::default() };
    let reply =
        server.client().schedule(v1::ScheduleRequest { gangs: vec![gang], ..Default::default() }).await.unwrap();
    server.schedule(pod("last")).await;

    let seen = take(&mut idle, 1201).await;
    let mut seen_pods = placed(&seen);
    assert_eq!(seen_pods.pop(), Some(("default/last", "a")));
    let mut answered = placed(&reply.decisions);
    answered.sort();
    seen_pods.sort();
    assert_eq!(seen_pods, answered);
}

#[tokio::test]
async fn a_cursor_of_another_history_has_expired_and_nonsense_is_invalid() {
    let server = Server::start().await;
    server.schedule((node("a"), pod("p"))).await;
    server.schedule_in("other", (node("a"), pod("p"))).await;
    let foreign = v1::ListPodsRequest { cluster: "other".into(), ..Default::default() };
    let foreign = server.client().list_pods(foreign).await.unwrap().cursor;

    assert!(server.client().watch(from(&foreign)).next().await.unwrap_err().is_cursor_expired());
    let farthest = format!("{:x}-{}-{}", u64::MAX, u64::MAX, u32::MAX - 1);
    assert!(server.client().watch(from(&farthest)).next().await.unwrap_err().is_cursor_expired());
    let error = server.client().watch(from("yesterday")).next().await.unwrap_err();
    assert_eq!((error.code(), error.invalid_fields()), (Code::InvalidArgument, vec!["cursor".into()]));
}

#[test]
fn any_cursor_survives_being_written_and_mangled_text_never_panics_the_parser() {
    const PIECES: [&str; 9] = ["-", "+", "0", "f", "é", "\0", " ", "4294967296", "18446744073709551616"];
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let position = if random.bool() { u32::MAX } else { random.u32(..) };
        let cursor = Cursor { id: (random.u64(..) >> random.u32(..64), position).into(), generation: random.u64(..) };
        let mut text = cursor.to_string();
        assert_eq!(text.parse(), Ok(cursor));

        let start = random.usize(..=text.len());
        text.replace_range(start..random.usize(start..=text.len()), PIECES[random.usize(..PIECES.len())]);
        if let Ok(mangled) = text.parse::<Cursor>() {
            assert_eq!(mangled.to_string().parse(), Ok(mangled), "{text:?}");
            accepted += 1;
        }
    }
    assert!((1..20_000).contains(&accepted));
}
