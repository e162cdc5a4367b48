//! A domain's pool, kept within the budget. Messages that were lent from it share it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use rdma_cm::{Buffer, Domain};

use super::budget::{Loan, Share};

/// The pool is trimmed when it grows while this much of it is unused.
const SLACK: usize = 4 << 20;

pub struct Pool {
    domain: Domain,
    /// `None` where registering pins nothing.
    share: Option<Share>,
    /// The connection has no use for a buffer that comes back. The domain's lock orders this:
    /// either a trim finds the buffer, or whoever returned it finds this set.
    resting: AtomicBool,
}

impl Pool {
    pub fn new(domain: &Domain) -> Self {
        Self {
            domain: domain.clone(),
            share: domain.device().capabilities().pins_memory.then(Share::new),
            resting: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn pins(&self) -> bool {
        self.share.is_some()
    }

    /// About the most that could be in use at once.
    pub fn reach(&self) -> usize {
        self.share.as_ref().map_or(usize::MAX, Share::reach)
    }

    #[inline]
    pub fn set_resting(&self, resting: bool) {
        self.resting.store(resting, Relaxed);
    }

    /// A buffer, unless the budget or the system refuses.
    pub fn take(&self, capacity: usize, in_use: usize) -> Option<Buffer> {
        let before = self.domain.pinned_bytes();
        let buffer = self.booked(|domain| domain.alloc(capacity)).ok();
        let has_grown = self.domain.pinned_bytes() > before;
        let Some(share) = self.share.as_ref().filter(|_| has_grown) else {
            return buffer;
        };
        if share.is_overdrawn() || before > 2 * in_use + SLACK {
            self.trim();
        }
        buffer.filter(|_| !share.is_overdrawn())
    }

    /// Gives `buffer` to the user, unless users already hold too much pinned memory.
    pub fn lend(self: &Arc<Self>, buffer: Buffer) -> Result<Bytes, Buffer> {
        let _loan = match self.share.as_ref().map(|it| it.loan(buffer.capacity())) {
            Some(None) => return Err(buffer),
            loan => loan.flatten(),
        };
        let pool = self.clone();
        let _receipt = Receipt { pool, _loan };
        Ok(Bytes::from_owner(Lent { buffer, _receipt }))
    }

    pub fn trim(&self) {
        self.booked(Domain::trim);
    }

    /// Runs `change`, and books what it has pinned or unpinned. Two changes at once can make the
    /// share a little off, until it is dropped.
    fn booked<T>(&self, change: impl FnOnce(&Domain) -> T) -> T {
        let Some(share) = &self.share else {
            return change(&self.domain);
        };
        let before = self.domain.pinned_bytes();
        let outcome = change(&self.domain);
        match self.domain.pinned_bytes() {
            after if after > before => share.grow(after - before),
            after if after < before => share.shrink(before - after),
            _ => {}
        }
        outcome
    }
}

struct Lent {
    /// Declared first, so that it is back in the pool before the receipt is dropped.
    buffer: Buffer,
    _receipt: Receipt,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

struct Receipt {
    pool: Arc<Pool>,
    _loan: Option<Loan>,
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if self.pool.resting.load(Relaxed) {
            self.pool.trim();
        }
    }
}
