//! Serves an RPC whose handler encodes its own reply. A generated server can only take a message, and encode it again.

use std::marker::PhantomData;

use axum::routing::{MethodRouter, any};
use berth_runtime::Encoded;
use bytes::BufMut;
use prost::Message;
use tonic::codec::{BufferSettings, Codec, EncodeBuf, Encoder};
use tonic::server::Grpc;
use tonic::{Request, Response, Status};
use tonic_prost::{ProstCodec, ProstDecoder};

use crate::limits::MAX_MESSAGE_BYTES;

pub(crate) fn encoded_route<R, F>(handler: impl Fn(Request<R>) -> F + Clone + Send + Sync + 'static) -> MethodRouter
where
    R: Message + Default + 'static,
    F: Future<Output = Result<Response<Encoded>, Status>> + Send + 'static,
{
    any(async move |request: axum::extract::Request| {
        let mut grpc = Grpc::new(EncodedReplies(PhantomData)).max_decoding_message_size(MAX_MESSAGE_BYTES);
        grpc.unary(tower::service_fn(handler), request).await
    })
}

/// For requests of the type `R`.
struct EncodedReplies<R>(PhantomData<R>);

impl<R: Message + Default + 'static> Codec for EncodedReplies<R> {
    type Encode = Encoded;
    type Decode = R;
    type Encoder = Self;
    type Decoder = ProstDecoder<R>;

    fn encoder(&mut self) -> Self {
        Self(PhantomData)
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstCodec::<(), R>::raw_decoder(BufferSettings::default())
    }
}

impl<R> Encoder for EncodedReplies<R> {
    type Item = Encoded;
    type Error = Status;

    fn encode(&mut self, reply: Encoded, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&reply.0);
        Ok(())
    }
}
