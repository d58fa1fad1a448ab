//! Takes up changed tokens, roles and certificates while the server runs.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http_body::Frame;
use tonic::Status;
use tonic::body::Body;

use super::{Access, Files};

const PERIOD: Duration = Duration::from_secs(1);

impl Access {
    /// A change counts once two readings agree, so that files which are being written are not taken half done.
    pub(crate) async fn keep_current(self: Arc<Self>) -> Infallible {
        let mut last = Ok(self.files().digest);
        let mut logged = String::new();
        loop {
            tokio::time::sleep(PERIOD).await;
            let options = self.options.clone();
            let Ok(read) = tokio::task::spawn_blocking(move || Files::load(&options)).await else { continue };
            let reading = read.as_ref().map(|files| files.digest).map_err(ToString::to_string);
            if std::mem::replace(&mut last, reading.clone()) != reading {
                continue;
            }
            match read {
                Ok(files) if files.digest == self.files().digest => logged.clear(),
                Ok(files) => {
                    self.peer.send_replace(files.peer_credentials());
                    self.files.send_replace(Arc::new(files));
                    tracing::info!("took up a change in the access file or the certificates");
                }
                Err(error) if logged != error.to_string() => {
                    logged = error.to_string();
                    tracing::warn!(%error, "cannot take up a change in the access file or the certificates; keeping what was");
                }
                Err(_) => {}
            }
        }
    }

    /// Ends a reply's stream once a change has left `still_admits` with a refusal.
    pub(crate) fn revocable(
        self: Arc<Self>,
        body: Body,
        still_admits: impl Fn(&Self) -> Result<(), Status> + Send + 'static,
    ) -> Body {
        let mut changes = self.files.subscribe();
        let revoked = async move {
            loop {
                if let Err(refusal) = still_admits(&self) {
                    return refusal;
                }
                // The sender is `self`, so the channel cannot close.
                let _ = changes.changed().await;
            }
        };
        Body::new(Revocable { body, revoked: Some(Box::pin(revoked)) })
    }
}

struct Revocable {
    body: Body,
    /// `None` once the stream has ended for it.
    revoked: Option<BoxFuture<'static, Status>>,
}

impl http_body::Body for Revocable {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = self.get_mut();
        let Some(revoked) = &mut this.revoked else { return Poll::Ready(None) };
        let Poll::Ready(refusal) = revoked.as_mut().poll(cx) else { return Pin::new(&mut this.body).poll_frame(cx) };
        this.revoked = None;
        let mut trailers = http::HeaderMap::new();
        Poll::Ready(Some(refusal.add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.revoked.is_none() || self.body.is_end_stream()
    }
}
