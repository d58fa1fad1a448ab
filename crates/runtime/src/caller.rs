//! An admitted caller, as handlers and web pages see it.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use berth_memory::Footprint;
use berth_telemetry::Trace;

use crate::error::{Error, Result};

/// Who a caller is, and which clusters and queues it may use.
#[derive(Debug)]
pub struct Identity {
    pub name: String,
    /// `None` is every cluster.
    pub clusters: Option<BTreeSet<String>>,
    /// It may change only the work in these and below them. `None` is no limit.
    pub queues: Option<BTreeSet<String>>,
}

impl Identity {
    pub const SYSTEM: &str = "berth";
    pub const ANONYMOUS: &str = "anonymous";

    pub fn system() -> Arc<Self> {
        static SYSTEM: LazyLock<Arc<Identity>> = LazyLock::new(|| Identity::unrestricted(Identity::SYSTEM));
        SYSTEM.clone()
    }

    pub fn anonymous() -> Arc<Self> {
        static ANONYMOUS: LazyLock<Arc<Identity>> = LazyLock::new(|| Identity::unrestricted(Identity::ANONYMOUS));
        ANONYMOUS.clone()
    }

    fn unrestricted(name: &str) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), clusters: None, queues: None })
    }
}

/// Someone whose role allows the call at hand. What is left to check is the cluster, and the queue.
#[derive(Clone, Debug)]
pub struct Caller {
    identity: Arc<Identity>,
    trace: Trace,
    forwarded: bool,
    /// A worker keeps its caller until the commit, so a call that is cancelled counts for as long as its work goes on.
    footprint: Footprint,
}

impl Caller {
    pub fn new(identity: Arc<Identity>, trace: Trace, forwarded: bool) -> Self {
        Self { identity, trace, forwarded, footprint: Footprint::default() }
    }

    /// Limits the memory of its call.
    pub fn within(self, footprint: Footprint) -> Self {
        Self { footprint, ..self }
    }

    /// The server itself, for work that no call asked for.
    pub fn system() -> Self {
        Self::new(Identity::system(), Trace::default(), false)
    }

    /// A caller that was admitted earlier, for work that it left in a queue.
    pub fn on_behalf_of(name: String, clusters: Option<Vec<String>>, queues: Option<BTreeSet<String>>) -> Self {
        let identity = Identity { name, clusters: clusters.map(BTreeSet::from_iter), queues };
        Self::new(Arc::new(identity), Trace::default(), false)
    }

    pub fn name(&self) -> &str {
        &self.identity.name
    }

    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    pub fn footprint(&self) -> &Footprint {
        &self.footprint
    }

    /// Whether another replica passed the call on.
    pub fn is_forwarded(&self) -> bool {
        self.forwarded
    }

    pub fn may(&self, cluster: &str) -> bool {
        self.identity.clusters.as_ref().is_none_or(|clusters| clusters.contains(cluster))
    }

    /// The clusters that the caller is confined to, if it is confined.
    pub fn clusters(&self) -> Option<Vec<String>> {
        self.identity.clusters.as_ref().map(|clusters| clusters.iter().cloned().collect())
    }

    /// The queues that the caller is limited to, if it is limited.
    pub fn queues(&self) -> Option<&BTreeSet<String>> {
        self.identity.queues.as_ref()
    }

    pub fn check(&self, cluster: &str) -> Result<()> {
        if self.may(cluster) {
            return Ok(());
        }
        Err(Error::Forbidden { caller: self.name().into(), cluster: cluster.into() })
    }

    /// For what affects every cluster.
    pub fn check_all(&self) -> Result<()> {
        if self.identity.clusters.is_none() {
            return Ok(());
        }
        Err(Error::NeedsEveryCluster { caller: self.name().into() })
    }
}
