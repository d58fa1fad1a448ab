mod registry;

pub use registry::{Plugin, Point};
