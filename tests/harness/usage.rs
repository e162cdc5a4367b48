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
            threads: running_threads()?,
            pinned_kib: Self::status("VmPin")?,
        })
    }

    /// Whether it holds no more of anything than `other`.
    pub fn is_within(self, other: Self) -> bool {
        self.descriptors <= other.descriptors
            && self.threads <= other.threads
            && self.pinned_kib <= other.pinned_kib
    }

    /// One number from `/proc/self/status`, such as `VmRSS` or `VmHWM` in KiB.
    pub fn status(field: &str) -> Result<usize> {
        status_field("/proc/self/status", field)
    }
}

/// A thread is listed for a while after it has been joined, but is marked as exiting before.
fn running_threads() -> Result<usize> {
    const PF_EXITING: u32 = 4;
    let flags = |task: fs::DirEntry| -> Option<u32> {
        let stat = fs::read_to_string(task.path().join("stat")).ok()?;
        stat.rsplit_once(") ")?.1.split(' ').nth(6)?.parse().ok()
    };
    let all = fs::read_dir("/proc/self/task")?.flatten().filter_map(flags);
    Ok(all.filter(|flags| flags & PF_EXITING == 0).count())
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
