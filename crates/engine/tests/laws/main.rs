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
    let (seeds, mut situations) = (seeds(0..40), BTreeMap::<_, usize>::new());
    let (mut broken, mut gaps) = <(BTreeMap<_, Vec<_>>, BTreeMap<_, Vec<_>>)>::default();
    for seed in seeds.clone() {
        let referee = Simulation::run(seed);
        if let Some(Breach { check, reason, state }) = referee.breaches.first() {
            println!("seed {seed} breaks {check}: {reason}\n{state}{}", referee.latest_decisions());
        }
        let failed: BTreeSet<_> = referee.breaches.iter().map(|breach| breach.check).collect();
        failed.into_iter().for_each(|check| broken.entry(check).or_default().push(seed));
        referee.reached.gaps.into_iter().for_each(|gap| gaps.entry(gap).or_default().push(seed));
        referee.reached.situations.into_iter().for_each(|(name, count)| *situations.entry(name).or_default() += count);
    }
    println!("{situations:#?}\nThe seeds with each gap: {gaps:?}");
    assert!(broken.is_empty(), "these checks fail on these seeds: {broken:?}");
    for (gap, runs) in gaps {
        // Two runs more, since any change to the engine gives each seed another history.
        assert!(runs.len() <= 2 + gap.ceiling() * seeds.clone().count() / 100, "{gap:?} comes up too often: {runs:?}");
    }
    situations.retain(|_, count| *count == 0);
    assert!(situations.is_empty(), "no run came to {:?}", situations.keys());
}
