use std::io::{self, IsTerminal as _};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

const TICK: Duration = Duration::from_millis(100);
/// Between the lines that stand in for a bar in a log.
const LINE_INTERVAL: Duration = Duration::from_secs(2);

/// Shows that work goes on, until it is dropped.
pub(crate) struct Progress {
    doing: &'static str,
    /// `None` when standard error is not a terminal.
    bar: Option<ProgressBar>,
    last_line: Instant,
}

impl Progress {
    pub(crate) fn start(doing: &'static str) -> Self {
        let bar = io::stderr().is_terminal().then(|| {
            let bar =
                ProgressBar::new_spinner().with_style(style("{spinner} {prefix} {msg} {elapsed}")).with_prefix(doing);
            bar.enable_steady_tick(TICK);
            bar
        });
        Self { doing, bar, last_line: Instant::now() }
    }

    pub(crate) async fn during<T>(doing: &'static str, work: impl Future<Output = T>) -> T {
        let _progress = Self::start(doing);
        work.await
    }

    pub(crate) fn update(&mut self, done: u64, total: Option<u64>) {
        let count = || total.map_or_else(|| done.to_string(), |total| format!("{done} of {total}"));
        if let Some(bar) = &self.bar {
            if let (None, Some(total)) = (bar.length(), total) {
                bar.set_style(style("{prefix} {wide_bar} {msg} {elapsed}"));
                bar.set_length(total);
            }
            bar.set_position(done);
            bar.set_message(count());
        } else if self.last_line.elapsed() >= LINE_INTERVAL {
            self.last_line = Instant::now();
            super::note(format_args!("{}: {}", self.doing, count()));
        }
    }
}

fn style(template: &'static str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("a fixed template")
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}
