//! The transport between replicas: its contract, and the calling side. The API layer serves the other side.

use std::collections::HashMap;
use std::error::Error as _;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use berth_memory::Part;
use berth_store::Replica;
use berth_telemetry::Stage;
use bytes::Bytes;
use futures::future::{BoxFuture, join_all};
use http::uri::{PathAndQuery, Uri};
use http::{HeaderMap, HeaderValue};
use tokio::sync::watch;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Extensions, Request, Status};
use tower::util::MapRequest;
use uuid::Uuid;

use self::proto::Envelope;
use self::proto::peer_client::PeerClient;
use self::proto::peer_server::SERVICE_NAME;
use crate::call::{ClusterCall, REPLY_GROWTH};
use crate::caller::Caller;
use crate::error::{Error, RemoteError, RemoteKind, Result};
use crate::payload::{Payload, decode};
use crate::threads::lock;

#[allow(clippy::all, unreachable_pub)]
pub mod proto {
    tonic::include_proto!("berth.internal");
}

/// The header that names the caller on whose behalf a replica calls.
pub const ON_BEHALF_OF: &str = "berth-on-behalf-of";
/// The trailer that marks a call as not stored, and to be routed again.
pub const REROUTE: &str = "berth-reroute";
/// For connecting, and for notices whose loss the next refresh makes good.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(1);

/// What this replica needs to call the others.
#[derive(Clone, Default)]
pub struct Credentials {
    pub tls: Option<ClientTlsConfig>,
    /// The `authorization` header that shows a call to come from a replica.
    pub authorization: Option<HeaderValue>,
}

/// A request extension: which call a `Forward` request carries. On the network, it is the path's last segment.
#[derive(Clone)]
pub struct CallName(pub String);

type HttpRequest = http::Request<Body>;
type Client = PeerClient<MapRequest<Channel, fn(HttpRequest) -> HttpRequest>>;

pub(crate) struct Peers {
    credentials: Mutex<watch::Receiver<Credentials>>,
    channels: Mutex<HashMap<Uuid, Channel>>,
}

impl Peers {
    pub(crate) fn new(credentials: watch::Receiver<Credentials>) -> Self {
        Self { credentials: Mutex::new(credentials), channels: Mutex::default() }
    }

    pub(crate) fn keep_only(&self, live: &[Replica]) {
        lock(&self.channels).retain(|id, _| live.iter().any(|replica| replica.id == *id));
    }

    pub(crate) async fn forward<C: ClusterCall>(
        &self,
        owner: &Replica,
        cluster: &str,
        caller: &Caller,
        call: &C,
    ) -> Result<C::Reply> {
        let envelope = Envelope { cluster: cluster.into(), body: call.request().to_bytes()? };
        decode(self.send(owner, caller, C::NAME, envelope).await?).await
    }

    /// Boxed, so that it is compiled once and not for each kind of call.
    fn send<'a>(
        &'a self,
        owner: &'a Replica,
        caller: &'a Caller,
        name: &'a str,
        envelope: Envelope,
    ) -> BoxFuture<'a, Result<Bytes>> {
        Box::pin(async move {
            let (started, mut request) = (Instant::now(), self.request(caller, envelope));
            request.extensions_mut().insert(CallName(name.into()));
            let reply = self.client(owner)?.forward(request).await;
            berth_telemetry::stage(Stage::Forward, started, [caller.trace()]);
            let reply = reply.map_err(|status| classify(&status, &owner.address))?.into_inner().body;
            caller.footprint().force(Part::Reply, REPLY_GROWTH * reply.len());
            Ok(reply)
        })
    }

    /// Those of the replicas that are up, and not leaving.
    pub(crate) async fn answering(&self, replicas: Vec<Replica>) -> Vec<Replica> {
        self.notify(replicas, |mut client, request| async move { client.ping(request).await.is_ok() }).await
    }

    /// Has the replicas read the clusters from Postgres now.
    pub(crate) async fn refresh(&self, replicas: Vec<Replica>) {
        self.notify(replicas, |mut client, request| async move { client.refresh(request).await.is_ok() }).await;
    }

    /// Gives the replicas for which `send` succeeded in time.
    async fn notify<F: Future<Output = bool>>(
        &self,
        replicas: Vec<Replica>,
        send: fn(Client, Request<Envelope>) -> F,
    ) -> Vec<Replica> {
        let notify = |replica| async move {
            let sent = send(self.client(&replica).ok()?, self.request(&Caller::system(), Envelope::default()));
            tokio::time::timeout(BRIEF_TIMEOUT, sent).await.ok()?.then_some(replica)
        };
        join_all(replicas.into_iter().map(notify)).await.into_iter().flatten().collect()
    }

    /// A request made for `caller`, within the caller's trace.
    fn request(&self, caller: &Caller, envelope: Envelope) -> Request<Envelope> {
        let mut headers = HeaderMap::new();
        // The access file admits only names that are valid header values.
        headers.insert(ON_BEHALF_OF, caller.name().try_into().unwrap_or(HeaderValue::from_static("")));
        let authorization = lock(&self.credentials).borrow().authorization.clone();
        headers.extend(authorization.map(|value| (http::header::AUTHORIZATION, value)));
        caller.trace().inject(&mut headers);
        Request::from_parts(MetadataMap::from_headers(headers), Extensions::new(), envelope)
    }

    fn client(&self, to: &Replica) -> Result<Client> {
        let service = MapRequest::new(self.channel(to)?, put_name_in_path as fn(_) -> _);
        Ok(PeerClient::new(service).max_decoding_message_size(usize::MAX))
    }

    fn channel(&self, to: &Replica) -> Result<Channel> {
        let (mut channels, mut credentials) = (lock(&self.channels), lock(&self.credentials));
        // A channel reconnects with the authorities that it was made with.
        if credentials.borrow_and_update().has_changed() {
            channels.clear();
        }
        if let Some(channel) = channels.get(&to.id) {
            return Ok(channel.clone());
        }
        let address = &to.address;
        let endpoint = match credentials.borrow().tls.clone() {
            Some(tls) => Endpoint::from_shared(format!("https://{address}")).and_then(|it| it.tls_config(tls)),
            None => Endpoint::from_shared(format!("http://{address}")),
        };
        let endpoint = endpoint
            .map_err(|error| Error::BadOwnerAddress { address: address.clone(), problem: error.to_string() })?;
        Ok(channels.entry(to.id).or_insert(endpoint.connect_timeout(BRIEF_TIMEOUT).connect_lazy()).clone())
    }
}

fn put_name_in_path(mut request: HttpRequest) -> HttpRequest {
    if let Some(CallName(name)) = request.extensions_mut().remove()
        && let Ok(path) = PathAndQuery::try_from(format!("/{SERVICE_NAME}/{name}"))
    {
        *request.uri_mut() = path.into();
    }
    request
}

/// For the serving side: turns a request for a named call into one for `Forward`, with a [`CallName`].
pub fn take_name_from_path(mut request: HttpRequest) -> HttpRequest {
    let name = request.uri().path().rsplit('/').next().unwrap_or_default();
    if !matches!(name, "Ping" | "Refresh") {
        let name = CallName(name.into());
        request.extensions_mut().insert(name);
        *request.uri_mut() = Uri::from_static("/berth.internal.Peer/Forward");
    }
    request
}

/// Tells a failure of the connection from an error that the owner sent.
fn classify(status: &Status, address: &str) -> Error {
    if std::iter::successors(status.source(), |&error| error.source()).any(|error| error.is::<tonic::ConnectError>()) {
        return Error::OwnerUnreachable { address: address.into(), problem: status.message().into() };
    }
    // Only a status that was made on this side has a source.
    if status.source().is_some() || matches!(status.code(), Code::Cancelled | Code::Unknown) {
        return Error::OwnerDisconnected;
    }
    let kind = match status.code() {
        _ if status.metadata().contains_key(REROUTE) => RemoteKind::OwnerChanging,
        Code::Aborted => RemoteKind::ClaimLost,
        Code::InvalidArgument => RemoteKind::Invalid,
        Code::PermissionDenied => RemoteKind::Forbidden,
        Code::Unavailable => RemoteKind::Unavailable,
        Code::DeadlineExceeded => RemoteKind::TimedOut,
        Code::Internal => RemoteKind::Internal,
        _ => RemoteKind::Refused,
    };
    let (message, details) = (status.message().into(), Bytes::copy_from_slice(status.details()));
    Error::Remote(RemoteError { kind, code: status.code().into(), message, details })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Fate;

    #[test]
    fn a_forwarded_call_counts_as_not_stored_only_when_the_owner_says_so() {
        let mut rerouted = Status::unavailable("changing hands");
        rerouted.metadata_mut().insert(REROUTE, "true".parse().unwrap());
        let broken = Status::from_error(std::io::Error::other("connection reset").into());
        for (status, fate, missed_owner) in [
            (rerouted, Fate::NotStored, true),
            (Status::aborted("lost the claim"), Fate::NotStored, false),
            (Status::not_found("no such pod"), Fate::NotStored, false),
            (Status::unavailable("the database is unavailable"), Fate::Unknown, false),
            (Status::cancelled("the stream was reset"), Fate::Unknown, true),
            (broken, Fate::Unknown, true),
        ] {
            let error = classify(&status, "127.0.0.1:7420");
            assert_eq!((error.fate(), error.missed_owner()), (fate, missed_owner), "{status}");
        }
    }
}
