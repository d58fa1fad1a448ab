//! Turns `-f` into manifests.

use std::io::Read as _;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context as _, Result, ensure};
use berth_client::{manifest, v1};
use clap::Args;

#[derive(Args)]
pub(crate) struct Files {
    /// Kubernetes manifests: a file, a directory of .yaml, .yml and .json files, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1.., required = true)]
    paths: Vec<PathBuf>,
}

impl Files {
    pub(crate) fn read(&self) -> Result<Vec<v1::Manifest>> {
        read_all(&self.paths)
    }
}

pub(crate) fn read_all(paths: &[PathBuf]) -> Result<Vec<v1::Manifest>> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            let found = manifests_in(path).with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(!found.is_empty(), "{} contains no .yaml, .yml or .json file", path.display());
            files.extend(found);
        } else {
            files.push(path.clone());
        }
    }
    files.iter().map(|path| read(path)).collect()
}

/// By name, and like kubectl, without subdirectories.
fn manifests_in(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        let extension = path.extension().unwrap_or_default();
        ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known)) && !path.is_dir()
    });
    paths.sort();
    Ok(paths)
}

pub(crate) fn read(path: &Path) -> Result<v1::Manifest> {
    if path == Path::new("-") {
        let mut content = Vec::new();
        io::stdin().read_to_end(&mut content).context("cannot read standard input")?;
        return Ok(manifest("standard input", content));
    }
    let content = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(manifest(path.to_string_lossy(), content))
}
