//! What was stored while a clock was ahead.

use std::time::SystemTime;

use berth_proto::v1::{ReplayRequest, ScheduleRequest};
use berth_tests::{Server, eventually};

use super::*;
use crate::fleet::anywhere;

const YEAR: Duration = Duration::from_secs(365 * 86_400);

impl Writer {
    async fn commit_at(&mut self, time: Time, decisions: Vec<Decision>) {
        let mut entries = self.entries([decisions]);
        entries[0].origin.time = time;
        self.try_commit(&entries, &[]).await.unwrap();
    }

    /// Places a pod named after each second. Where they fall, the clock was put back.
    async fn place_at(&mut self, seconds: &[i64]) {
        for second in seconds {
            self.commit_at(Time(second * SECOND), vec![placed(&second.to_string(), "a")]).await;
        }
    }
}

#[tokio::test]
async fn a_search_takes_a_decision_for_no_later_than_any_that_follows_it() {
    let seconds = [10, 20, 900, 910, 30, 40, 50, 45, 60, 905, 920];
    let mut writer = Writer::start().await;
    writer.place_at(&seconds).await;

    let bounds = [None, Some(15), Some(25), Some(30), Some(31), Some(45), Some(47), Some(902), Some(915), Some(999)];
    for (since, until) in bounds.into_iter().flat_map(|since| bounds.map(|until| (since, until))) {
        let is_within = |index: &usize| {
            let latest = seconds[*index..].iter().min().copied();
            latest >= since && (until.is_none() || latest < until)
        };
        let expected: Vec<_> = (0..seconds.len()).rev().filter(is_within).map(|at| seconds[at].to_string()).collect();
        let [since, until] = [since, until].map(|second| second.map(|second| Time(second * SECOND)));
        assert_eq!(
            writer.pods_found(Filter { since, until, ..Filter::default() }).await,
            expected,
            "{since:?}..{until:?}"
        );
    }
}

#[tokio::test]
async fn pages_over_several_clusters_miss_nothing_around_a_correction() {
    let mut stepped = Writer::start().await;
    stepped.place_at(&[10, 900, 910, 30, 40]).await;
    Writer::of(&stepped.database, "other").await.place_at(&[20, 35, 50]).await;

    let filter = Filter { clusters: vec!["default".into(), "other".into()], ..Filter::default() };
    let (mut found, mut before) = (Vec::new(), None);
    while found.is_empty() || before.is_some() {
        let page = stepped.store.history(&filter, before, 1).await.unwrap();
        found.extend(page.records.iter().map(pod_name));
        before = page.next;
    }
    assert_eq!(found, ["50", "40", "35", "30", "910", "900", "20", "10"]);
}

#[tokio::test]
async fn a_server_that_finds_its_log_a_year_ahead_goes_on_at_the_right_time_and_replays() {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap();
    let mut writer = Writer::start().await;
    writer.commit_at(Time(0) + now() + YEAR, Vec::new()).await;
    // Its owner died before the database's clock was put right.
    writer.sql("UPDATE berth.leases SET expires = now() + '1 year'").await;
    writer.sql("UPDATE berth.all_replicas SET expires = now() + '1 year'").await;

    let server = Server::builder().database(&writer.database).start().await;
    let decisions = server.schedule((berth_tests::node("a"), berth_tests::pod("p"))).await;
    let time = decisions[0].time.unwrap();
    assert!(time.seconds <= now().as_secs() as i64);

    let end_time = Some(berth_proto::Timestamp { seconds: time.seconds + 1, nanos: 0 });
    for request in [ReplayRequest::default(), ReplayRequest { end_time, ..Default::default() }] {
        let report = server.replay(request).await;
        assert_eq!((report.reproduced, report.different), (1, 0), "{report:?}");
    }
    server.verify().await;
}

#[tokio::test]
async fn heartbeats_and_the_fleet_queue_come_back_from_the_future_in_their_order() {
    let server = Server::start().await;
    server.apply(berth_tests::node("a")).await;
    let offer = async |name: &str| {
        let request = ScheduleRequest { queue: true, ..anywhere(berth_tests::pod(name).gpus(1)) };
        server.client().schedule(request).await.unwrap();
    };
    offer("z").await;
    offer("y").await;
    let step =
        "UPDATE berth.fleet_queue SET since = since + '1 year'; UPDATE berth.clusters SET heartbeat = now() + '1 year'";
    server.database().execute(step).await;

    let ahead = "SELECT count(*) FROM berth.clusters WHERE heartbeat > now()";
    eventually("they are brought back", async || server.database().count(ahead).await == 0).await;
    offer("x").await;
    let jobs = server.client().list_fleet_jobs(Default::default()).await.unwrap().jobs;
    let order: Vec<_> = jobs.into_iter().map(|job| job.entry.unwrap().job).collect();
    assert_eq!(order, ["pod/default/z", "pod/default/y", "pod/default/x"]);
}
