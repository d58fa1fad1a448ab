//! PgBouncer in transaction mode, in front of a private Postgres.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::Child;

use crate::process::{log_to, read_log, unprivileged};
use crate::{eventually, free_port, scratch};

/// Outside an ordinary user's `PATH`.
const DEBIAN_PROGRAM: &str = "/usr/sbin/pgbouncer";

pub(crate) struct PgBouncer {
    port: u16,
    _process: Child,
    _home: TempDir,
}

impl PgBouncer {
    pub(crate) async fn start(postgres_port: u16) -> Self {
        let (home, port) = (scratch(), free_port());
        // Round robin moves a client from backend to backend, which shows up any reliance on session state.
        let settings = format!(
            "[databases]
* = host=127.0.0.1 port={postgres_port} user=berth
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
server_idle_timeout = 5
server_login_retry = 0.1
max_client_conn = 500
ignore_startup_parameters = extra_float_digits
"
        );
        fs::write(home.path().join("pgbouncer.ini"), settings).unwrap();
        let program = if Path::new(DEBIAN_PROGRAM).is_file() { DEBIAN_PROGRAM } else { "pgbouncer" };
        let log = home.path().join("pgbouncer.log");
        let mut command = unprivileged(program, home.path());
        log_to(command.arg("pgbouncer.ini"), &log);
        let mut process = command.spawn().expect("BERTH_TEST_PGBOUNCER is set, so pgbouncer must be installed");
        eventually("PgBouncer listens", async || {
            assert!(process.try_wait().unwrap().is_none(), "PgBouncer ended:\n{}", read_log(&log));
            TcpStream::connect(("127.0.0.1", port)).await.is_ok()
        })
        .await;
        Self { port, _process: process, _home: home }
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }
}
