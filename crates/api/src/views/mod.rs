//! Reads that only the web page makes. They are not part of the contract.

mod devices;
mod occupancy;
mod resource;
pub(crate) mod search;
mod timeline;
pub(crate) mod usage;

pub use self::devices::{DeviceShare, DeviceUse, Devices, ReadDevices};
pub use self::occupancy::{NodeOccupancy, Occupancy, ReadOccupancy};
pub(crate) use self::search::FindNames;
pub use self::search::{Found, Names};
pub use self::timeline::{HeldRoom, ReadTimeline, Running, Timeline};
pub use self::usage::UsageOverTime;
