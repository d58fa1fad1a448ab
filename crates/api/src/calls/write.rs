//! What all requests that change a cluster share: parsing beside the worker, and request ids.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use berth_engine::{Cluster, Command, Config, Context, Input, Time};
use berth_manifest::limits::MAX_OBJECTS;
use berth_memory::{Footprint, MIB};
use berth_proto::v1;
use berth_runtime::requests::{Begun, Digests, Requests};
use berth_runtime::{CallContext, CallOrder, Caller, ClusterCall, OwnedCluster, Payload, blocking, lock};
use berth_telemetry::{self as telemetry, Stage};
use berth_wire::Invalid;
use prost::Message;

use crate::error::{Error, Result};

/// Reading a request of up to this many bytes costs less than moving it to another thread.
const SMALL_REQUEST: usize = 4 << 10;

/// A request that would create a cluster is first tried on an empty one, if it takes no more memory than this.
const TRIED_FIRST: usize = 16 * MIB;

/// What a write does on the worker's thread.
pub(crate) type Work<Reply> = Box<dyn FnOnce(&mut CallContext) -> Result<Reply> + Send>;

/// A request that may change a cluster.
pub(crate) trait Write: Message + Clone + Default + 'static {
    type Reply: Payload;
    /// It is part of every stored request's digest, so it must never change.
    const NAME: &'static str;
    const ORDER: CallOrder = CallOrder::Next;

    fn cluster(&mut self) -> &mut String;

    /// Empty if the reply is not to be remembered.
    fn request_id(&self) -> &str;

    fn manifests(&mut self) -> &mut [v1::Manifest] {
        &mut []
    }

    /// The objects and pods that it brings. Only a new cluster, or a replica that stands by, asks, since
    /// [`Self::plan`] reads them too.
    fn input(&self, _: &Footprint) -> Result<Input> {
        Ok(Input::default())
    }

    /// Parses and checks the request beside the worker, and gives what is left to do on it.
    fn plan(&self, footprint: &Footprint) -> Result<Work<Self::Reply>>;

    fn creates_cluster(&self) -> bool {
        false
    }

    /// For its [`Self::input`], a command that refuses nothing which the request's own would take.
    fn as_command(&self, input: Input) -> Command {
        Command::Apply(input)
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
    pub(crate) async fn input(self: &Arc<Self>, footprint: &Footprint) -> Result<Input> {
        self.compute(W::input, footprint).await?
    }

    async fn take_plan(self: &Arc<Self>, footprint: &Footprint) -> Result<Work<W::Reply>> {
        if let Some(plan) = lock(&self.plan).take() {
            return Ok(plan);
        }
        self.compute(W::plan, footprint).await?
    }

    async fn compute<T: Send + 'static>(
        self: &Arc<Self>,
        work: fn(&W, &Footprint) -> T,
        footprint: &Footprint,
    ) -> Result<T> {
        if self.request.encoded_len() <= SMALL_REQUEST && !self.request.expands() {
            return Ok(work(&self.request, footprint));
        }
        let (call, footprint) = (self.clone(), footprint.clone());
        Ok(blocking(move || work(&call.request, &footprint)).await?)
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
        let (footprint, started) = (owned.caller.footprint(), Instant::now());
        let look_up = async {
            let id = self.request.request_id();
            if id.is_empty() {
                return Ok::<_, Error>(None);
            }
            let digests = self.compute(|request, _| digests(request), footprint).await?;
            Ok(Some(owned.requests.begin(id, digests).await?))
        };
        let parse = async {
            let plan = self.take_plan(footprint).await;
            telemetry::stage(Stage::Parse, started, [owned.caller.trace()]);
            // A repeat gets its first reply even if it is no longer valid, but that reply would need the memory too.
            match plan {
                Err(error) if error.is_busy() => Err(error),
                plan => Ok(plan),
            }
        };
        // The request is read while its id is looked up.
        let (ticket, plan) = match tokio::try_join!(biased; look_up, parse)? {
            (Some(Begun::Answered(first)), _) => return Ok(first),
            (Some(Begun::New(ticket)), plan) => (Some(ticket), plan),
            (None, plan) => (None, plan),
        };
        let plan = plan?;
        owned
            .run_ordered(W::ORDER, move |cx| {
                let reply = plan(cx)?;
                if let Some(ticket) = ticket {
                    cx.remember(ticket, reply.to_bytes()?);
                }
                Ok(reply)
            })
            .await
    }

    async fn creates_cluster(self: Arc<Self>, caller: &Caller) -> Result<bool> {
        let plan = self.take_plan(caller.footprint()).await?;
        *lock(&self.plan) = Some(plan);
        if self.request.creates_cluster() && caller.footprint().bytes() <= TRIED_FIRST {
            self.compute(|request, _| try_on_empty_cluster(request), caller.footprint()).await??;
        }
        Ok(self.request.creates_cluster())
    }

    async fn first_reply(self: Arc<Self>, caller: &Caller, requests: &Requests) -> Result<Option<W::Reply>> {
        if !self.is_repeatable() {
            return Ok(None);
        }
        let digests = self.compute(|request, _| digests(request), caller.footprint()).await?;
        Ok(requests.lookup(self.request.request_id(), digests).await?)
    }

    fn is_repeatable(&self) -> bool {
        !self.request.request_id().is_empty()
    }
}

/// Finds what only the engine refuses, such as a cycle of queues, before a cluster is created for the request.
fn try_on_empty_cluster<W: Write>(request: &W) -> Result<()> {
    let (input, config) = (request.input(&Footprint::default())?, Config::default());
    let outcome = Cluster::default().preview(&request.as_command(input), &Context::new(&config, Time(0), 1));
    Ok(outcome.map(drop).map_err(berth_runtime::Error::Engine)?)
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

/// Whether a short request may stand for many pods, or for much text by way of YAML aliases. An escape
/// could spell any key.
pub(super) fn expands(manifests: &[v1::Manifest], gangs: &[v1::Gang]) -> bool {
    let multiplies = |text: &[u8]| {
        let mentions = |word: &str| memchr::memmem::find(text, word.as_bytes()).is_some();
        ["*", "\0", "\\", "emplate", "executor", "WorkloadKind"].into_iter().any(mentions)
    };
    let sets = || gangs.iter().flat_map(|gang| &gang.pod_sets);
    manifests.iter().any(|manifest| multiplies(&manifest.content))
        || sets().any(|set| !set.template.is_empty())
        || sets().map(|set| u64::from(set.count)).sum::<u64>() > 64
}
