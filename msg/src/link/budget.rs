//! What busy connections may pin between them.
//!
//! They stop at half of the process's limit, which leaves the rest for new connections and for
//! the program's own registrations.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

static SPENT: AtomicUsize = AtomicUsize::new(0);
static LENT: AtomicUsize = AtomicUsize::new(0);

/// The most that received messages keep pinned, if an eighth of the budget is not less.
const MOST_LENT: usize = 64 << 20;

/// Pinned memory in a message, which the user may keep for longer than its connection.
pub struct Loan(usize);

impl Drop for Loan {
    fn drop(&mut self) {
        LENT.fetch_sub(self.0, Relaxed);
    }
}

/// One connection's part of the budget, which it returns when dropped.
pub struct Share {
    bytes: AtomicUsize,
    budget: usize,
}

impl Share {
    pub fn new() -> Self {
        let exempt =
            capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
        let limit = getrlimit(Resource::Memlock).current.filter(|_| !exempt);
        let limit = limit.and_then(|limit| usize::try_from(limit).ok());
        Self {
            bytes: AtomicUsize::new(0),
            budget: limit.unwrap_or(usize::MAX) / 2,
        }
    }

    /// The most that this share could be, given the others.
    pub fn reach(&self) -> usize {
        (self.budget + self.bytes.load(Relaxed)).saturating_sub(SPENT.load(Relaxed))
    }

    pub fn loan(&self, bytes: usize) -> Option<Loan> {
        let lent = LENT.fetch_add(bytes, Relaxed) + bytes;
        Some(Loan(bytes)).filter(|_| lent <= MOST_LENT.min(self.budget / 8))
    }

    pub fn is_overdrawn(&self) -> bool {
        SPENT.load(Relaxed) > self.budget
    }

    pub fn grow(&self, bytes: usize) {
        SPENT.fetch_add(bytes, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn shrink(&self, bytes: usize) {
        let less = |share: usize| Some(share.saturating_sub(bytes));
        let (Ok(before) | Err(before)) = self.bytes.fetch_update(Relaxed, Relaxed, less);
        SPENT.fetch_sub(bytes.min(before), Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.shrink(usize::MAX);
    }
}
