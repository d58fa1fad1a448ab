//! The user that Postgres runs as: the current one, unless that is root.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::unistd::{Uid, User, geteuid};

use crate::error::{EmbeddedError, Result, cannot};

pub(crate) enum Account {
    Current,
    Unprivileged { name: String, uid: u32, gid: u32 },
}

impl Account {
    /// An existing database keeps its owner.
    pub(crate) fn for_data(data: &Path) -> Result<Self> {
        if !geteuid().is_root() {
            return Ok(Self::Current);
        }
        if let Some(owner) = fs::metadata(data).ok().filter(|owner| owner.uid() != 0) {
            let user = User::from_uid(Uid::from_raw(owner.uid())).ok().flatten();
            let name = user.map_or_else(|| owner.uid().to_string(), |user| user.name);
            return Ok(Self::Unprivileged { name, uid: owner.uid(), gid: owner.gid() });
        }
        let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok().flatten());
        let user = user.ok_or(EmbeddedError::NoAccount)?;
        Ok(Self::Unprivileged { name: user.name, uid: user.uid.as_raw(), gid: user.gid.as_raw() })
    }

    /// Lets the user pass through Berth's own directory. The directories above it are not Berth's to open.
    pub(crate) fn admit_to(&self, dir: &Path) -> Result<()> {
        let Self::Unprivileged { name, .. } = self else { return Ok(()) };
        if dir.parent().is_some_and(|parent| !self.can_enter(parent)) {
            return Err(EmbeddedError::Unreachable { dir: dir.into(), user: name.clone() });
        }
        if !self.can_enter(dir) {
            let mode = fs::metadata(dir).map_err(cannot("read", dir))?.mode();
            fs::set_permissions(dir, Permissions::from_mode(mode | 0o011)).map_err(cannot("open up", dir))?;
        }
        Ok(())
    }

    fn can_enter(&self, dir: &Path) -> bool {
        let mut shell = self.command(Path::new("/bin/sh"));
        shell.args(["-c", r#"cd "$0""#]).arg(dir).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
    }

    /// Fails if the directory exists, so that nobody else can have prepared it.
    pub(crate) fn create_private_dir(&self, dir: &Path) -> Result<()> {
        DirBuilder::new().mode(0o700).create(dir).map_err(cannot("create", dir))?;
        match self {
            Self::Current => Ok(()),
            Self::Unprivileged { uid, gid, .. } => chown(dir, Some(*uid), Some(*gid)).map_err(cannot("hand over", dir)),
        }
    }

    pub(crate) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        // In a group of its own, Postgres does not get the terminal's Ctrl-C before Berth has drained.
        command.current_dir("/").stdin(Stdio::null()).process_group(0);
        // It needs none of Berth's environment, which may contain secrets or PG* settings meant for another server.
        command.env_clear().env("LC_ALL", "C");
        command.envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "LD_LIBRARY_PATH"));
        if let Self::Unprivileged { uid, gid, .. } = self {
            command.uid(*uid).gid(*gid);
        }
        command
    }
}
