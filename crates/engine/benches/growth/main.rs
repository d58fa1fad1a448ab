//! How the engine's costs grow. In each case the work is in proportion to the size, so the cost should be too.

mod devices;
mod gangs;
mod lists;
mod pods;
mod queues;
mod ratio;
mod volumes;
mod world;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ratio::compare(&[pods::CASES, gangs::CASES, queues::CASES, volumes::CASES, devices::CASES, lists::CASES].concat())
}
