//! What the handlers share.

use std::sync::Arc;

use berth_runtime::{Caller, Router};
use berth_wire::{check_text, cluster_name};
use tonic::{Request, Response, Status};

use crate::calls::read::{Idempotent, Repeatable};
use crate::calls::write::{Write, WriteCall};
use crate::error::{Error, Result};

pub(super) type Reply<T> = Result<Response<T>, Status>;

pub(super) fn respond<T>(result: Result<T, impl Into<Error>>) -> Reply<T> {
    result.map(Response::new).map_err(|error| error.into().into())
}

/// Whom the port admitted.
pub(super) fn caller<T>(request: &Request<T>) -> Result<Caller, Status> {
    request.extensions().get().cloned().ok_or_else(|| Status::unauthenticated("the call was not admitted"))
}

/// Takes a request, as it is, to the cluster that `field` of it names.
pub(super) async fn route<R: Idempotent>(
    router: &Router,
    request: Request<R>,
    field: fn(&R) -> &str,
) -> Reply<R::Reply> {
    let caller = caller(&request)?;
    let cluster = cluster_name(field(request.get_ref())).map_err(Error::from)?.to_owned();
    respond(router.call(&cluster, &caller, Repeatable::new(request.into_inner())).await)
}

pub(super) async fn write<W: Write>(router: &Router, request: Request<W>) -> Reply<W::Reply> {
    let (caller, mut request) = (caller(&request)?, request.into_inner());
    let cluster = normalize(&mut request)?;
    let call = Arc::new(WriteCall::from(request));
    call.check_for_owner(router).await?;
    respond(router.call_shared(&cluster, &caller, call).await)
}

/// Checks a write's request id and cluster, and gives the cluster's name.
pub(super) fn normalize(request: &mut impl Write) -> Result<String> {
    check_text("request_id", request.request_id())?;
    // A repeat must have the same digest whether or not it spells out the default cluster.
    let cluster = cluster_name(request.cluster())?.to_owned();
    request.cluster().clone_from(&cluster);
    Ok(cluster)
}
