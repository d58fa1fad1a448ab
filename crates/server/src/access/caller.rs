//! An admitted caller, as handlers and web pages see it.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use tonic::{Request, Status};

use super::method::Role;
use crate::telemetry::Trace;

#[derive(Debug)]
pub(super) struct Identity {
    pub name: String,
    pub roles: Vec<Role>,
    /// `None` is every cluster.
    pub clusters: Option<BTreeSet<String>>,
}

impl Identity {
    pub(super) const SYSTEM: &str = "berth";
    pub(super) const ANONYMOUS: &str = "anonymous";

    pub(super) fn system() -> Arc<Self> {
        static SYSTEM: LazyLock<Arc<Identity>> = LazyLock::new(|| Identity::unrestricted(Identity::SYSTEM));
        SYSTEM.clone()
    }

    pub(super) fn anonymous() -> Arc<Self> {
        static ANONYMOUS: LazyLock<Arc<Identity>> = LazyLock::new(|| Identity::unrestricted(Identity::ANONYMOUS));
        ANONYMOUS.clone()
    }

    fn unrestricted(name: &str) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), roles: vec![Role::Admin], clusters: None })
    }

    pub(super) fn is_admin_or_one_of(&self, roles: &[Role]) -> bool {
        self.roles.iter().any(|role| *role == Role::Admin || roles.contains(role))
    }
}

/// Someone whose role allows the call at hand. What is left to check is the cluster.
#[derive(Clone, Debug)]
pub(crate) struct Caller {
    identity: Arc<Identity>,
    trace: Trace,
    forwarded: bool,
}

impl Caller {
    pub(super) fn new(identity: Arc<Identity>, trace: Trace, forwarded: bool) -> Self {
        Self { identity, trace, forwarded }
    }

    pub(crate) fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        request.extensions().get().cloned().ok_or_else(|| Status::unauthenticated("the call was not admitted"))
    }

    /// The server itself, for work that no call asked for.
    pub(crate) fn system() -> Self {
        Self::new(Identity::system(), Trace::default(), false)
    }

    /// A caller that was admitted earlier, for work that it left in a queue.
    pub(crate) fn on_behalf_of(name: String, clusters: Option<Vec<String>>) -> Self {
        let identity = Identity { name, roles: Vec::new(), clusters: clusters.map(BTreeSet::from_iter) };
        Self::new(Arc::new(identity), Trace::default(), false)
    }

    pub(crate) fn name(&self) -> &str {
        &self.identity.name
    }

    pub(crate) fn trace(&self) -> &Trace {
        &self.trace
    }

    /// Whether another replica passed the call on.
    pub(crate) fn is_forwarded(&self) -> bool {
        self.forwarded
    }

    pub(crate) fn may(&self, cluster: &str) -> bool {
        self.identity.clusters.as_ref().is_none_or(|clusters| clusters.contains(cluster))
    }

    /// The clusters that the caller is confined to, if it is confined.
    pub(crate) fn clusters(&self) -> Option<Vec<String>> {
        self.identity.clusters.as_ref().map(|clusters| clusters.iter().cloned().collect())
    }

    pub(crate) fn check(&self, cluster: &str) -> Result<(), Status> {
        if self.may(cluster) {
            return Ok(());
        }
        Err(Status::permission_denied(format!("{} has no access to cluster {cluster:.253}", self.name())))
    }

    /// For what affects every cluster.
    pub(crate) fn check_all(&self) -> Result<(), Status> {
        if self.identity.clusters.is_none() {
            return Ok(());
        }
        Err(Status::permission_denied(format!("this concerns every cluster, and {} has only some", self.name())))
    }
}
