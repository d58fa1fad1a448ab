//! Usage: runs, and the sums that outlast them. `migrations/0007_usage.sql` says how those are kept.

mod accounts;
mod ledger;
mod periods;
mod queries;
mod runs;

pub(crate) use self::ledger::CLOSE;
pub use self::periods::{Period, PeriodUsage};
pub use self::queries::{Dimension, Run, RunKey, Usage, UsageQuery, UsageRow};
