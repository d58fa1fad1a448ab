//! Running the `berth` command.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::{WAIT_LIMIT, berth_binary, released_binary, repository, supervised};

/// A `berth` command, run from the repository's root.
pub fn cli(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cli {
    cli_of(berth_binary(), args)
}

/// As [`cli`], with the last release's binary.
pub fn released_cli(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cli {
    cli_of(released_binary(), args)
}

fn cli_of(binary: PathBuf, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cli {
    let mut command = supervised(binary);
    command.args(args).current_dir(repository()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Cli { command, stdin: Vec::new() }
}

#[must_use]
pub struct Cli {
    command: Command,
    stdin: Vec<u8>,
}

impl Cli {
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn current_dir(mut self, path: impl AsRef<Path>) -> Self {
        self.command.current_dir(path);
        self
    }

    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { stdin: input.into(), ..self }
    }

    /// For a command that does not end by itself. Its output is piped, and it is killed when dropped.
    pub fn spawn(mut self) -> Child {
        self.command.spawn().unwrap()
    }

    pub async fn run(mut self) -> Output {
        let mut process = self.command.stdin(Stdio::piped()).spawn().unwrap();
        let mut pipe = process.stdin.take().unwrap();
        // A command that fails early never reads its input, which is not the test's fault.
        let feed = async move { pipe.write_all(&self.stdin).await.ok() };
        let finished = tokio::time::timeout(WAIT_LIMIT, async { tokio::join!(feed, process.wait_with_output()).1 });
        let output = finished.await.expect("the command did not end").unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Output { code: output.status.code().expect("the command was ended by a signal"), stdout, stderr }
    }
}

#[derive(Clone, Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts exit status 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        let parsed = serde_json::from_str(&self.stdout);
        assert!(parsed.is_ok(), "the output is not JSON: {self:?}");
        parsed.unwrap()
    }
}
