//! A connection's registered memory: a reserve that it always has, and more while it can.

use std::sync::Arc;

use bytes::Bytes;
use rdma_cm::{Access, Buffer, Domain, Region};

use super::pool::Pool;
use crate::Result;
use crate::protocol::{Grant, Hello};

/// After a refusal, this many requests pass before more memory is tried for again.
const PATIENCE: u32 = 4096;
/// Up to this size, a trip through the pool and its lock costs more than reading the buffer.
const LARGEST_SPARE: usize = 4096;

/// Enough to carry on with, and little enough for the pool's first 16 KiB.
pub struct Reserve {
    pub receives: Vec<Buffer>,
    pub send: Option<Buffer>,
    /// For the Read that confirms a close.
    pub sink: Option<Buffer>,
    /// A page for the peer's such Read, if this device cannot be asked for no bytes.
    target: Option<Region>,
}

impl Reserve {
    /// No power of two, which tells it from all other send buffers.
    pub const SEND_SIZE: usize = 7 << 10;

    pub fn new(domain: &Domain) -> Result<Self> {
        let receives = (0..Grant::BASE.count).map(|_| domain.alloc(Grant::BASE.size()));
        Ok(Self {
            receives: receives.collect::<Result<_, _>>()?,
            send: Some(domain.alloc(Self::SEND_SIZE)?),
            sink: Some(domain.alloc(1)?),
            target: match domain.device().capabilities().answers_empty_reads {
                true => None,
                false => Some(domain.region(4096, Access::READ)?),
            },
        })
    }

    /// The private data that says `hello`.
    pub fn greeting(&self, hello: Hello) -> Vec<u8> {
        let target = self
            .target
            .as_ref()
            .map(|target| target.remote().to_bytes());
        hello
            .encode()
            .into_iter()
            .chain(target.into_iter().flatten())
            .collect()
    }
}

/// The buffers beyond the reserve.
pub struct Extra {
    pool: Arc<Pool>,
    in_use: usize,
    /// Small buffers of one size that were given back. They still count as in use.
    spares: Vec<Buffer>,
    /// What was in use at the last refusal, and for how many more requests that is the limit.
    ceiling: Option<(usize, u32)>,
}

impl Extra {
    pub fn new(domain: &Domain) -> Self {
        Self {
            pool: Arc::new(Pool::new(domain)),
            in_use: 0,
            spares: Vec::new(),
            ceiling: None,
        }
    }

    pub fn pins(&self) -> bool {
        self.pool.pins()
    }

    /// About the most that could be in use at once.
    pub fn reach(&self) -> usize {
        self.pool.reach()
    }

    /// A buffer, unless the budget or the system refuses. Its capacity must be `release`d.
    #[inline]
    pub fn take(&mut self, capacity: usize) -> Option<Buffer> {
        let spare = self.spares.pop_if(|spare| spare.capacity() == capacity);
        spare.or_else(|| self.take_from_pool(capacity))
    }

    #[inline(never)]
    fn take_from_pool(&mut self, capacity: usize) -> Option<Buffer> {
        if let Some((ceiling, patience)) = self.ceiling {
            self.ceiling = patience.checked_sub(1).map(|left| (ceiling, left));
            if self.in_use + capacity > ceiling {
                return None;
            }
        }
        let buffer = self.pool.take(capacity, self.in_use);
        match buffer {
            Some(_) => self.in_use += capacity,
            None => {
                log::debug!("carrying on without {capacity} more bytes of pinned memory");
                self.ceiling = Some((self.in_use, PATIENCE));
                self.trim();
            }
        }
        buffer
    }

    pub fn release(&mut self, capacity: usize) {
        self.in_use -= capacity;
    }

    /// Releases `buffer`, or keeps it for the next `take`.
    #[inline]
    pub fn give_back(&mut self, buffer: Buffer) {
        let capacity = buffer.capacity();
        if (self.spares.last()).is_some_and(|spare| spare.capacity() != capacity) {
            self.drop_spares();
        }
        match capacity <= LARGEST_SPARE {
            true => self.spares.push(buffer),
            false => self.release(capacity),
        }
    }

    #[cold]
    fn drop_spares(&mut self) {
        for spare in std::mem::take(&mut self.spares) {
            self.release(spare.capacity());
        }
    }

    /// Releases `buffer` to the user, unless users already hold too much pinned memory.
    pub fn lend(&mut self, buffer: Buffer) -> Result<Bytes, Buffer> {
        let capacity = buffer.capacity();
        self.pool.lend(buffer).inspect(|_| self.release(capacity))
    }

    /// Unpins what is not in use.
    pub fn trim(&mut self) {
        self.drop_spares();
        self.pool.trim();
    }

    /// As `trim`, and until `wake` so is each lent buffer that comes back.
    pub fn rest(&mut self) {
        self.pool.set_resting(true);
        self.trim();
    }

    #[inline]
    pub fn wake(&mut self) {
        self.pool.set_resting(false);
    }
}

impl Drop for Extra {
    /// A message that the user keeps also keeps the domain, but should not keep its pool.
    fn drop(&mut self) {
        self.rest();
    }
}
