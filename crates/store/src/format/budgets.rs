//! Queues' budgets, and what has been used of them. Since format 2.

use berth_engine::Name;

use super::form::Time;
use super::macros::{enums, structs};

enums! {
    enum Period { Months(count: u32), Seconds(count: u32), }

    enum WhenSpent { Wait, Borrow, }
}

// Amounts of CPU and of devices are in thousandths.
structs! {
    struct UsageBudget {
        resource: Name,
        hours: i64,
        period: Period,
        when_spent: WhenSpent,
    }

    struct Spending {
        as_of: Time,
        due: Option<Time> = optional,
        meters: Vec<BudgetMeter>,
    }

    struct BudgetMeter {
        resource: Name,
        period: Period,
        used: i128 = optional,
        rate: i64 = optional,
        is_spent: bool = optional,
    }
}
