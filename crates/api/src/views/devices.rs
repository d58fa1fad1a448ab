//! A node's devices, and who has how much of each.

use berth_engine::DeviceReport;
use berth_runtime::CallContext;

use crate::calls::read::Read;
use crate::error::Result;

/// A pool that many nodes reach may have any number.
const MOST_DEVICES: usize = 512;

#[derive(prost::Message)]
pub struct ReadDevices {
    #[prost(string, tag = 1)]
    pub node: String,
}

#[derive(prost::Message)]
pub struct Devices {
    #[prost(message, repeated, tag = 1)]
    pub devices: Vec<DeviceUse>,
    /// Those that are left out included.
    #[prost(uint64, tag = 2)]
    pub count: u64,
}

/// A [`DeviceReport`].
#[derive(prost::Message)]
pub struct DeviceUse {
    #[prost(string, tag = 1)]
    pub source: String,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(int64, tag = 3)]
    pub thousandths: i64,
    #[prost(message, repeated, tag = 4)]
    pub shares: Vec<DeviceShare>,
}

#[derive(prost::Message)]
pub struct DeviceShare {
    #[prost(string, tag = 1)]
    pub pod: String,
    #[prost(int64, tag = 2)]
    pub thousandths: i64,
}

impl Read for ReadDevices {
    type Reply = Devices;
    const NAME: &str = "ReadDevices";

    fn read(&self, cx: &mut CallContext) -> Result<Devices> {
        let all = cx.ask(|cluster, _| cluster.devices_on(&self.node));
        let describe = |DeviceReport { source, name, used, shares }| {
            let shares = shares.into_iter().map(|(pod, thousandths)| DeviceShare { pod: pod.to_string(), thousandths });
            DeviceUse { source, name: name.into(), thousandths: used, shares: shares.collect() }
        };
        Ok(Devices { count: all.len() as u64, devices: all.into_iter().take(MOST_DEVICES).map(describe).collect() })
    }
}
