//! How much the server takes on. Past a limit it refuses at once; it never queues without bound.

mod callers;
mod heavy;
mod message;
mod reply;
mod shape;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use berth_manifest::limits::MAX_PODS;
use berth_memory::{Budget, Footprint, MIB, Part};
use berth_runtime::{Caller, REPLY_GROWTH};
use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::sync::Semaphore;
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tower::limit::ConcurrencyLimit;
use tower::load_shed::LoadShed;
use tower::load_shed::error::Overloaded;
use tower::timeout::Timeout;
use tower::timeout::error::Elapsed;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use self::callers::Callers;
use self::message::Metered;
use self::reply::Reply;
use self::shape::Shape;
use crate::access::CallerLimits;
use crate::access::method::Lifetime;
use crate::error::{Error, busy};

pub(crate) const MAX_MESSAGE_BYTES: usize = 128 * MIB;
/// A snapshot is streamed to the first replica, but forwarded as one message.
const MAX_FORWARDED_BYTES: usize = 1024 * MIB;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
pub(crate) struct LimitOptions {
    /// Calls in flight, beyond which callers get RESOURCE_EXHAUSTED. As many streams may be open besides
    #[arg(long, env = "BERTH_MAX_CALLS", value_name = "N", default_value_t = 4096)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_calls: u32,
    /// How long a call or web page may take. Streams and Verify have only their caller's deadline
    #[arg(long, env = "BERTH_CALL_TIMEOUT", value_name = "SECONDS", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    call_timeout: u32,
    /// The memory that the calls in flight may take together, at least 16. The clusters' own comes on top
    #[arg(long, env = "BERTH_CALL_MEMORY", value_name = "MIB", default_value_t = 1024)]
    #[arg(value_parser = clap::value_parser!(u32).range(16..=1_048_576))]
    call_memory: u32,
}

impl LimitOptions {
    pub(crate) fn call_memory(&self) -> usize {
        self.call_memory as usize * MIB
    }

    pub(crate) fn call_timeout(&self) -> Duration {
        Duration::from_secs(self.call_timeout.into())
    }
}

pub(crate) fn check_pod_count(pods: u64) -> Result<(), Status> {
    if pods <= MAX_PODS as u64 {
        return Ok(());
    }
    Err(Status::invalid_argument(format!("the request has {pods} pods, and the limit is {MAX_PODS}")))
}

/// Counts the reply to a read. It is built already, but one page is small: what must not pile up is many.
pub(crate) fn counted<M: prost::Message>(reply: M, footprint: &Footprint) -> Result<M, Error> {
    footprint.set(Part::Reply, REPLY_GROWTH * reply.encoded_len())?;
    Ok(reply)
}

fn keeping<B>(slot: impl Send + 'static, body: B) -> Body
where
    B: http_body::Body<Data = bytes::Bytes, Error = Status> + Send + 'static,
{
    Body::new(body.map_frame(move |frame| {
        let _kept_until_the_body_ends = &slot;
        frame
    }))
}

/// The gRPC services behind their limits.
pub(crate) struct Limited {
    options: LimitOptions,
    routes: Routes,
    brief: LoadShed<ConcurrencyLimit<Timeout<Routes>>>,
    /// Apart from clients' calls, so that two full replicas still serve each other.
    forwarded: LoadShed<ConcurrencyLimit<Routes>>,
    /// Tower's limit ends when a response begins, so streams are counted here.
    streams: Arc<Semaphore>,
    budget: Arc<Budget>,
    callers: Callers,
}

impl Limited {
    pub(crate) fn new(routes: Routes, options: &LimitOptions, budget: Arc<Budget>) -> Self {
        let max_calls = options.max_calls as usize;
        let shedding = || ServiceBuilder::new().load_shed().concurrency_limit(max_calls);
        Self {
            options: options.clone(),
            brief: shedding().timeout(options.call_timeout()).service(routes.clone()),
            forwarded: shedding().service(routes.clone()),
            routes,
            streams: Arc::new(Semaphore::new(max_calls)),
            budget,
            callers: Callers::default(),
        }
    }

    pub(crate) async fn call(
        &self,
        caller: Caller,
        limits: Option<CallerLimits>,
        lifetime: Lifetime,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Status> {
        let name = request.uri().path().rsplit('/').next().unwrap_or_default();
        let (largest, shape) = match lifetime {
            Lifetime::Forwarded => (MAX_FORWARDED_BYTES, Shape::of_envelope(name)),
            Lifetime::Brief | Lifetime::Long => (MAX_MESSAGE_BYTES, Shape::of_request(name)),
        };
        let of_replica = (self.options.max_calls, self.options.call_memory());
        let own = limits.map(|limits| self.callers.admit(caller.name(), limits, of_replica, lifetime));
        let (slot, share) = own.transpose()?.unzip();
        let footprint = self.budget.footprint_within(share);
        request.extensions_mut().insert(caller.within(footprint.clone()));
        let request = request.map(|body| Body::new(Metered::new(body, largest, shape, footprint.clone())));
        let mut response = pin!(self.dispatch(lifetime, request));
        let response = poll_fn(|cx| heavy::step(&footprint, || response.as_mut().poll(cx))).await?;
        let slot = slot.filter(|_| matches!(lifetime, Lifetime::Long));
        Ok(response.map(|body| keeping(slot, Reply { body, budget: self.budget.clone(), footprint })))
    }

    async fn dispatch(&self, lifetime: Lifetime, request: Request<Body>) -> Result<Response<Body>, Status> {
        match lifetime {
            Lifetime::Brief => self.brief.clone().oneshot(request).await.map_err(|error| self.refusal(&error)),
            Lifetime::Forwarded => self.forwarded.clone().oneshot(request).await.map_err(|error| self.refusal(&error)),
            Lifetime::Long => self.stream(request).await,
        }
    }

    async fn stream(&self, request: Request<Body>) -> Result<Response<Body>, Status> {
        let slot = self.streams.clone().try_acquire_owned().map_err(|_| self.too_many("streams are open"))?;
        let Ok(response) = self.routes.clone().oneshot(request).await;
        Ok(response.map(|body| keeping(slot, body)))
    }

    fn refusal(&self, error: &BoxError) -> Status {
        if error.is::<Overloaded>() {
            self.too_many("calls are in flight")
        } else if error.is::<Elapsed>() {
            let seconds = self.options.call_timeout;
            Status::deadline_exceeded(format!("no answer within the server's limit of {seconds} s; it may yet commit"))
        } else {
            Status::internal(error.to_string())
        }
    }

    fn too_many(&self, what: &str) -> Status {
        busy(format!("{} {what}, which is the limit", self.options.max_calls))
    }
}
