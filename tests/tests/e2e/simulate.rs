//! `berth simulate` on the files in examples/simulate. The simulator's own tests cover what happens in a run.

use std::fs;

use berth_tests::*;
use serde_json::Value;

fn simulate(flags: &str) -> Cli {
    cli(["simulate", "-f", "examples/simulate/cluster.yaml"].into_iter().chain(flags.split(' ')))
}

#[tokio::test]
async fn the_example_prints_a_row_for_each_queue_and_the_total() {
    let output = simulate("--jobs examples/simulate/jobs.csv").run().await.success();
    let starts =
        output.stdout.lines().take(5).map(|line| line.split_whitespace().take(2).collect::<Vec<_>>().join(" "));
    assert_eq!(starts.collect::<Vec<_>>(), ["QUEUE JOBS", "language 6", "notebooks 5", "vision 9", "(total) 20"]);
    assert!(!output.stderr.contains("warning"), "{}", output.stderr);
}

#[tokio::test]
async fn more_nodes_shorten_the_waits_and_each_run_has_its_log_and_plots() {
    let folder = tempfile::tempdir().unwrap();
    let example = |name| repository().join("examples").join(name).display().to_string();
    let [cluster, jobs, more, config] =
        ["simulate/cluster.yaml", "simulate/jobs.csv", "simulate/more-nodes.yaml", "config/pack.yaml"].map(example);
    let inputs = ["simulate", "-f", &cluster, "--jobs", &jobs, "--compare", &more, "--compare-config", &config];
    let outputs = "--events a.jsonl --compare-events b.jsonl --report report.html -o json".split(' ');
    let json = cli(inputs.into_iter().chain(outputs)).current_dir(&folder).run().await.success().json();
    assert_eq!(json["difference"]["capacity"]["nvidia.com/gpu"], 16.0);
    assert!(json["difference"]["total"]["waitSeconds"]["mean"].as_i64().unwrap() < 0, "{json}");

    let written = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    for (name, uses_new_node) in [("a.jsonl", false), ("b.jsonl", true)] {
        let events: Vec<Value> = written(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(events.iter().filter(|event| event["event"] == "finished").count(), 20);
        assert_eq!(written(name).contains("gpu-6"), uses_new_node);
    }
    assert!(written("report.html").contains("capacity 48") && written("report.html").contains("pack.yaml"));
}

#[tokio::test]
async fn the_grace_period_delays_the_job_that_evicts() {
    let jobs = "name,submit,duration,members,nvidia.com/gpu,priority\nlow,0,1h,4,8,0\nhigh,10,1m,1,8,1";
    let json = simulate("--jobs - --grace-period 30s -o json").stdin(jobs).run().await.success().json();
    assert_eq!(json["baseline"]["spanSeconds"], 10 + 30 + 60 + 3600);
}

#[tokio::test]
async fn the_exit_status_tells_a_job_that_never_starts_from_a_bad_row_and_wrong_usage() {
    let with_gpus =
        |gpus| simulate("--jobs -").stdin(format!("name,submit,duration,nvidia.com/gpu\na,0,1,{gpus}")).run();
    let (too_large, bad) = (with_gpus("9").await, with_gpus("many").await);
    assert!(too_large.code == 3 && too_large.stdout.contains("Job a never started"), "{too_large:?}");
    assert!(bad.code == 1 && bad.stderr.contains(r#"standard input: line 2: column "nvidia.com/gpu""#), "{bad:?}");
    assert_eq!(simulate("--jobs - --compare-events unused.jsonl").run().await.code, 2);
}

#[tokio::test]
async fn an_input_is_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let (path, jobs) = (folder.path().join("jobs.csv"), "name,submit,duration,cpu\na,0,1h,1\n");
    fs::write(&path, jobs).unwrap();
    let output = simulate(&format!("--jobs {0} --events {0}", path.display())).run().await;
    assert!(output.stderr.contains("is an input"), "{}", output.stderr);
    assert_eq!(fs::read_to_string(path).unwrap(), jobs);
}
