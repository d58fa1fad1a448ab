//! Calls and replies as bytes, in which they travel between replicas and are stored under request ids.

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::threads::blocking;

/// The encoding must stay readable by the previous release.
pub trait Payload: Sized + Send + Sync + 'static {
    fn to_bytes(&self) -> Result<Bytes>;
    fn from_bytes(bytes: Bytes) -> Result<Self>;
}

impl<M: prost::Message + Default + 'static> Payload for M {
    fn to_bytes(&self) -> Result<Bytes> {
        Ok(self.encode_to_vec().into())
    }

    fn from_bytes(bytes: Bytes) -> Result<Self> {
        M::decode(bytes).map_err(|error| Error::BadPayload(format!("another replica sent a bad message: {error}")))
    }
}

/// A message that is encoded already. A large reply is stored, forwarded and sent as the same bytes.
pub struct Encoded(pub Bytes);

impl Payload for Encoded {
    fn to_bytes(&self) -> Result<Bytes> {
        Ok(self.0.clone())
    }

    fn from_bytes(bytes: Bytes) -> Result<Self> {
        Ok(Self(bytes))
    }
}

/// Decodes off the async threads, unless there is little to decode.
pub(crate) async fn decode<P: Payload>(body: Bytes) -> Result<P> {
    const SMALL: usize = 64 << 10;
    if body.len() <= SMALL { P::from_bytes(body) } else { blocking(|| P::from_bytes(body)).await? }
}
