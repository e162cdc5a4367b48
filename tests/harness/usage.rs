//! What this process holds.

use std::fs;

use anyhow::Context;

use crate::Result;

/// The resources that must come back when connections are dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// Open descriptors.
    pub descriptors: usize,
    /// Running threads.
    pub threads: usize,
    /// Memory pinned for devices, in KiB.
    pub pinned_kib: usize,
}

impl Usage {
    /// Reads the present figures.
    pub fn now() -> Result<Self> {
        Ok(Self {
            descriptors: fs::read_dir("/proc/self/fd")?.count(),
            threads: Self::status("Threads")?,
            pinned_kib: Self::status("VmPin")?,
        })
    }

    /// One number from `/proc/self/status`, such as `VmRSS` or `VmHWM` in KiB.
    pub fn status(field: &str) -> Result<usize> {
        status_field("/proc/self/status", field)
    }
}

pub(crate) fn status_field(path: &str, field: &str) -> Result<usize> {
    let status = fs::read_to_string(path)?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    Ok(line
        .and_then(|line| line.split_whitespace().next())
        .context("no such field")?
        .parse()?)
}
