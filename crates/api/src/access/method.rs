//! Roles, and the rules that an RPC can have.

use serde::Deserialize;

use self::Role::{Admin, Agent, AuditReader, Scheduler};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Role {
    AuditReader,
    Scheduler,
    Agent,
    /// Has every other role too.
    Admin,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Audience {
    /// With or without a credential.
    Anyone,
    Roles(&'static [Role]),
    /// As [`Self::Roles`], but no caller that is limited to queues.
    WholeCluster(&'static [Role]),
    /// Another replica, for a caller that it has admitted.
    Replicas,
    Nobody,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Lifetime {
    /// Bounded by the server's call timeout.
    Brief,
    /// Streams, and work that grows with history.
    Long,
    /// The replica that took the call from the client has already applied the timeout and the message limit.
    Forwarded,
}

#[derive(Debug)]
pub(crate) struct Method {
    /// `package.Service/Method`.
    pub name: &'static str,
    pub audience: Audience,
    pub lifetime: Lifetime,
}

/// As the access file spells them: "scheduler or agent".
pub(super) fn describe(roles: &[Role]) -> String {
    let name = |role: &Role| match role {
        AuditReader => "audit-reader",
        Scheduler => "scheduler",
        Agent => "agent",
        Admin => "admin",
    };
    roles.iter().map(name).collect::<Vec<_>>().join(" or ")
}
