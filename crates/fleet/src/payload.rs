/// Sends these types between replicas as JSON, since they contain the engine's objects.
macro_rules! json_payload {
    ($($type:ty),*) => {$(
        impl berth_runtime::Payload for $type {
            fn to_bytes(&self) -> berth_runtime::Result<bytes::Bytes> {
                let json = serde_json::to_vec(self);
                json.map(Into::into).map_err(|error| berth_runtime::Error::BadPayload(error.to_string()))
            }

            fn from_bytes(bytes: bytes::Bytes) -> berth_runtime::Result<Self> {
                serde_json::from_slice(&bytes).map_err(|error| {
                    berth_runtime::Error::BadPayload(format!("another replica sent a bad message: {error}"))
                })
            }
        }
    )*};
}
pub(crate) use json_payload;
