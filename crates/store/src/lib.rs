//! Everything that Berth keeps in Postgres.
//!
//! The truth about a cluster is its **log**: one row per committed batch, with each command and the records that
//! it changed. The state at any revision is a **checkpoint** plus the later changes, so loading never runs a command
//! and survives a change in how the engine decides. **Decisions** are written in the same transaction, and serve
//! history, watches and SQL. A hash chain covers both.
//!
//! Only the **owner**, the replica that has a cluster's lease, appends to its log. A commit names the lease's epoch and
//! the head that it continues, so neither a former owner nor one that missed a restore of the database can write.

mod batch;
mod block;
mod chain;
mod checkpoint;
mod clock;
mod clusters;
mod commit;
mod connection;
mod decision_row;
mod deletion;
mod entry;
mod error;
mod feed;
mod fleet;
pub mod format;
mod frames;
mod head;
mod history;
mod leases;
mod loader;
mod log;
mod log_size;
mod migrate;
mod profiles;
mod prune;
mod records;
mod requests;
mod tuple;
mod types;
mod url;
mod usage;

pub use batch::{Batch, Claim};
pub use chain::ChainReport;
pub use clock::CLOCK_TOLERANCE;
pub use clusters::{ClusterRow, ClusterUpdate};
pub use connection::{Settings, Store};
pub use decision_row::Record;
pub use entry::{Entry, Loss, Origin, PassedOver};
pub use error::{Error, Result};
pub use feed::{Cursor, Feed, InvalidCursor};
pub use fleet::{Enqueue, FleetClaim, JobRow, Policy, QueuePlace, Queued, Standing, Terms, Token};
pub use head::Head;
pub use history::{Filter, Page, PageKey};
pub use leases::{Lease, Replica};
pub use log::{AsOf, Loaded, LoggedCommand};
pub use log_size::LogSize;
pub use profiles::{NewProfile, ProfileVersion};
pub use requests::Request;
pub use usage::{Dimension, Period, PeriodUsage, Run, RunKey, Usage, UsageQuery, UsageRow};
pub use uuid::Uuid;
