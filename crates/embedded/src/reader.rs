//! Reads the private database with psql, whether or not a Berth is serving from it.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::{EmbeddedError, Result, cannot};
use crate::leftovers::PidFile;
use crate::supervisor::Embedded;

const ROLE: &str = "berth_reader";

/// If no Berth was running the database, it runs for as long as this lives.
pub struct Reader {
    psql: PathBuf,
    socket_dir: PathBuf,
    _started: Option<Embedded>,
}

impl Reader {
    pub fn open(dir: &Path) -> Result<Self> {
        let data = dir.join("postgres");
        let version =
            std::fs::read_to_string(data.join("PG_VERSION")).map_err(cannot("find a private database in", dir))?;
        let psql = crate::binaries::find(version.trim().parse().ok())?.join("psql");
        let reader = match Embedded::start_blocking(dir) {
            Ok(started) => Self { psql, socket_dir: started.socket_dir().into(), _started: Some(started) },
            Err(in_use @ EmbeddedError::InUse(_)) => {
                Self { psql, socket_dir: PidFile::read(&data).ok_or(in_use)?.socket_dir, _started: None }
            }
            Err(error) => return Err(error),
        };
        reader.create_role()?;
        Ok(reader)
    }

    fn create_role(&self) -> Result<()> {
        let sql = format!(
            "DO $$ BEGIN
                IF to_regrole('{ROLE}') IS NULL THEN
                    CREATE ROLE {ROLE} LOGIN IN ROLE pg_read_all_data;
                    ALTER ROLE {ROLE} SET default_transaction_read_only = on;
                    ALTER ROLE {ROLE} SET search_path = berth;
                END IF;
                IF to_regproc('berth.usage') IS NOT NULL THEN
                    GRANT EXECUTE ON FUNCTION berth.usage TO {ROLE};
                END IF;
            END $$"
        );
        let output = self
            .psql_as("berth")
            .args(["--no-psqlrc", "--command", &sql])
            .output()
            .map_err(cannot("run", &self.psql))?;
        let failed =
            || EmbeddedError::Failed { program: "psql", output: String::from_utf8_lossy(&output.stderr).into() };
        output.status.success().then_some(()).ok_or_else(failed)
    }

    /// It connects as a role that can change nothing.
    pub fn psql(&self) -> Command {
        self.psql_as(ROLE)
    }

    fn psql_as(&self, role: &str) -> Command {
        let mut psql = Command::new(&self.psql);
        // These would win over the socket.
        psql.env_remove("PGHOSTADDR").env_remove("PGSERVICE");
        psql.arg("--host").arg(&self.socket_dir).args(["--port=5432", "--dbname=postgres", "--username", role]);
        psql.args(["--set", "ON_ERROR_STOP=1"]);
        psql
    }
}
