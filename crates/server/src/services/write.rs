//! What all requests that change a cluster share: reading their input, request ids, and the check of their snapshot.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use berth_manifest::limits::MAX_OBJECTS;
use bytes::Bytes;
use prost::Message;
use tonic::Status;

use crate::app::{blocking, lock};
use crate::convert::{Invalid, cluster_name};
use crate::limits::check_text;
use crate::requests::{self, Begun};
use crate::routing::{ClusterCall, Held, Wire};
use crate::status;
use crate::telemetry::{self, Stage};
use crate::worker::Turn;

/// Reading a request of up to this many bytes costs less than moving it to another thread.
const SMALL_REQUEST: usize = 4 << 10;

/// A request that may change a cluster.
pub(crate) trait Write: Message + Default + 'static {
    type Reply: Message + Default + 'static;
    /// The request as the engine takes it.
    type Plan: Send + 'static;
    /// It is part of every stored request's digest, so it must never change.
    const NAME: &'static str;

    fn cluster(&mut self) -> &mut String;

    /// Empty if the reply is not to be remembered.
    fn request_id(&self) -> &str;

    /// Reads and checks the request. It runs beside the worker, not in it.
    fn plan(&self) -> Result<Self::Plan, Status>;

    fn apply(&self, plan: Self::Plan, turn: &mut Turn) -> Result<Self::Reply, Status>;

    fn creates_cluster(&self) -> bool {
        false
    }

    /// Whether [`Self::plan`] may take long although the request is short.
    fn expands(&self) -> bool {
        false
    }
}

/// A write, with its plan if that was made before the call reached the worker.
pub(crate) struct Planned<W: Write> {
    request: W,
    plan: Mutex<Option<W::Plan>>,
}

impl<W: Write> Planned<W> {
    /// Also gives the cluster's name.
    pub(crate) fn new(mut request: W) -> Result<(String, Self), Status> {
        check_text("request_id", request.request_id())?;
        // A repeat is the same request whether or not it spells out the default.
        let cluster = cluster_name(request.cluster())?.to_owned();
        request.cluster().clone_from(&cluster);
        Ok((cluster, Self { request, plan: Mutex::new(None) }))
    }

    pub(super) async fn take_plan(self: &Arc<Self>) -> Result<W::Plan, Status> {
        if let Some(plan) = lock(&self.plan).take() {
            return Ok(plan);
        }
        self.compute(W::plan).await?
    }

    async fn compute<T: Send + 'static>(self: &Arc<Self>, work: fn(&W) -> T) -> Result<T, Status> {
        if self.request.encoded_len() <= SMALL_REQUEST && !self.request.expands() {
            return Ok(work(&self.request));
        }
        let call = self.clone();
        blocking(move || work(&call.request)).await
    }
}

impl<W: Write> Wire for Planned<W> {
    fn to_wire(&self) -> Result<Bytes, Status> {
        self.request.to_wire()
    }

    fn from_wire(bytes: Bytes) -> Result<Self, Status> {
        Ok(Self { request: W::from_wire(bytes)?, plan: Mutex::new(None) })
    }
}

impl<W: Write> ClusterCall for Planned<W> {
    type Reply = W::Reply;
    const NAME: &'static str = W::NAME;

    async fn run(self: Arc<Self>, held: Held) -> Result<W::Reply, Status> {
        let begin = async {
            let id = self.request.request_id();
            if id.is_empty() {
                return Ok(None);
            }
            let digest = self.compute(|request| requests::digest(W::NAME, request)).await?;
            held.app.requests.begin(id, digest).await.map(Some)
        };
        let plan = async {
            let started = Instant::now();
            let plan = self.take_plan().await;
            telemetry::stage(Stage::Parse, started, [held.caller.trace()]);
            plan
        };
        // The id's look-up is on its way while the input is read.
        let (begun, plan) = tokio::join!(biased; begin, plan);
        let ticket = match begun? {
            Some(Begun::Answered(first)) => return Ok(first),
            Some(Begun::New(ticket)) => Some(ticket),
            None => None,
        };
        let plan = plan?;
        held.run(move |turn| {
            let reply = self.request.apply(plan, turn)?;
            if let Some(ticket) = ticket {
                turn.remember(ticket, &reply);
            }
            Ok(reply)
        })
        .await
    }

    async fn creates_cluster(self: Arc<Self>) -> Result<bool, Status> {
        let plan = self.take_plan().await?;
        *lock(&self.plan) = Some(plan);
        Ok(self.request.creates_cluster())
    }

    fn is_repeatable(&self) -> bool {
        !self.request.request_id().is_empty()
    }
}

/// Reads a repeated field, naming an item that is refused by its index.
pub(super) fn parse_each<T, U>(
    field: impl Display,
    items: &[T],
    parse: impl Fn(&str, &T) -> Result<U, Invalid>,
) -> Result<Vec<U>, Status> {
    if items.len() > MAX_OBJECTS {
        return Err(status::invalid(&field.to_string(), format!("has more than {MAX_OBJECTS} items")));
    }
    items.iter().enumerate().map(|(index, item)| Ok(parse(&format!("{field}[{index}]"), item)?)).collect()
}
