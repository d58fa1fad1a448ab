//! Runs each case at its usual size and at ten times that, and fails if the cost grows much faster than the work.

use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::Duration;

use cpu_time::ThreadTime;

const HIGHEST_RATIO: f64 = 15.0;
const ROUNDS: usize = 3;
const CACHE_LINE: usize = 64;

/// Several times a CPU's largest cache.
static FILLER: LazyLock<Vec<u8>> = LazyLock::new(|| vec![1; 128 << 20]);

/// What grows, its usual size, and a run that gives the cost of a size.
pub(crate) type Case = (&'static str, usize, fn(usize) -> Duration);

/// In CPU time, which other work on the machine disturbs least.
pub(crate) fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    // Otherwise only the small size would find its input in the CPU's cache. Filling a block can bypass that cache.
    std::hint::black_box(FILLER.iter().step_by(CACHE_LINE).max());
    let start = ThreadTime::now();
    let _result = std::hint::black_box(work());
    start.elapsed()
}

/// Arguments choose the cases that have one of them in their name.
pub(crate) fn compare(cases: &[Case]) -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_chosen = |(name, ..): &&Case| words.is_empty() || words.iter().any(|word| name.contains(word));
    let mut outcome = ExitCode::SUCCESS;
    println!("{:<60}{:>7}{:>10}{:>10}{:>7}", "Case", "Size", "ms", "At 10x", "Ratio");
    for (name, size, run) in cases.iter().filter(is_chosen) {
        // Ten small runs last as long as a large one, so the quickest round of each has met as much disturbance.
        let round = |_| [(0..10).map(|_| run(*size)).sum::<Duration>() / 10, run(10 * size)];
        let quickest = (0..ROUNDS).map(round).fold([Duration::MAX; 2], |[a, b], [c, d]| [a.min(c), b.min(d)]);
        let [usual, tenfold] = quickest.map(|cost| cost.as_secs_f64() * 1000.0);
        let ratio = tenfold / usual;
        let verdict = if ratio > HIGHEST_RATIO { "  too steep" } else { "" };
        println!("{name:<60}{size:>7}{usual:>10.1}{tenfold:>10.1}{ratio:>7.1}{verdict}");
        if ratio > HIGHEST_RATIO {
            outcome = ExitCode::FAILURE;
        }
    }
    outcome
}
