//! Headless Chromium, driven over its DevTools pipe.

use std::path::PathBuf;
use std::process::Stdio;

use nix::unistd::Uid;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};

use crate::{WAIT_LIMIT, eventually, scratch, supervised};

const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
];

/// One tab. The browser is `BERTH_TEST_CHROMIUM`, or else the first that is found on `PATH`.
pub struct Browser {
    _process: Child,
    _profile: TempDir,
    commands: ChildStdin,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    last_id: u64,
    complaints: Vec<String>,
}

fn chromium() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let names = ["chromium", "chromium-browser", "google-chrome"];
    let mut candidates = std::env::split_paths(&path).flat_map(|folder| names.map(|name| folder.join(name)));
    let found =
        std::env::var_os("BERTH_TEST_CHROMIUM").map(PathBuf::from).or_else(|| candidates.find(|it| it.is_file()));
    found.expect("the web page's tests need Chromium: install it, or set BERTH_TEST_CHROMIUM")
}

impl Browser {
    pub async fn start() -> Self {
        let profile = scratch();
        let mut shell = supervised("sh");
        // Chromium takes commands on descriptor 3, and answers on 4.
        shell.args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#]).arg(chromium()).args(FLAGS);
        shell.arg(format!("--user-data-dir={}", profile.path().display()));
        shell.args(Uid::effective().is_root().then_some("--no-sandbox"));
        let mut process = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (commands, replies) = (process.stdin.take().unwrap(), BufReader::new(process.stdout.take().unwrap()));
        let mut browser = Self {
            _process: process,
            _profile: profile,
            commands,
            replies,
            session: None,
            last_id: 0,
            complaints: vec![],
        };

        let tab = browser.send("Target.createTarget", json!({"url": "about:blank"})).await;
        let attached =
            browser.send("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true})).await;
        browser.session = Some(attached["sessionId"].clone());
        browser.send("Log.enable", json!({})).await;
        browser
    }

    /// Runs a DevTools command, and gives its result. A command that fails, as when its page has just gone, gives null.
    pub async fn send(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        self.commands.write_all(format!("{command}\0").as_bytes()).await.unwrap();
        loop {
            let mut bytes = Vec::new();
            let read = tokio::time::timeout(WAIT_LIMIT, self.replies.read_until(0, &mut bytes)).await;
            read.expect("Chromium did not answer").unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has ended");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == self.last_id {
                return message["result"].take();
            }
            if message["method"] == "Log.entryAdded" && message["params"]["entry"]["level"] == "error" {
                self.complaints.push(message["params"]["entry"].to_string());
            }
        }
    }

    /// The value of a JavaScript expression in the page.
    pub async fn evaluate(&mut self, expression: &str) -> Value {
        let reply = self.send("Runtime.evaluate", json!({"expression": expression, "returnByValue": true})).await;
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {}", reply["result"]["description"]);
        reply["result"]["value"].clone()
    }

    /// Runs a script that leaves the page, and waits for the next one.
    async fn leave_by(&mut self, script: &str) {
        self.evaluate(&format!("window.isOld = true; {script}")).await;
        let is_loaded = "!window.isOld && document.readyState == 'complete'";
        eventually("the next page has loaded", async || self.evaluate(is_loaded).await == true).await;
    }

    pub async fn open(&mut self, url: &str) {
        self.leave_by(&format!("location.href = {}", json!(url))).await;
    }

    /// Follows the first link with exactly this text, or whose title starts with it.
    pub async fn click(&mut self, text: &str) {
        let text = json!(text);
        self.leave_by(&format!(
            "[...document.links].find(a => a.textContent == {text} || a.title.startsWith({text})).click()"
        ))
        .await;
    }

    /// Fills in one field, and submits its form.
    pub async fn submit(&mut self, field: &str, value: &str) {
        let field = format!("document.getElementsByName({})[0]", json!(field));
        self.leave_by(&format!("{field}.value = {}; {field}.form.requestSubmit()", json!(value))).await;
    }

    /// The text of each element that matches a CSS selector.
    pub async fn texts(&mut self, selector: &str) -> Vec<String> {
        let texts =
            format!("[...document.querySelectorAll({})].map(it => it.innerText ?? it.textContent)", json!(selector));
        serde_json::from_value(self.evaluate(&texts).await).unwrap()
    }

    /// Failed requests, and whatever the content security policy has blocked.
    pub fn complaints(&self) -> &[String] {
        &self.complaints
    }
}
