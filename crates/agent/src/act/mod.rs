//! Makes the cluster agree with Berth. Each pass compares Berth's state with the mirror and does what is missing, so
//! no event needs to be seen and a restart loses nothing.

mod announce;
mod bind;
mod claims;
mod conditions;
mod evict;
mod groups;
mod pods;
mod provisioning;
mod shares;
mod status;
mod volumes;

use std::convert::Infallible;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::announce::{Announcements, announce};
use self::bind::Binder;
pub(crate) use self::claims::Ledger;
use self::claims::Sweeper;
use self::evict::Evictor;
use self::pods::Explainer;
use self::provisioning::Provisioner;
use self::status::StatusWriter;
use crate::berth::{Interrupted, Session};
use crate::{Agent, backoff};

/// The longest between passes when nothing is known to have changed.
const SWEEP_PERIOD: Duration = Duration::from_secs(10);
/// The same, while some bind or eviction waits to be retried.
const RETRY_PERIOD: Duration = Duration::from_millis(500);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(30);
/// The shortest between passes, which lets a burst of decisions share one.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const SHORTEST_STATUS_PAUSE: Duration = Duration::from_millis(250);

/// Binds reserved pods and evicts victims.
pub(crate) async fn carry_out(
    agent: &Agent,
    session: &Session<'_>,
    mut changed: watch::Receiver<()>,
) -> Result<Infallible, Interrupted> {
    let (mut binder, mut evictor, mut sweeper) = (Binder::default(), Evictor::default(), Sweeper::default());
    loop {
        let pods = session.reserved_and_evicted().await?;
        let (victims, reserved): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| pod.evicted);
        let (evicting, binding) =
            tokio::join!(evictor.pass(agent, session, &victims), binder.pass(agent, session, &reserved));
        let progress = binding?.max(evicting).max(sweeper.pass(agent, &reserved).await);
        let period = if progress == Progress::Done { SWEEP_PERIOD } else { RETRY_PERIOD };
        sleep(SHORTEST_PAUSE).await;
        let _ = timeout(period, changed.changed()).await;
    }
}

/// Writes why pods wait, and how groups and queues stand. It runs apart from binding, which a long queue must not slow.
pub(crate) async fn publish(
    agent: &Agent,
    session: &Session<'_>,
    mut changed: watch::Receiver<()>,
) -> Result<Infallible, Interrupted> {
    let (mut explainer, mut provisioner) = (Explainer::default(), Provisioner::default());
    let (mut group_writer, mut share_writer) = (StatusWriter::insisting(), StatusWriter::default());
    loop {
        let started = Instant::now();
        let waiting = session.waiting().await?;
        let (groups, shares) = (session.groups().await?, shares::statuses(agent, session).await?);
        let listing = started.elapsed();
        agent.metrics.waiting_pods.set(waiting.len() as i64);
        tokio::join!(
            explainer.pass(agent, &waiting),
            group_writer.write(agent, groups::statuses(agent, &groups)),
            share_writer.write(agent, shares),
            provisioner.pass(agent, &waiting, &groups),
            claims::deallocate_unusable(agent, &waiting),
        );
        // However long the queue, listing it takes at most a tenth of Berth's time.
        sleep(SHORTEST_STATUS_PAUSE.max(listing * 9).min(SWEEP_PERIOD)).await;
        let _ = timeout(SWEEP_PERIOD.min(agent.options.event_period), changed.changed()).await;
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
    pauses: ExponentialBackoff,
}

impl Default for Retry {
    fn default() -> Self {
        Self { at: Instant::now(), pauses: backoff::up_to(LONGEST_RETRY_PAUSE).build() }
    }
}

impl Retry {
    fn postpone(&mut self) {
        self.at = Instant::now() + self.pauses.next().unwrap_or(LONGEST_RETRY_PAUSE);
    }

    fn is_due(&self) -> bool {
        self.at <= Instant::now()
    }
}
