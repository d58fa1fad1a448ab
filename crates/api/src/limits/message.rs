//! Limits on request bytes, applied as they arrive and before anything is decoded.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use tonic::Status;
use tonic::body::Body;

use crate::error::busy;

/// Each gRPC message follows a compression flag and its length in four bytes.
const PREFIX_BYTES: usize = 5;
/// A message this small is taken even when large ones have used up the budget. The limit on calls bounds their sum.
const SMALL_MESSAGE_BYTES: usize = 64 << 10;

/// The request bytes that all calls together may buffer.
pub(super) struct Budget {
    total: usize,
    used: AtomicUsize,
}

impl Budget {
    pub(super) fn new(total: usize) -> Arc<Self> {
        Arc::new(Self { total, used: AtomicUsize::new(0) })
    }

    pub(super) fn share(self: &Arc<Self>) -> Arc<Share> {
        Arc::new(Share { budget: self.clone(), taken: AtomicUsize::new(0) })
    }
}

/// What one call buffers: the bytes so far of its latest message.
pub(super) struct Share {
    budget: Arc<Budget>,
    taken: AtomicUsize,
}

impl Share {
    fn take(&self, bytes: usize) -> Result<(), Status> {
        let taken = self.taken.fetch_add(bytes, Relaxed) + bytes;
        let used = self.budget.used.fetch_add(bytes, Relaxed) + bytes;
        if used > self.budget.total && taken > SMALL_MESSAGE_BYTES {
            return Err(busy("too many large requests are in flight"));
        }
        Ok(())
    }

    fn release(&self) {
        self.budget.used.fetch_sub(self.taken.swap(0, Relaxed), Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.release();
    }
}

/// A request body that fails as soon as a message announces too great a length, or the budget runs out.
pub(super) struct Metered {
    body: Body,
    largest: usize,
    share: Arc<Share>,
    prefix: [u8; PREFIX_BYTES],
    prefix_read: usize,
    message_left: usize,
}

impl Metered {
    pub(super) fn new(body: Body, largest: usize, share: Arc<Share>) -> Self {
        Self { body, largest, share, prefix: [0; PREFIX_BYTES], prefix_read: 0, message_left: 0 }
    }

    fn meter(&mut self, mut data: &[u8]) -> Result<(), Status> {
        while let Some((&byte, rest)) = data.split_first() {
            if self.message_left > 0 {
                let taken = self.message_left.min(data.len());
                self.share.take(taken)?;
                self.message_left -= taken;
                data = &data[taken..];
                continue;
            }
            self.prefix[self.prefix_read] = byte;
            self.prefix_read += 1;
            data = rest;
            if self.prefix_read == PREFIX_BYTES {
                self.begin_message()?;
            }
        }
        Ok(())
    }

    fn begin_message(&mut self) -> Result<(), Status> {
        let [_compressed, length @ ..] = self.prefix;
        let (length, limit) = (u32::from_be_bytes(length) as usize, self.largest);
        self.share.release();
        (self.prefix_read, self.message_left) = (0, length);
        if length > limit {
            return Err(Status::resource_exhausted(format!(
                "the message has {length} bytes, and the limit is {limit}"
            )));
        }
        Ok(())
    }
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let Some(Ok(frame)) = &frame
            && let Some(data) = frame.data_ref()
        {
            self.meter(data)?;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn message(length: usize) -> Vec<u8> {
        [&[0][..], &(length as u32).to_be_bytes(), &vec![0xff; length]].concat()
    }

    fn call(budget: &Arc<Budget>) -> Metered {
        Metered::new(Body::empty(), MIB, budget.share())
    }

    #[test]
    fn a_long_message_is_refused_at_its_prefix_however_the_bytes_are_split() {
        let stream = [message(10), message(0), message(10), message(11)[..PREFIX_BYTES].to_vec()].concat();
        for size in 1..stream.len() {
            let mut call = Metered::new(Body::empty(), 10, Budget::new(MIB).share());
            let results: Vec<_> = stream.chunks(size).map(|chunk| call.meter(chunk).is_ok()).collect();
            assert_eq!(results.iter().position(|ok| !ok), Some(results.len() - 1), "in chunks of {size}");
        }
    }

    #[test]
    fn large_requests_share_a_budget_that_small_ones_bypass() {
        let budget = Budget::new(MIB);
        let mut first = call(&budget);
        first.meter(&message(MIB)).unwrap();
        assert!(call(&budget).meter(&message(MIB)).is_err());
        assert!(call(&budget).meter(&message(100)).is_ok());
        drop(first);
        assert!(call(&budget).meter(&message(MIB)).is_ok());
    }

    #[test]
    fn a_stream_may_be_longer_than_the_budget() {
        assert!(call(&Budget::new(MIB)).meter(&message(MIB).repeat(3)).is_ok());
    }
}
