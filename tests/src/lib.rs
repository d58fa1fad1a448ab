//! The harness of the end-to-end tests: real `berth` processes, on loopback, over a real Postgres.
//!
//! ```no_run
//! # use berth_tests::*;
//! # async fn a_gang_that_half_fits_gets_nothing() {
//! let server = Server::start().await;
//! server.apply(node("a").gpus(8)).await;
//! let decisions = server.schedule(gang("train").members(2, pod("worker").gpus(8))).await;
//! assert_eq!(placed(&decisions), []);
//! # }
//! ```
//!
//! | Variable | Meaning |
//! |---|---|
//! | `BERTH_BIN` | The binary under test. By default, the one that `cargo build` made. |
//! | `BERTH_RELEASED_BIN` | The last release's binary. By default, the one that `scripts/build-released` made. |
//! | `BERTH_TEST_CHROMIUM` | The browser for the web page's tests. By default, the one on `PATH`. |
//! | `BERTH_TEST_PGBOUNCER` | If set, servers reach Postgres through PgBouncer in transaction mode. |

mod browser;
mod calls;
mod certificates;
mod cli;
pub mod costly;
pub mod devices;
mod http;
mod objects;
mod pgbouncer;
mod postgres;
mod process;
pub mod raw;
mod server;
mod wait;

pub use nix::sys::signal::Signal;

pub use self::browser::Browser;
pub use self::calls::{EVERY_OUTCOME, placed};
pub use self::certificates::{Authority, Certificate};
pub use self::cli::{Cli, Output, cli, released_cli};
pub use self::http::{Get, Page};
pub use self::objects::{GPU, Gang, Node, Objects, Pod, Queue, Quota, gang, manifests, node, pod, queue, quota, text};
pub use self::postgres::{Database, Postgres, postgres_program};
pub use self::process::{berth_binary, free_port, released_binary, repository, scratch, supervised};
pub use self::server::{Server, ServerBuilder};
pub use self::wait::{WAIT_LIMIT, eventually};
