//! So many GPU-hours a period.

use std::time::Duration;

use berth_engine::*;

use crate::harness::*;
use crate::sharing::*;

/// The tests begin this long before a day ends.
const REST_OF_DAY: u64 = 86_400 - 1000;

fn with_budget(queue: Queue, gpu_hours: i64, when_spent: WhenSpent) -> Queue {
    let period = Period::Seconds(86_400);
    Queue {
        budgets: vec![UsageBudget { resource: GPU.into(), hours: gpu_hours * ONE_GPU, period, when_spent }],
        ..queue
    }
}

fn used_hours(world: &World, queue: &str) -> i64 {
    whole_gpus(world.cluster.budgets(&queue.into(), world.now)[0].used_hours)
}

#[test]
fn a_spent_budget_stops_new_jobs_below_it_until_the_next_period() {
    let lab = with_budget(Queue { namespaces: Vec::new(), ..team("lab", 16) }, 8, WhenSpent::Wait);
    let mut world = shared(nodes(2), [lab, team("vision", 8).under("lab")]);
    world.submit(pod("vision/first", 8));
    world.wait(3599);
    world.submit(pod("vision/in-time", 1));
    world.delete(&["vision/in-time"]);
    world.wait(1);
    assert_eq!(world.submit(pod("vision/late", 1))[0].reason, Reason::BudgetSpent);
    world.submit(pod("vision/cpu-only", 0));
    world.restart();
    world.wait(REST_OF_DAY - 3601);
    assert_eq!((world.placed(), world.evicted()), (vec!["cpu-only", "first"], vec![]));
    world.wait(1);
    assert_eq!((world.placed(), used_hours(&world, "lab")), (vec!["cpu-only", "first", "late"], 0));
}

#[test]
fn past_a_budget_that_says_so_a_queue_only_borrows() {
    let mut world = shared(nodes(1), [with_budget(team("vision", 8), 8, WhenSpent::Borrow), team("speech", 4)]);
    world.submit(pod("vision/train", 8));
    world.submit(pod("speech/owed", 4));
    world.wait(3599);
    assert_eq!(world.evicted(), NOBODY);
    world.wait(1);
    assert_eq!(world.evicted(), ["train"]);
    world.let_victims_leave();
    assert_eq!(outcomes(&world.submit(pod("vision/small", 4))), [Outcome::Placed]);
}

#[test]
fn a_step_of_the_clock_spends_nothing() {
    let mut world = shared(nodes(1), [with_budget(team("vision", 8), 16, WhenSpent::Wait)]);
    world.submit(pod("vision/train", 4));
    world.wait(3600);
    let from = world.now;
    world.now = from + Duration::from_secs(10 * 3600);
    world.run(Command::SetClockForward { from });
    world.wait(3600);
    assert_eq!(used_hours(&world, "vision"), 8);
    assert_eq!(outcomes(&world.submit(pod("vision/next", 4))), [Outcome::Placed]);
}
