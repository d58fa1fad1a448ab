//! Limits on a request's messages, applied as they arrive and before anything is decoded.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use berth_memory::{Footprint, MIB, Part};
use bytes::Bytes;
use http_body::Frame;
use tonic::Status;
use tonic::body::Body;

use super::heavy::is_heavy;
use super::shape::{Scanner, Shape};
use crate::error::exhausted;

/// Each gRPC message follows a compression flag and its length in four bytes.
const PREFIX_BYTES: usize = 5;
/// What one byte takes, buffer included, of a message whose shape is not known. Those are a replica's JSON.
const UNKNOWN_GROWTH: usize = 4;
/// A list is one allocation that grows by doubling, so a longer one needs far more address space than it counts for.
const MAX_DECODED_BYTES: usize = 448 * MIB;

/// A request body that fails as soon as a message is seen to be too long, or to need more memory than there is.
pub(super) struct Metered {
    body: Body,
    largest: usize,
    shape: Option<Shape>,
    footprint: Footprint,
    prefix: [u8; PREFIX_BYTES],
    prefix_read: usize,
    length: usize,
    left: usize,
    scanner: Option<Scanner>,
    /// The frame that made the call heavy. It is passed on at the next poll, which is off the async threads.
    delayed: Option<Frame<Bytes>>,
}

impl Metered {
    pub(super) fn new(body: Body, largest: usize, shape: Option<Shape>, footprint: Footprint) -> Self {
        let (prefix, prefix_read, length, left, scanner, delayed) = Default::default();
        Self { body, largest, shape, footprint, prefix, prefix_read, length, left, scanner, delayed }
    }

    fn meter(&mut self, mut data: &[u8]) -> Result<(), Status> {
        while let Some((&byte, rest)) = data.split_first() {
            if self.left > 0 {
                let (piece, rest) = data.split_at(self.left.min(data.len()));
                self.continue_message(piece)?;
                data = rest;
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

    /// tonic allocates the whole buffer as soon as it has the prefix.
    fn begin_message(&mut self) -> Result<(), Status> {
        let [_compressed, length @ ..] = self.prefix;
        let (length, limit) = (u32::from_be_bytes(length) as usize, self.largest);
        (self.prefix_read, self.length, self.left) = (0, length, length);
        if length > limit {
            return Err(Status::resource_exhausted(format!(
                "the message has {length} bytes, and the limit is {limit}"
            )));
        }
        self.scanner = self.shape.map(|shape| Scanner::new(shape, length));
        let counted = match self.shape {
            Some(_) => self.footprint.set(Part::Message, length),
            None => self.footprint.set_capped(Part::Message, UNKNOWN_GROWTH * length),
        };
        counted.map_err(exhausted)
    }

    fn continue_message(&mut self, piece: &[u8]) -> Result<(), Status> {
        self.left -= piece.len();
        let Some(scanner) = &mut self.scanner else { return Ok(()) };
        scanner.scan(piece);
        if scanner.decoded() > MAX_DECODED_BYTES {
            let limit = MAX_DECODED_BYTES / MIB;
            let problem = format!("the message has too many items: they would take over {limit} MiB; split it");
            return Err(Status::resource_exhausted(problem));
        }
        // Nothing is decoded before the last byte, so until then other calls may use the memory.
        let count = if self.left == 0 { Footprint::set } else { Footprint::check };
        count(&self.footprint, Part::Message, self.length + scanner.decoded()).map_err(exhausted)
    }
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if let Some(frame) = self.delayed.take() {
            return Poll::Ready(Some(Ok(frame)));
        }
        let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(cx)?) else { return Poll::Ready(None) };
        let was_heavy = is_heavy(&self.footprint);
        frame.data_ref().map_or(Ok(()), |data| self.meter(data))?;
        if was_heavy || !is_heavy(&self.footprint) {
            return Poll::Ready(Some(Ok(frame)));
        }
        self.delayed = Some(frame);
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        self.delayed.is_none() && self.body.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use berth_memory::Budget;
    use berth_proto::v1::{Gang, Manifest, PodSet, ScheduleRequest};
    use futures::FutureExt;
    use http_body_util::{BodyExt, Full};
    use prost::Message;
    use tonic_types::StatusExt;

    use super::*;

    fn framed(message: &[u8]) -> Vec<u8> {
        [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
    }

    fn text(length: usize) -> Vec<u8> {
        let manifests = vec![Manifest { content: vec![b' '; length].into(), ..Default::default() }];
        framed(&ScheduleRequest { manifests, ..Default::default() }.encode_to_vec())
    }

    fn empty_pod_sets(count: usize) -> Vec<u8> {
        let gangs = vec![Gang { pod_sets: vec![PodSet::default(); count], ..Default::default() }];
        framed(&ScheduleRequest { gangs, ..Default::default() }.encode_to_vec())
    }

    fn call(budget: &Arc<Budget>) -> Metered {
        Metered::new(Body::empty(), 4 * MIB, Shape::of_request("Schedule"), budget.footprint())
    }

    #[test]
    fn a_long_message_is_refused_at_its_prefix_however_the_bytes_are_split() {
        let stream = [10, 0, 10, 11].map(|length| framed(&vec![0xff; length])).concat();
        let stream = &stream[..stream.len() - 11];
        for size in 1..stream.len() {
            let mut call = Metered { largest: 10, ..call(&Budget::new(MIB)) };
            let results: Vec<_> = stream.chunks(size).map(|chunk| call.meter(chunk).is_ok()).collect();
            assert_eq!(results.iter().position(|ok| !ok), Some(results.len() - 1), "in chunks of {size}");
        }
    }

    #[test]
    fn large_requests_share_a_budget_that_small_ones_bypass() {
        let budget = Budget::new(3 * MIB);
        let mut first = call(&budget);
        first.meter(&empty_pod_sets(5000)).unwrap();
        assert!(call(&budget).meter(&text(MIB)).unwrap_err().get_details_retry_info().is_some());
        assert!(call(&budget).meter(&text(100)).is_ok());
        drop(first);
        assert!(call(&budget).meter(&text(MIB)).is_ok());
    }

    #[test]
    fn a_message_that_could_never_be_decoded_is_refused_for_good_before_it_has_all_come() {
        let message = empty_pod_sets(100_000);
        let refusal = call(&Budget::new(3 * MIB)).meter(&message[..message.len() / 10]).unwrap_err();
        assert!(refusal.message().contains("--call-memory") && refusal.get_details_retry_info().is_none());
    }

    #[test]
    fn a_stream_may_be_longer_than_the_budget() {
        assert!(call(&Budget::new(2 * MIB)).meter(&text(MIB).repeat(3)).is_ok());
    }

    #[test]
    fn the_frame_that_makes_a_call_heavy_is_not_passed_on_in_the_same_poll() {
        for (count, is_delayed) in [(10, false), (5000, true)] {
            let body = Body::new(Full::new(Bytes::from(empty_pod_sets(count))));
            let mut call = Metered { body, ..call(&Budget::new(3 * MIB)) };
            assert_eq!(call.frame().now_or_never().is_none(), is_delayed);
            assert_eq!(call.frame().now_or_never().unwrap().is_some(), is_delayed);
        }
    }
}
