//! Times outside the log that were stored while a clock was ahead.

use std::time::Duration;

use crate::connection::{Pool, Store};
use crate::error::Result;
use crate::leases::{Lease, interval};

/// Clocks may differ by this much. A time further ahead than that shows that a clock has been put back.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(10);

impl Store {
    /// Brings them back to the database's now. Otherwise a dead replica would keep its leases, a dead agent's cluster
    /// would not go stale, and a request in the fleet queue would stay behind all that came later.
    pub async fn bring_back_future_times(&self) -> Result<()> {
        let (tolerance, longest_lease) = (interval(CLOCK_TOLERANCE), interval(Lease::LONGEST + CLOCK_TOLERANCE));
        let sql = format!(
            "UPDATE berth.all_replicas SET expires = now() WHERE expires > now() + {longest_lease};
             UPDATE berth.leases SET expires = now() WHERE expires > now() + {longest_lease};
             UPDATE berth.clusters SET heartbeat = now() WHERE heartbeat > now() + {tolerance};
             UPDATE berth.fleet_queue SET since = now() + ahead.place * interval '1 microsecond' FROM (
                 SELECT token, row_number() OVER (ORDER BY since) AS place FROM berth.fleet_queue
                 WHERE since > now() + {tolerance}
             ) ahead WHERE fleet_queue.token = ahead.token"
        );
        self.fetch_literal(Pool::Write, sql).await.map(drop)
    }
}
