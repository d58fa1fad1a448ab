//! The calls that other replicas may forward to this one.

use std::collections::HashMap;
use std::sync::Arc;

use berth_manifest::pod_bytes;
use berth_memory::Part;
use bytes::Bytes;
use futures::future::BoxFuture;

use crate::call::ClusterCall;
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::payload::{Payload, decode};
use crate::router::Router;

type Handler<E> = Box<dyn Fn(String, Caller, Bytes) -> BoxFuture<'static, Result<Bytes, E>> + Send + Sync>;

/// `E` is what every registered call's error converts to.
pub struct Calls<E> {
    router: Arc<Router>,
    handlers: HashMap<&'static str, Handler<E>>,
}

impl<E: From<Error> + Send + 'static> Calls<E> {
    pub fn new(router: Arc<Router>) -> Self {
        Self { router, handlers: HashMap::new() }
    }

    /// `make` turns a forwarded request back into its call. Panics if the call's name is taken.
    pub fn register<C: ClusterCall>(&mut self, make: impl Fn(C::Request) -> C + Clone + Send + Sync + 'static)
    where
        E: From<C::Error>,
    {
        let router = self.router.clone();
        let handler: Handler<E> = Box::new(move |cluster, caller, body| {
            let (router, make) = (router.clone(), make.clone());
            Box::pin(async move {
                let call = make(decode(body).await.map_err(<E as From<Error>>::from)?);
                let counted = caller.footprint().set(Part::Input, call.pods().map(pod_bytes).sum());
                counted.map_err(|exhausted| <E as From<Error>>::from(exhausted.into()))?;
                let reply = router.call(&cluster, &caller, call).await?;
                reply.to_bytes().map_err(<E as From<Error>>::from)
            })
        });
        assert!(self.handlers.insert(C::NAME, handler).is_none(), "two calls are named {}", C::NAME);
    }

    /// Runs a forwarded call, and gives its encoded reply.
    pub async fn answer(&self, name: &str, cluster: String, caller: Caller, body: Bytes) -> Result<Bytes, E> {
        let handler = self.handlers.get(name).ok_or_else(|| Error::UnknownCall(name.into()))?;
        handler(cluster, caller, body).await
    }
}
