//! The laws of sharing, checked at every step of seeded simulations by a naive model that reads only the engine's public
//! records and decisions.
//!
//! `BERTH_LAW_SEEDS=0..5000` runs other seeds, and `BERTH_LAW_SEEDS=17..18` one alone.

mod broken;
mod checks;
mod faults;
#[allow(dead_code, reason = "it is shared with the batch tests")]
#[path = "../batch/harness.rs"]
mod harness;
mod history;
mod model;
mod referee;
mod scenario;
mod simulation;
mod victim_cost;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use referee::Breach;
use simulation::Simulation;

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("BERTH_LAW_SEEDS") else { return usual };
    let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.expect("BERTH_LAW_SEEDS must be a range, such as 0..5000")
}

#[test]
fn every_law_holds_at_every_step() {
    let mut situations = check_laws(seeds(0..40), 0);
    situations.retain(|_, count| *count == 0);
    assert!(situations.is_empty(), "no run came to {:?}", situations.keys());
}

#[test]
fn every_law_holds_when_pods_may_be_moved() {
    let situations = check_laws(seeds(0..40), 4);
    let moves: Vec<_> = situations.iter().filter(|(name, _)| name.starts_with("a move:")).collect();
    assert!(!moves.is_empty() && moves.iter().all(|(_, count)| **count > 0), "the runs came only to {moves:?}");
}

/// Returns how often each situation came up.
fn check_laws(seeds: Range<u64>, max_moved_pods: u8) -> BTreeMap<&'static str, usize> {
    let mut situations = BTreeMap::new();
    let mut broken = BTreeMap::<_, Vec<_>>::new();
    for seed in seeds {
        let referee = Simulation::run(seed, max_moved_pods);
        if let Some(Breach { check, reason, state }) = referee.breaches.first() {
            println!("seed {seed} breaks {check}: {reason}\n{state}{}", referee.latest_decisions());
        }
        let failed: BTreeSet<_> = referee.breaches.iter().map(|breach| breach.check).collect();
        failed.into_iter().for_each(|check| broken.entry(check).or_default().push(seed));

        referee.reached.situations.into_iter().for_each(|(name, count)| *situations.entry(name).or_default() += count);
    }
    println!("{situations:#?}");
    assert!(broken.is_empty(), "these checks fail on these seeds: {broken:?}");
    situations
}
