//! What all requests that change a cluster share: parsing beside the worker, and request ids.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use berth_engine::Input;
use berth_manifest::limits::MAX_OBJECTS;
use berth_proto::v1;
use berth_runtime::requests::{Begun, Digests};
use berth_runtime::{CallContext, CallOrder, ClusterCall, OwnedCluster, blocking, lock};
use berth_telemetry::{self as telemetry, Stage};
use berth_wire::Invalid;
use prost::Message;

use crate::error::{Error, Result};

/// Reading a request of up to this many bytes costs less than moving it to another thread.
const SMALL_REQUEST: usize = 4 << 10;

/// What a write does on the worker's thread.
pub(crate) type Work<Reply> = Box<dyn FnOnce(&mut CallContext) -> Result<Reply> + Send>;

/// A request that may change a cluster.
pub(crate) trait Write: Message + Clone + Default + 'static {
    type Reply: Message + Default + 'static;
    /// It is part of every stored request's digest, so it must never change.
    const NAME: &'static str;
    const ORDER: CallOrder = CallOrder::Next;

    fn cluster(&mut self) -> &mut String;

    /// Empty if the reply is not to be remembered.
    fn request_id(&self) -> &str;

    fn manifests(&mut self) -> &mut [v1::Manifest] {
        &mut []
    }

    /// The objects and pods that it brings. Only a replica that stands by asks, since [`Self::plan`] reads them too.
    fn input(&self) -> Result<Input> {
        Ok(Input::default())
    }

    /// Parses and checks the request beside the worker, and gives what is left to do on it.
    fn plan(&self) -> Result<Work<Self::Reply>>;

    fn creates_cluster(&self) -> bool {
        false
    }

    /// Whether [`Self::plan`] may take long although the request is short.
    fn expands(&self) -> bool {
        false
    }
}

/// A write as the router takes it.
pub(crate) struct WriteCall<W: Write> {
    request: W,
    /// Kept from the check that a new cluster needs, so that the request is parsed only once.
    plan: Mutex<Option<Work<W::Reply>>>,
}

impl<W: Write> From<W> for WriteCall<W> {
    fn from(request: W) -> Self {
        Self { request, plan: Mutex::new(None) }
    }
}

impl<W: Write> WriteCall<W> {
    pub(crate) async fn input(self: &Arc<Self>) -> Result<Input> {
        self.compute(W::input).await?
    }

    async fn take_plan(self: &Arc<Self>) -> Result<Work<W::Reply>> {
        if let Some(plan) = lock(&self.plan).take() {
            return Ok(plan);
        }
        self.compute(W::plan).await?
    }

    async fn compute<T: Send + 'static>(self: &Arc<Self>, work: fn(&W) -> T) -> Result<T> {
        if self.request.encoded_len() <= SMALL_REQUEST && !self.request.expands() {
            return Ok(work(&self.request));
        }
        let call = self.clone();
        Ok(blocking(move || work(&call.request)).await?)
    }
}

impl<W: Write> ClusterCall for WriteCall<W> {
    type Request = W;
    type Reply = W::Reply;
    type Error = Error;
    const NAME: &'static str = W::NAME;

    fn request(&self) -> &W {
        &self.request
    }

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<W::Reply> {
        let begin = async {
            let id = self.request.request_id();
            if id.is_empty() {
                return Ok(None);
            }
            let digests = self.compute(digests).await?;
            Ok::<_, Error>(Some(owned.requests.begin(id, digests).await?))
        };
        let plan = async {
            let started = Instant::now();
            let plan = self.take_plan().await;
            telemetry::stage(Stage::Parse, started, [owned.caller.trace()]);
            plan
        };
        // Looks up the request id while the input is parsed.
        let (begun, plan) = tokio::join!(biased; begin, plan);
        let ticket = match begun? {
            Some(Begun::Answered(first)) => return Ok(first),
            Some(Begun::New(ticket)) => Some(ticket),
            None => None,
        };
        let plan = plan?;
        owned
            .run_ordered(W::ORDER, move |cx| {
                let reply = plan(cx)?;
                if let Some(ticket) = ticket {
                    cx.remember(ticket, &reply);
                }
                Ok(reply)
            })
            .await
    }

    async fn creates_cluster(self: Arc<Self>) -> Result<bool> {
        let plan = self.take_plan().await?;
        *lock(&self.plan) = Some(plan);
        Ok(self.request.creates_cluster())
    }

    fn is_repeatable(&self) -> bool {
        !self.request.request_id().is_empty()
    }
}

fn digests<W: Write>(request: &W) -> Digests {
    Digests::of(W::NAME, request, |request| request.manifests().iter_mut().for_each(|file| file.name.clear()))
}

/// Reads a repeated field, naming an item that is refused by its index.
pub(super) fn parse_each<T, U>(
    field: impl Display,
    items: &[T],
    parse: impl Fn(&str, &T) -> Result<U, Invalid>,
) -> Result<Vec<U>> {
    if items.len() > MAX_OBJECTS {
        return Err(Error::invalid(field, format!("has more than {MAX_OBJECTS} items")));
    }
    items.iter().enumerate().map(|(index, item)| Ok(parse(&format!("{field}[{index}]"), item)?)).collect()
}

/// Whether a short request may stand for many pods, or for much text by way of YAML aliases.
pub(super) fn expands(manifests: &[v1::Manifest], gangs: &[v1::Gang]) -> bool {
    let multiplies = |text: &[u8]| {
        let mentions = |word: &[u8]| text.windows(word.len()).any(|window| window == word);
        text.contains(&b'*') || text.contains(&0) || mentions(b"template")
    };
    manifests.iter().any(|manifest| multiplies(&manifest.content))
        || gangs.iter().flat_map(|gang| &gang.pod_sets).any(|set| set.count > 64 || !set.template.is_empty())
}
