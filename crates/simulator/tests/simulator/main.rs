//! The simulator through its public interface.

mod devices;
mod harness;
mod jobs_file;
mod results;
mod runs;
