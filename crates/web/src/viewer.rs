//! What every view takes from its request.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use berth_api::{Caller, ErrorKind, Idempotent, Queries};
use http::request::Parts;

use crate::layout::Failure;

/// How many rows a table shows at once.
pub(crate) const PAGE_SIZE: i32 = 100;

/// Whoever asked for a page, and with which parameters.
pub(crate) struct Viewer {
    pub(crate) queries: Arc<Queries>,
    pub(crate) caller: Caller,
    parameters: Vec<(String, String)>,
}

impl FromRequestParts<Arc<Queries>> for Viewer {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, queries: &Arc<Queries>) -> Result<Self, Failure> {
        let caller = parts.extensions.get::<Caller>();
        let caller = caller.ok_or_else(|| Failure::new(ErrorKind::Unauthenticated, "no caller is known"))?;
        let Query(parameters) = Query::try_from_uri(&parts.uri)
            .map_err(|_| Failure::new(ErrorKind::Invalid, "The part of the address after the ? cannot be read."))?;
        Ok(Self { queries: queries.clone(), caller: caller.clone(), parameters })
    }
}

impl Viewer {
    pub(crate) async fn ask<R: Idempotent>(&self, cluster: &str, request: R) -> Result<R::Reply, Failure> {
        Ok(self.queries.ask(&self.caller, cluster, request).await?)
    }

    /// Each value that is given, without the spaces that come with pasting.
    pub(crate) fn parameters(&self, name: &str) -> impl Iterator<Item = &str> {
        let given = self.parameters.iter().filter(move |(other, _)| other == name);
        given.map(|(_, value)| value.trim()).filter(|value| !value.is_empty())
    }

    /// The last, or else empty.
    pub(crate) fn parameter(&self, name: &str) -> String {
        self.parameters(name).last().unwrap_or_default().into()
    }
}
