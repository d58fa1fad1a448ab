use backon::RetryableWithContext;
use berth_proto::v1::{WatchPlacementsRequest, WatchPlacementsResponse};
use tonic::{Status, Streaming};

use crate::retry::pauses;
use crate::{Client, Error};

/// A cluster's decisions, in order and without gaps or repeats, across lost connections and failovers.
///
/// ```no_run
/// # async fn follow(client: berth_client::Client) -> Result<(), berth_client::Error> {
/// let mut watch = client.watch(Default::default());
/// loop {
///     for decision in watch.next().await?.decisions {
///         println!("{} {:?} {}", decision.pod, decision.outcome(), decision.node);
///     }
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct Watch {
    client: Client,
    /// Its cursor moves with every response.
    request: WatchPlacementsRequest,
    stream: Option<Streaming<WatchPlacementsResponse>>,
}

impl Watch {
    pub(crate) fn new(client: Client, request: WatchPlacementsRequest) -> Self {
        Self { client, request, stream: None }
    }

    /// Waits for the next decisions, or for a bookmark, which has none. The first response is always a bookmark.
    ///
    /// Dropping the future loses nothing. After an error it may be called again, unless
    /// [`Error::is_cursor_expired`].
    pub async fn next(&mut self) -> Result<WatchPlacementsResponse, Error> {
        let client = self.client.clone();
        let retries = Self::advance.retry(pauses(client.retry_for)).when(|error| client.should_retry(error));
        retries.context(self).await.1
    }

    /// Where the watch stands. Store it to resume after a restart.
    pub fn cursor(&self) -> &str {
        &self.request.cursor
    }

    /// Returns `self`, which is how backon lends it to the next try.
    async fn advance(&mut self) -> (&mut Self, Result<WatchPlacementsResponse, Error>) {
        let received = self.receive().await;
        match &received {
            Ok(response) => {
                self.request.cursor.clone_from(&response.cursor);
                self.request.from_start = false;
            }
            Err(_) => self.stream = None,
        }
        let result = self.client.observe(received);
        (self, result)
    }

    async fn receive(&mut self) -> Result<WatchPlacementsResponse, Status> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            closed => closed.insert(self.client.scheduler().watch_placements(self.request.clone()).await?.into_inner()),
        };
        stream.message().await?.ok_or_else(|| Status::unavailable("the server ended the watch"))
    }
}
