//! Postgres's log. It passes through Berth, so that its last lines are known even if a full disk cannot take them.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

const LINES_KEPT: usize = 12;
/// Lines that may quote what was stored, and so stay in the file.
const PRIVATE: [&str; 4] = ["\t", "CONTEXT:", "DETAIL:", "STATEMENT:"];
/// For the end of the log, which an orphan that cannot be found would keep open.
const END_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Log(Receiver<String>);

impl Log {
    pub(crate) fn follow(output: impl Read + Send + 'static, file: Option<File>) -> io::Result<Self> {
        let (ended, last_lines) = mpsc::channel();
        std::thread::Builder::new().name("berth-postgres-log".into()).spawn(move || ended.send(copy(output, file)))?;
        Ok(Self(last_lines))
    }

    /// Call it once Postgres has ended.
    pub(crate) fn last_lines(&self) -> String {
        self.0.recv_timeout(END_TIMEOUT).unwrap_or_default()
    }
}

/// Gives the last lines. Each counts once, or every refused connection would push out the cause.
fn copy(output: impl Read, mut file: Option<File>) -> String {
    let mut last = VecDeque::new();
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        if let Some(file) = &mut file {
            let _ = writeln!(file, "{line}");
        }
        // A message follows its time and "[pid] ".
        let message = line.split_once("] ").filter(|_| !line.starts_with('\t')).map_or(&*line, |(_, rest)| rest);
        if !PRIVATE.iter().any(|start| message.starts_with(start)) && !last.iter().any(|kept| kept == message) {
            last.push_back(message.to_owned());
            last.drain(..last.len().saturating_sub(LINES_KEPT));
        }
    }
    Vec::from(last).join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_of_a_stop_outlasts_the_refusals_after_it_and_no_statement_is_kept() {
        let mut log = "12:00 [7] PANIC:  No space left\n12:00 [7] STATEMENT:  INSERT\n\tVALUES ([1] 'x')\n".to_owned();
        log.extend((8..100).map(|pid| format!("12:01 [{pid}] FATAL:  in recovery mode\n")));
        assert_eq!(copy(log.as_bytes(), None), "PANIC:  No space left; FATAL:  in recovery mode");
    }
}
