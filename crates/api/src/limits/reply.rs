//! Counts a reply until its client has taken it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use berth_memory::{Budget, Footprint, Part, SMALL};
use bytes::Bytes;
use http_body::Frame;
use tonic::Status;
use tonic::body::Body;

use super::heavy;

pub(super) struct Reply {
    pub(super) body: Body,
    pub(super) budget: Arc<Budget>,
    /// The call's, kept until the reply is encoded.
    pub(super) footprint: Footprint,
}

/// HTTP/2 keeps a frame long after the body has ended, if the client is slow to read.
struct Unsent {
    data: Bytes,
    _footprint: Footprint,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Reply {
    fn count(&self, data: Bytes) -> Bytes {
        if data.len() <= SMALL {
            return data;
        }
        let footprint = self.budget.footprint();
        footprint.force(Part::Reply, data.len());
        Bytes::from_owner(Unsent { data, _footprint: footprint })
    }
}

impl http_body::Body for Reply {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = self.get_mut();
        let frame = ready!(heavy::step(&this.footprint, || Pin::new(&mut this.body).poll_frame(cx)));
        this.footprint = Footprint::default();
        Poll::Ready(frame.map(|frame| Ok(frame?.map_data(|data| this.count(data)))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use berth_memory::MIB;
    use http_body_util::{BodyExt, Full};

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn an_encoded_reply_counts_for_its_own_bytes_until_they_are_sent() {
        let budget = Budget::new(10 * MIB);
        let fits = |bytes| budget.footprint().set(Part::Input, bytes).is_ok();
        let (body, footprint) = (Body::new(Full::new(Bytes::from(vec![0; MIB]))), budget.footprint());
        footprint.set(Part::Input, 10 * MIB).unwrap();
        let mut reply = Reply { body, budget: budget.clone(), footprint };
        assert!(!fits(MIB));
        let frame = reply.frame().await;
        drop(reply);
        assert!(fits(9 * MIB) && !fits(10 * MIB));
        drop(frame);
        assert!(fits(10 * MIB));
    }
}
