//! Makes the cluster agree with Berth. Each pass compares Berth's state with the mirror and does what is missing, so
//! no event needs to be seen and a restart loses nothing.

mod bind;
mod conditions;
mod evict;
mod groups;
mod pods;
mod volumes;

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use self::bind::Binder;
use self::evict::Evictor;
use self::groups::GroupWriter;
use crate::Agent;
use crate::backoff::Backoff;
use crate::berth::{Interrupted, Session};

/// The longest between passes when nothing is known to have changed.
const SWEEP_PERIOD: Duration = Duration::from_secs(10);
/// The same, while some bind or eviction waits for another attempt.
const RETRY_PERIOD: Duration = Duration::from_millis(500);
/// The shortest between passes, which lets a burst of decisions share one.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const SHORTEST_STATUS_PAUSE: Duration = Duration::from_millis(250);

/// Binds reserved pods and evicts victims.
pub(crate) async fn carry_out(
    agent: &Agent,
    session: &Session<'_>,
    mut changed: watch::Receiver<()>,
) -> Result<Infallible, Interrupted> {
    let (mut binder, mut evictor) = (Binder::default(), Evictor::default());
    loop {
        let pods = session.reserved_and_evicted().await?;
        let (victims, reserved): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| pod.evicted);
        let (evicting, binding) = tokio::join!(evictor.pass(agent, &victims), binder.pass(agent, session, &reserved));
        let period = if binding?.max(evicting) == Progress::Done { SWEEP_PERIOD } else { RETRY_PERIOD };
        sleep(SHORTEST_PAUSE).await;
        let _ = timeout(period, changed.changed()).await;
    }
}

/// Writes why pods wait and how groups stand. It runs apart from binding, which a long queue must not slow.
pub(crate) async fn publish(
    agent: &Agent,
    session: &Session<'_>,
    mut changed: watch::Receiver<()>,
) -> Result<Infallible, Interrupted> {
    let mut groups = GroupWriter::default();
    loop {
        let started = Instant::now();
        let waiting = session.waiting().await?;
        let statuses = session.groups().await?;
        let listing = started.elapsed();
        tokio::join!(pods::explain_waiting(agent, &waiting), groups.pass(agent, &statuses));
        // However long the queue, listing it takes at most a tenth of Berth's time.
        sleep(SHORTEST_STATUS_PAUSE.max(listing * 9).min(SWEEP_PERIOD)).await;
        let _ = timeout(SWEEP_PERIOD, changed.changed()).await;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Done,
    WorkRemains,
}

/// When something that failed may be tried again.
#[derive(Debug)]
struct Retry {
    at: Instant,
    backoff: Backoff,
}

impl Default for Retry {
    fn default() -> Self {
        Self { at: Instant::now(), backoff: Backoff::up_to(Duration::from_secs(30)) }
    }
}

impl Retry {
    fn postpone(&mut self) {
        self.at = Instant::now() + self.backoff.pause();
    }

    fn is_due(&self) -> bool {
        self.at <= Instant::now()
    }
}
