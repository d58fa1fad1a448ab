//! What every view takes from its request.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use berth_api::{Caller, ErrorKind, Idempotent, Queries};
use http::request::Parts;
use serde::Deserialize;

use crate::layout::Failure;

/// How many rows a table shows at once.
pub(crate) const PAGE_SIZE: i32 = 100;

/// Whoever asked for a page.
pub(crate) struct Viewer {
    pub(crate) queries: Arc<Queries>,
    pub(crate) caller: Caller,
}

impl FromRequestParts<Arc<Queries>> for Viewer {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, queries: &Arc<Queries>) -> Result<Self, Failure> {
        let caller = parts.extensions.get::<Caller>();
        let caller = caller.ok_or_else(|| Failure::new(ErrorKind::Unauthenticated, "no caller is known"))?;
        Ok(Self { queries: queries.clone(), caller: caller.clone() })
    }
}

impl Viewer {
    pub(crate) async fn ask<R: Idempotent>(&self, cluster: &str, request: R) -> Result<R::Reply, Failure> {
        Ok(self.queries.ask(&self.caller, cluster, request).await?)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Paging {
    pub(crate) page: String,
}
