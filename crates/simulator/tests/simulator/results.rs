use berth_engine::{ElasticQuota, Key, Node, Object, Queue, unit_of};
use berth_simulator::{Results, Run, Scenario, report, simulate};
use serde_json::{Value, json};

use crate::harness::*;

/// On one node, `low` runs from 0 to 5400 and from 9000 to 12600, `high` between them, and `last` until 14400.
const JOBS: &str = "name,queue,submit,duration,cpu,nvidia.com/gpu,priority,checkpoint
    low,red,0,7200,500m,8,1,3600
    high,red,5400,3600,0,8,5,
    last,,5400,1800,0,4,0,";

fn with_runs<T>(scenarios: &[Scenario], csv: &str, look: impl Fn(&Run, Option<&Run>) -> T) -> T {
    let jobs = read(&scenarios[0], csv).unwrap();
    let runs: Vec<_> = scenarios.iter().map(|scenario| simulate(scenario, &jobs, |_| {}).unwrap()).collect();
    look(&runs[0], runs.get(1))
}

fn results(scenarios: &[Scenario], csv: &str) -> Results {
    with_runs(scenarios, csv, Results::new)
}

pub(crate) fn figures(scenarios: &[Scenario], csv: &str) -> Value {
    serde_json::to_value(results(scenarios, csv)).unwrap()
}

fn page(scenarios: &[Scenario], csv: &str) -> String {
    with_runs(scenarios, csv, |baseline, alternative| report(baseline, alternative, &[("Jobs", "<i>.csv".into())]))
}

/// `red` deserves all that it asks for, so only priorities decide.
fn owned_by_red(nodes: i64) -> Scenario {
    let mut scenario = cluster(nodes);
    scenario.apply(objects([queue("red", 8 * nodes), queue("blue", 0)].map(Object::Queue)));
    scenario
}

#[test]
fn the_figures_count_every_wait_and_the_work_that_was_lost() {
    let figures = figures(&[owned_by_red(1)], JOBS);
    let total = json!({
        "jobs": 3,
        "neverStarted": 0,
        "waitSeconds": {"mean": 3600, "median": 3600, "p95": 7200, "longest": 7200},
        "evictions": 1,
        "mostEvictions": 1,
        "resources": {
            "cpu": {"utilisationPercent": 0.488, "usedHours": 1.25, "lostHours": 0.25},
            GPU: {"utilisationPercent": 93.75, "usedHours": 30.0, "lostHours": 4.0},
        },
    });
    assert_eq!(figures["baseline"]["total"], total);
    assert_eq!(figures["baseline"]["queues"]["red"]["resources"][GPU]["utilisationPercent"], 87.5);
    assert_eq!(figures["baseline"]["queues"]["(no queue)"]["waitSeconds"]["mean"], 7200);
    assert_eq!((&figures["resource"], &figures["difference"]), (&json!(GPU), &Value::Null));
}

#[test]
fn a_comparison_shows_both_runs_and_their_difference() {
    let results = results(&[owned_by_red(1), owned_by_red(3)], JOBS);
    let rows: Vec<_> = results.rows().iter().map(|row| row.join("|")).collect();
    let expected = [
        "(total)|baseline|3||1h|1h|2h|2h|93.8%|1|4.0",
        "(total)|alternative|3||0s|0s|0s|0s|43.3%|0|0.0",
        "(total)|difference|0||-1h|-1h|-2h|-2h|-50.4%|-1|-4.0",
    ];
    assert_eq!(rows[6..], expected);
    assert_eq!(results.header().len(), results.rows()[0].len());
    assert_eq!(results.notes()[1], "alternative: Utilisation is of 24 nvidia.com/gpu over 2h30m.");
    let reversed = self::results(&[owned_by_red(3), owned_by_red(1)], JOBS).rows();
    assert_eq!(reversed[8].join("|"), "(total)|difference|0||+1h|+1h|+2h|+2h|+50.4%|+1|+4.0");
}

#[test]
fn jobs_that_never_start_are_named_and_left_out_of_the_waits() {
    let rows: String = (0..12).map(|index| format!("huge-{index},0,10,9\n")).collect();
    let results = results(&[cluster(1)], &format!("name,submit,duration,nvidia.com/gpu\n{rows}"));
    assert!(!results.all_started());
    assert_eq!(results.rows()[1].join("|"), "(total)||12|12|||||0.0%|0|0.0");
    assert!(results.notes()[1].starts_with("Job huge-0 never started: 0/1 nodes"), "{:?}", results.notes());
    assert!(results.notes()[11].starts_with("2 more never started."));
}

#[test]
fn a_job_without_a_queue_is_counted_in_that_of_its_namespace() {
    let (mut with_queue, mut with_quota) = (cluster(1), cluster(1));
    with_queue.apply(objects([Object::Queue(Queue { namespaces: vec!["ml".into()], ..queue("red", 8) })]));
    let min = [(GPU, 8 * unit_of(GPU))].into_iter().collect();
    with_quota.apply(objects([Object::ElasticQuota(ElasticQuota { key: Key::new("ml", "q"), min, ..<_>::default() })]));
    let figures = figures(&[with_queue, with_quota], "name,namespace,submit,duration,nvidia.com/gpu\na,ml,0,10,1");
    assert_eq!(figures["baseline"]["queues"]["red"]["jobs"], 1);
    assert_eq!(figures["alternative"]["queues"]["ml/q"]["jobs"], 1);
}

#[test]
fn a_cordoned_node_is_no_part_of_the_capacity() {
    let mut scenario = cluster(2);
    scenario.apply(objects([Object::Node(Node { unschedulable: true, ..node("n1") })]));
    assert_eq!(figures(&[scenario], JOBS)["baseline"]["capacity"], json!({"cpu": 64.0, GPU: 8.0}));
}

#[test]
fn the_report_plots_each_run_against_capacity_and_what_is_deserved() {
    let page = page(&[owned_by_red(1), owned_by_red(3)], JOBS);
    // Four plots of the cluster and one of each queue, for each run.
    assert_eq!(page.matches(r#"<svg class="plot""#).count(), 12);
    for level in [">capacity 8<", ">capacity 24<", ">deserved 8<", ">deserved 24<"] {
        assert_eq!(page.matches(level).count(), 1, "{level}");
    }
    // On an axis up to 30 GPUs, `red` has 8 from the first column to the 147th of 168, which ends at second 12600.
    assert!(page.contains("M0 1000V733H1V733H2") && page.contains("V733H147V1000H148"), "{page}");
}

#[test]
fn users_text_stays_text_in_the_report_of_a_run_that_takes_no_time() {
    let page = page(&[cluster(1)], "name,submit,duration,nvidia.com/gpu\n<script>alert(1)</script>,0,10,9");
    assert!(page.contains("Job &lt;script&gt;alert(1)&lt;/script&gt; never started") && page.contains("&lt;i&gt;.csv"));
    assert!(!page.contains("<script") && !page.contains("NaN"));
}

#[test]
fn a_job_counts_for_the_deepest_queue_that_lists_its_namespace() {
    let listing = |name, parent: Option<&str>| Queue {
        namespaces: vec!["ml".into()],
        parent: parent.map(Into::into),
        ..queue(name, 0)
    };
    let mut scenario = cluster(1);
    scenario.apply(objects([listing("child", Some("parent")), listing("parent", None)].map(Object::Queue)));
    let figures = figures(&[scenario], "name,namespace,submit,duration,cpu\na,ml,0,60,1");
    assert_eq!(figures["baseline"]["queues"]["child"]["jobs"], 1);
}
