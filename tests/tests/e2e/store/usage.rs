//! Usage over months, from made-up runs.

use berth_store::{UsageQuery, UsageRow};

use super::*;

const HOUR: i64 = 3600 * SECOND;

impl Writer {
    async fn log_runs(&mut self, events: Vec<(i64, RunEvent)>) {
        let mut entries = self.entries(events.iter().map(|_| Vec::new()));
        for (entry, (time, event)) in entries.iter_mut().zip(events) {
            (entry.origin.time, entry.effects.runs) = (Time(time), vec![event]);
        }
        let batch = Batch::encode("default", &entries, &[], None);
        self.head = self.store.commit(&self.lease, &self.head, &batch).await.unwrap();
        self.store.count_usage("default", self.head.revision, self.head.time).await.unwrap();
    }

    async fn usage(&self, query: UsageQuery) -> Vec<UsageRow> {
        self.store.usage(&UsageQuery { most_rows: usize::MAX, ..query }).await.unwrap().rows
    }

    /// In thousandths of a core, times seconds.
    async fn cpu_used(&self, since: i64, until: i64) -> i64 {
        let rows =
            self.usage(UsageQuery { since: Some(Time(since)), until: Some(Time(until)), ..<_>::default() }).await;
        rows.first().map_or(0, |row| (row.hours[CPU].0 * 3.6e6).round() as i64)
    }
}

fn began(pod: usize, millicores: i64, labels: Labels) -> RunEvent {
    let terms = RunTerms { requests: [(CPU, millicores), (PODS, 1)].into_iter().collect(), labels, ..<_>::default() };
    RunEvent::Began(Box::new(terms), vec![RunStart { pod: Key::new("team", pod.to_string()), ..<_>::default() }])
}

#[tokio::test]
async fn any_span_is_exact_and_after_pruning_any_span_of_whole_hours() {
    let (mut writer, mut random) = (Writer::start().await, fastrand::Rng::with_seed(7));
    let span = |random: &mut fastrand::Rng, step: i64| {
        let [one, other] = [(); 2].map(|()| random.i64(0..2400 * HOUR / step) * step);
        (one.min(other), one.max(other))
    };
    let runs: Vec<_> =
        (0..400).map(|index| (span(&mut random, [SECOND, HOUR][index % 2]), random.i64(1..5000))).collect();
    let mut events = vec![(2400 * HOUR, began(400, 1, Labels::new()))];
    for (pod, ((start, end), millicores)) in runs.iter().enumerate() {
        let ended = RunEvent::Ended(Key::new("team", pod.to_string()), Ending::Finished, 0);
        events.extend([(*start, began(pod, *millicores, Labels::new())), (*end, ended)]);
    }
    events.sort_by_key(|(time, _)| *time);
    for step in events.chunks(100) {
        writer.log_runs(step.to_vec()).await;
    }

    let expected = |since: i64, until: i64| -> i64 {
        runs.iter().map(|((start, end), amount)| (until.min(*end) - since.max(*start)).max(0) / SECOND * amount).sum()
    };
    for step in [SECOND, HOUR, 24 * HOUR].repeat(15) {
        let (since, until) = span(&mut random, step);
        assert_eq!(writer.cpu_used(since, until).await, expected(since, until), "from {since} to {until}");
    }
    writer.store.prune_runs(Time(2400 * HOUR)).await.unwrap();
    assert_eq!(writer.database.count("SELECT count(*) FROM berth.runs").await, 1);
    for _ in 0..15 {
        let (since, until) = span(&mut random, SECOND);
        assert_eq!(writer.cpu_used(since, until).await, expected(since / HOUR * HOUR, until / HOUR * HOUR));
    }
}

#[tokio::test]
async fn values_of_a_label_past_its_limit_are_counted_together() {
    let mut writer = Writer::start().await;
    let labelled = |pod: usize| (SECOND, began(pod, 1000, [("trial", pod.to_string().into())].into_iter().collect()));
    writer.log_runs((0..10_003).map(labelled).collect()).await;
    let rows = writer.usage(UsageQuery { label: "trial".into(), ..<_>::default() }).await;
    assert_eq!((rows.len(), rows[0].group[5].as_str(), rows[0].runs), (10_001, "(other)", 3));
}
