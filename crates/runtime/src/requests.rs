//! Request ids: a repeat gets the first result.
//!
//! A commit inserts a row for the id, which guarantees this across clusters, replicas and restarts. A commit that finds
//! the row taken fails, and its worker must reload. So an id is looked up first, and repeats within a replica wait for
//! each other.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use berth_store::{Request, Store};
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::payload::{Payload, decode};
use crate::threads::lock;

/// The most ids in one query.
const LOOKUP_BATCH: usize = 512;

/// Identifies the call and body that an id was first used with.
pub type Digest = [u8; 32];

/// A request is a repeat if the stored digest is either of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digests {
    /// The one that is stored. A script that retries may write its objects to a new temporary file each time.
    pub without_file_names: Digest,
    /// The one that version 0.1 stored.
    pub whole: Digest,
}

impl Digests {
    /// Digests are stored, so neither this nor any call's name may change.
    pub fn of<M: Message + Clone>(call: &str, request: &M, clear_file_names: impl FnOnce(&mut M)) -> Self {
        let digest = |request: &M| {
            blake3::Hasher::new()
                .update(call.as_bytes())
                .update(&[0])
                .update(&request.encode_to_vec())
                .finalize()
                .into()
        };
        let mut nameless = request.clone();
        clear_file_names(&mut nameless);
        Self { without_file_names: digest(&nameless), whole: digest(request) }
    }
}

pub struct Requests {
    under_way: Arc<UnderWay>,
    lookups: mpsc::Sender<Lookup>,
}

type UnderWay = Mutex<HashMap<Arc<str>, CancellationToken>>;
type Lookup = (String, oneshot::Sender<Result<Option<Request>>>);

pub enum Begun<Reply> {
    Answered(Reply),
    New(Ticket),
}

/// The right to answer a request id. Dropping it lets the next call with that id go ahead.
pub struct Ticket {
    id: Arc<str>,
    digest: Digest,
    under_way: Arc<UnderWay>,
}

impl Ticket {
    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn digest(&self) -> Digest {
        self.digest
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(ended) = lock(&self.under_way).remove(&self.id) {
            ended.cancel();
        }
    }
}

impl Requests {
    pub(crate) fn new(store: Store) -> Self {
        let (lookups, waiting) = mpsc::channel(LOOKUP_BATCH);
        tokio::spawn(answer_lookups(store, waiting));
        Self { under_way: Arc::default(), lookups }
    }

    /// Waits for any call that is using the id on this replica, and then gives its result or the right to make one.
    pub async fn begin<R: Payload>(&self, id: &str, digests: Digests) -> Result<Begun<R>> {
        let id: Arc<str> = id.into();
        loop {
            let earlier = match lock(&self.under_way).entry(id.clone()) {
                Entry::Occupied(earlier) => earlier.get().clone(),
                Entry::Vacant(free) => {
                    free.insert(CancellationToken::new());
                    break;
                }
            };
            earlier.cancelled().await;
        }
        let ticket = Ticket { id, digest: digests.without_file_names, under_way: self.under_way.clone() };
        Ok(self.lookup(ticket.id(), digests).await?.map_or(Begun::New(ticket), Begun::Answered))
    }

    /// The first result, if one is stored.
    pub async fn lookup<R: Payload>(&self, id: &str, digests: Digests) -> Result<Option<R>> {
        let (give, found) = oneshot::channel();
        self.lookups.send((id.into(), give)).await.map_err(|_| Error::ShuttingDown)?;
        let Some(first) = found.await.map_err(|_| Error::ShuttingDown)?? else { return Ok(None) };
        if ![digests.without_file_names, digests.whole].contains(&first.body_hash) {
            return Err(Error::RequestIdReused { id: id.into() });
        }
        match decode(first.reply).await {
            Err(Error::BadPayload(_)) => Err(Error::ReplyDamaged { id: id.into() }),
            reply => reply.map(Some),
        }
    }
}

/// Concurrent calls share a query, as they share a commit.
async fn answer_lookups(store: Store, mut waiting: mpsc::Receiver<Lookup>) {
    let mut batch = Vec::new();
    while waiting.recv_many(&mut batch, LOOKUP_BATCH).await > 0 {
        let ids: Vec<&str> = batch.iter().map(|(id, _)| id.as_str()).collect();
        let found = store.requests(&ids).await.map_err(Error::from);
        for (id, give) in batch.drain(..) {
            let first = found.as_ref().map(|found| found.iter().find(|request| request.id == id).cloned());
            drop(give.send(first.map_err(Error::clone)));
        }
    }
}
