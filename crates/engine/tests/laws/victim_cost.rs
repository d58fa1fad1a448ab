//! The search for victims against brute force, on small full clusters. Prints the table in the docs.

use std::collections::BTreeMap;

use berth_engine::*;
use fastrand::Rng;

use crate::history::replay;
use crate::model::{Cost, Holds, State, View};
use crate::scenario::Scenario;

/// Jobs that are tried on each cluster, one at a time.
const TRIES: usize = 12;

#[derive(Default)]
struct Tally {
    /// Cases in which some victims would make room.
    cases: usize,
    none_found: usize,
    /// Misses on a criterion that comes before the work lost.
    worse: usize,
    /// For the other misses, the work lost as a multiple of the least.
    work_ratios: Vec<f64>,
}

impl Tally {
    fn add(&mut self, found: Option<Cost>, least: Cost) {
        let rank = |cost: Cost| Cost { work_lost: 0, earlier_evictions: 0, ..cost };
        self.cases += 1;
        match found {
            None => self.none_found += 1,
            Some(cost) if cost <= least => {}
            Some(cost) if rank(cost) != rank(least) => self.worse += 1,
            Some(cost) => self.work_ratios.push(cost.work_lost as f64 / least.work_lost as f64),
        }
    }

    fn percent(&self, count: usize) -> f64 {
        100.0 * count as f64 / self.cases as f64
    }
}

fn schedule(input: Input, forbid_preemption: bool) -> Command {
    Command::Schedule(Schedule { input, forbid_preemption, ..Schedule::default() })
}

fn measure(seed: u64, tallies: &mut BTreeMap<(&str, &str), Tally>) {
    let mut random = Rng::with_seed(seed);
    let mut scenario = Scenario::draw(&mut random);
    scenario.gangs = 4;
    let mut world = scenario.world();
    world.audited = false;
    for index in 0..20 {
        world.try_execute(&schedule(scenario.draw_job(&mut random, &format!("j{index}"), 600), true)).unwrap();
        world.now.0 += random.i64(0..100) * 1_000_000;
    }
    for index in 0..TRIES {
        let input = scenario.draw_job(&mut random, &format!("new{index}"), 600);
        let groups = input.objects.iter().map(|it| Removal { object: it.reference(), uid: Name::default() });
        let pods = input.pods.iter().map(|pod| crate::harness::removal(Kind::Pod, pod.key.clone()));
        let (withdraw, job) = (Command::Delete(pods.chain(groups).collect()), Job::of(&input.pods[0]));
        world.try_execute(&Command::Apply(input)).unwrap();

        let state = State::of(&world);
        let asks = state.asks();
        if !asks.iter().any(|ask| state.fits(ask, View::Now, Holds::Kept) || state.is_plain(ask))
            && let Some((least, ask)) = asks
                .iter()
                .filter_map(|ask| Some((state.cheapest_victims(ask, usize::MAX)?.0, ask)))
                .min_by_key(|(cost, _)| *cost)
        {
            let context = Context::new(&world.config, world.now, u64::MAX);
            let decisions = world.cluster.preview(&Command::Retry(job), &context).unwrap().decisions;
            let mut found = None;
            replay(&state, &decisions, &mut state.clone(), |state, grant| {
                let (ask, units) = (&grant.ask, state.units(&grant.ask, &grant.victims));
                assert!(
                    units.iter().all(|unit| !unit.grounds.is_empty()) && state.are_borrowed(ask, &units),
                    "seed {seed}"
                );
                found.get_or_insert(state.cost(ask, &grant.victims));
            });
            let shape = if ask.pods.len() == 1 { "One pod" } else { "Gang" };
            tallies.entry((shape, if ask.is_owed() { "reclaim" } else { "priority" })).or_default().add(found, least);
        }
        world.try_execute(&withdraw).unwrap();
    }
}

#[test]
fn the_search_seldom_misses_the_cheapest_victims() {
    let mut tallies = BTreeMap::new();
    crate::seeds(0..500).for_each(|seed| measure(seed, &mut tallies));
    println!("| Job | Cases | No victims found | Worse on an earlier criterion | More work lost | Median; most |");
    assert_eq!(tallies.len(), 4);
    for ((shape, ground), tally) in &mut tallies {
        tally.work_ratios.sort_by(f64::total_cmp);
        let ratios = &tally.work_ratios;
        let [none_found, worse, dearer] = [tally.none_found, tally.worse, ratios.len()].map(|it| tally.percent(it));
        let [median, most] = [ratios.get(ratios.len() / 2), ratios.last()].map(|it| it.copied().unwrap_or(1.0));
        println!(
            "| {shape}, {ground} | {} | {none_found:.1}% | {worse:.1}% | {dearer:.1}% | x{median:.2}; x{most:.2} |",
            tally.cases
        );
        let ceiling = if *shape == "Gang" { 2.0 } else { 1.0 };
        assert!(tally.cases >= 100, "too few cases tell nothing");
        assert!(none_found <= ceiling && worse <= ceiling && dearer <= ceiling && median <= 3.0);
    }
}
