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
    let caller = caller(&request)?;
    let (cluster, call) = prepare(router, &caller, request.into_inner()).await?;
    respond(router.call_shared(&cluster, &caller, call).await)
}

/// Checks a write before it is routed, and gives its cluster's name and its call.
pub(super) async fn prepare<W: Write>(
    router: &Router,
    caller: &Caller,
    mut request: W,
) -> Result<(String, Arc<WriteCall<W>>)> {
    check_text("request_id", request.request_id())?;
    // A repeat must have the same digest whether or not it spells out the default cluster.
    let cluster = cluster_name(request.cluster())?.to_owned();
    request.cluster().clone_from(&cluster);
    let call = Arc::new(WriteCall::from(request));
    // The request is forwarded as it came, and an owner of an older format would skip what it does not know.
    if router.stands_by() {
        router.adapt_to_owners(&mut call.input(caller.footprint()).await?)?;
    }
    Ok((cluster, call))
}
