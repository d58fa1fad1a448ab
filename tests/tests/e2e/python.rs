//! The Python package, as pip installs it.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use berth_tests::*;
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::sync::{Mutex, OnceCell};

use crate::examples::{path_with, stdout_of};

const INSTALL: [&str; 7] = ["-m", "pip", "install", "--quiet", "--no-build-isolation", "--no-deps", "--target"];

async fn tool() -> Command {
    // Its environment is made on first use, which must not happen twice at once.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let (_turn, mut python) = (ONE_AT_A_TIME.lock().await, supervised("berth-python"));
    python.env("PATH", path_with("python").await).env("PYTHONDONTWRITEBYTECODE", "1");
    python
}

/// With the package installed from a wheel, and this server as its default.
async fn python(server: &Server) -> Command {
    static INSTALLED: OnceCell<TempDir> = OnceCell::const_new();
    let install = async || {
        let home = scratch();
        let build = ["-m", "pip", "wheel", "--quiet", "--no-build-isolation", "--no-deps", ".", "--wheel-dir"];
        stdout_of(tool().await.args(build).arg(home.path())).await;
        let wheel = fs::read_dir(home.path()).unwrap().next().unwrap().unwrap().path();
        stdout_of(tool().await.args(INSTALL).args([home.path(), &wheel])).await;
        home
    };
    let (installed, mut python) = (INSTALLED.get_or_init(install).await, tool().await);
    python.env("PYTHONPATH", installed.path()).env("BERTH_SERVER", server.address());
    python
}

#[tokio::test]
async fn the_packages_own_tests_pass_against_a_server_that_wants_a_token() {
    let (home, token) = (scratch(), "a-token-of-some-length");
    let callers =
        json!({"callers": [{"name": "platform", "tokenFile": "token", "roles": ["admin"], "clusters": ["*"]}]});
    fs::write(home.path().join("access.json"), callers.to_string()).unwrap();
    fs::write(home.path().join("token"), format!("{token}\n")).unwrap();
    let server = Server::builder().env("BERTH_ACCESS_FILE", home.path().join("access.json")).token(token).start().await;
    let mut tests = python(&server).await;
    tests.args(["-m", "unittest", "discover", "--start-directory", "python/tests"]);
    stdout_of(tests.env("BERTH_TOKEN_FILE", home.path().join("token"))).await;
}

#[tokio::test]
async fn the_readmes_example_waits_for_room_across_a_restart_of_the_server() {
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    let example = readme.split("```python\n").nth(1).unwrap().split("```").next().unwrap();
    let mut server = Server::start().await;
    server.apply(node("cpu-0")).await;
    let mut run = python(&server).await;
    run.args(["-c", example]).stdout(Stdio::piped());

    let add_gpus_after_a_restart = async {
        eventually("the gang waits", async || server.pods("default").await.len() == 2).await;
        server.kill().await;
        server.restart().await;
        server.cli(["apply", "-f", "examples/cluster.yaml"]).run().await.success();
    };
    let both = async { tokio::join!(stdout_of(&mut run), add_gpus_after_a_restart).0 };
    let shown = tokio::time::timeout(WAIT_LIMIT, both).await.unwrap();
    assert!(shown.contains("research/sweep-worker-1 gpu-") && shown.contains("research 2"), "{shown}");
}

#[tokio::test]
async fn a_watch_goes_on_when_its_token_is_rotated() {
    let (home, admin) = (scratch(), "the-token-of-the-admin");
    let caller = |name, key: &str, value| json!({"name": name, key: value, "roles": ["admin"], "clusters": ["*"]});
    let callers = json!({"callers": [caller("admin", "token", admin), caller("platform", "tokenFile", "token")]});
    fs::write(home.path().join("access.json"), callers.to_string()).unwrap();
    fs::write(home.path().join("token"), "the-first-token-of-two").unwrap();
    let server = Server::builder().env("BERTH_ACCESS_FILE", home.path().join("access.json")).token(admin).start().await;
    let script = "import berth; print(next(berth.Client().watch(from_start=True)).pod)";
    let mut run = python(&server).await;
    run.args(["-c", script]).env("BERTH_TOKEN_FILE", home.path().join("token"));
    server.apply(node("a")).await;

    let rotate = async {
        fs::write(home.path().join("next"), "the-second-token-of-two").unwrap();
        eventually("it watches", async || server.metric("berth_grpc_calls_in_flight").await > 0.0).await;
        fs::rename(home.path().join("next"), home.path().join("token")).unwrap();
        eventually("the server has the new token", async || server.logs().contains("took up a change")).await;
        server.submit(berth_tests::pod("late")).await;
    };
    assert!(tokio::join!(stdout_of(&mut run), rotate).0.contains("default/late"));
}

#[tokio::test]
async fn the_batch_platform_runs_processes_stops_a_victim_and_starts_it_over() {
    let server = Server::start().await;
    let shown = stdout_of(python(&server).await.arg("examples/clients/batch_platform.py")).await;
    let mut events =
        shown.lines().filter(|line| !line.starts_with("start")).map(|line| line.split(' ').take(2).collect::<Vec<_>>());
    for expected in
        [["evicted", "podgroup/lab/sweep"], ["ended", "podgroup/lab/urgent"], ["ended", "podgroup/lab/sweep"]]
    {
        assert_eq!(events.next().unwrap(), expected, "{shown}");
    }
    assert!(shown.contains("GPU-seconds in lab"), "{shown}");
}

#[tokio::test]
async fn it_installs_from_a_git_url_with_its_types() {
    let (home, url) = (scratch(), format!("git+file://{}", repository().canonicalize().unwrap().display()));
    stdout_of(tool().await.args(INSTALL).arg(home.path()).arg(url)).await;
    for file in ["berth/py.typed", "berth/v1/decision_pb2.pyi"] {
        assert!(home.path().join(Path::new(file)).exists(), "{file}");
    }
    stdout_of(tool().await.env("PYTHONPATH", home.path()).args(["-c", "import berth; berth.v1.Gang()"])).await;
}
