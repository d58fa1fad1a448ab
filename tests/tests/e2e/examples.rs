//! Everything in examples/ is run, so that it cannot rot.

use berth_proto::v1::Outcome;
use berth_tests::*;
use tokio::process::Command;

/// The standard output of a command that must succeed.
pub(crate) async fn stdout_of(command: &mut Command) -> String {
    let output = command.current_dir(repository()).output().await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?} failed:\n{stdout}{stderr}");
    stdout
}

/// A `PATH` that has the tool, which is installed on first use.
pub(crate) async fn path_with(tool: &str) -> String {
    let tools = stdout_of(Command::new(repository().join("scripts/need")).arg(tool)).await;
    format!("{}:{}", std::env::var("PATH").unwrap(), tools.trim())
}

#[tokio::test]
async fn the_demo_runs_a_gang_and_ends_by_explaining_a_placement_and_a_refusal() {
    let shown = stdout_of(supervised(repository().join("scripts/demo")).arg(berth_binary())).await;
    let row = |words: &[&str]| shown.lines().any(|line| line.split_whitespace().take(words.len()).eq(words.to_vec()));
    // The nodes that observed/gang-running.yaml names.
    assert!(
        row(&["research/train-0", "placed", "gpu-b1"]) && row(&["research/train-1", "placed", "gpu-b2"]),
        "{shown}"
    );
    assert!(row(&["research/train", "Running"]), "{shown}");
    assert!(shown.contains("research/notebook: placed on gpu-a1"), "{shown}");
    assert!(shown.contains("needs 8 nvidia.com/gpu, 7 free of 8"), "{shown}");
    assert!(shown.contains("podgroup/vision/finetune waits"), "{shown}");
}

#[tokio::test]
async fn the_whole_folder_can_be_planned_under_the_example_profile() {
    let output = cli(["plan", "-f", "examples", "--config", "examples/config/pack.yaml", "-o", "json"]).run().await;
    assert_eq!((output.code, output.stderr.as_str()), (3, ""));
    let decisions = output.json()["decisions"].as_array().unwrap().clone();
    let refused: Vec<_> = decisions.iter().filter(|it| it["node"] == "").map(|it| it["pod"].clone()).collect();
    assert_eq!(decisions.len(), 8);
    assert_eq!(refused, ["vision/finetune-0", "vision/finetune-1"]);
}

#[tokio::test]
async fn each_worker_of_the_gang_with_devices_gets_two_large_gpus_on_one_root() {
    let shown = cli(["plan", "-f", "examples/devices"]).run().await;
    assert!(!shown.stderr.contains("warning"), "{}", shown.stderr);
    let shown = shown.success().stdout;
    let rows: Vec<_> =
        shown.lines().skip(1).map(|row| row.split_whitespace().take(4).collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(rows, ["research/pretrain-0 placed large gpu-0,gpu-1", "research/pretrain-1 placed large gpu-2,gpu-3"]);
}

#[tokio::test]
async fn the_grpcurl_calls_work_through_reflection() {
    let mut script = supervised(repository().join("examples/clients/grpcurl.sh"));
    script.env("PATH", path_with("grpcurl").await);
    let server = Server::start().await;
    let shown = stdout_of(script.arg(server.address())).await;
    for expected in ["berth.v1.SchedulerService", "SERVING", r#""copies": 2"#, "TaintToleration"] {
        assert!(shown.contains(expected), "no {expected} in {shown}");
    }
    let history = server.history("default").await;
    assert_eq!(placed(&history).len(), 2);
    assert_eq!(history.iter().filter(|decision| decision.outcome() == Outcome::Released).count(), 2);
}
