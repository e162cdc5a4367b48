//! `send`: messages that we inline or copy, signal now and then, and reap ourselves.

use super::posting::Flags;
use super::{Ours, SendQueue};
use crate::provider::{Operation, Segment};
use crate::{Buffer, Error, Result};

/// `send` holds back once it has this much copied and in flight, in at least two messages.
const COPY_BUDGET: usize = 1 << 20;

/// The provider holds copies of inline bytes, so the budget counts those too, in this many parts.
const MILESTONES: usize = 4;
const MILESTONE_BYTES: usize = COPY_BUDGET / MILESTONES;

/// `send` signals once it has copied this much. It must be at most a page: siw sends larger
/// unsignalled payloads from our memory, even after later requests have completed.
const SIGNAL_BYTES: usize = 4096;

/// Keeping a copy saves the pool's lock. A larger one goes back, where it can be unpinned.
const LARGEST_SPARE: usize = 4096;

impl SendQueue {
    /// Sends a copy of `bytes`. Only some of these are signalled, but always the one that fills
    /// the queue or the budget, so a sender that must wait has a completion to wait for.
    #[inline(always)]
    pub fn try_send(&mut self, bytes: &[u8]) -> Result<()> {
        self.admit(bytes.len() as u64)?;
        match self.cq.connection.can_inline(bytes.len() as u64) {
            true if self.inlined + bytes.len() < MILESTONE_BYTES => {
                self.inlined += bytes.len();
                self.post_own(bytes, None, false)
            }
            true => self.post_milestone(bytes),
            false => self.post_copy(bytes),
        }
    }

    /// Whether a post, or a `try_send` of inline bytes, is sure not to find the queue full.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        self.cq.is_open() && self.admit(0).is_ok() && self.milestones < MILESTONES
    }

    #[inline(never)]
    fn post_milestone(&mut self, bytes: &[u8]) -> Result<()> {
        if self.milestones == MILESTONES {
            self.make_room(|queue| queue.milestones < MILESTONES)?;
        }
        self.post_own(bytes, None, true)
    }

    #[inline(never)]
    fn post_copy(&mut self, bytes: &[u8]) -> Result<()> {
        self.check_open()?;
        let copy = self.copy(bytes)?;
        self.post_own(bytes, Some(copy), false)
    }

    /// Posts `bytes` from their `copy`, or else inline.
    #[inline(always)]
    fn post_own(&mut self, bytes: &[u8], copy: Option<Buffer>, milestone: bool) -> Result<()> {
        let length = bytes.len() as u64;
        let connection = &*self.cq.connection;
        let (segment, copied) = match &copy {
            Some(copy) => (copy.segment(bytes.len()), copy.capacity()),
            None => (
                Segment {
                    address: bytes.as_ptr().expose_provenance() as u64,
                    length: length as u32,
                    key: 0,
                },
                0,
            ),
        };
        // A datagram endpoint has no marker to flush with.
        let signalled = self.ledger.posted() + 1 == self.room_until
            || milestone
            || self.unsignalled.0 >= self.depth / 2
            || self.unsignalled.1 + copied >= SIGNAL_BYTES
            || connection.datagram;
        let flags = Flags {
            signalled,
            inline: copy.is_none(),
            solicited: false,
        };
        let operation = Operation::Send { immediate: None };
        // SAFETY: `admit` found room. The bytes are inline, or in a copy that the ledger keeps.
        let outcome = unsafe { self.submit(operation, &[segment], flags, None) };
        Ok(self.settle(
            outcome,
            copy,
            #[inline(always)]
            move |queue, copy| {
                if let Some(copy) = copy {
                    queue.copied = (queue.copied.0 + 1, queue.copied.1 + copied);
                    queue.unsignalled.1 += copied;
                    queue.ledger.keep_ours(signalled, Ours::Copy(copy));
                } else if milestone {
                    (queue.inlined, queue.milestones) = (0, queue.milestones + 1);
                    queue.ledger.keep_ours(true, Ours::Milestone);
                } else if signalled {
                    queue.ledger.keep_ours(true, Ours::Inline);
                }
                queue.record(signalled, length);
            },
        )?)
    }

    fn copy(&mut self, bytes: &[u8]) -> Result<Buffer> {
        let within_budget = |queue: &Self| queue.copied.0 < 2 || queue.copied.1 < COPY_BUDGET;
        // Reaping first keeps a ping-pong in one warm buffer.
        if self.spare_copies.is_empty() && self.copied.1 > self.unsignalled.1
            || !within_budget(self)
        {
            self.make_room(within_budget)?;
        }
        let fitting = bytes.len()..=(2 * bytes.len()).max(1024);
        let mut copy = match self.spare_copies.pop() {
            Some(spare) if fitting.contains(&spare.capacity()) => spare,
            _ => self.alloc_copy(bytes.len())?,
        };
        copy.clear();
        copy.extend_from_slice(bytes)?;
        Ok(copy)
    }

    /// At the memlock limit the queue counts as full, for as long as earlier copies will return.
    fn alloc_copy(&mut self, length: usize) -> Result<Buffer> {
        loop {
            let in_flight = self.copied.1;
            match self.cq.connection.domain.alloc_at_least(length) {
                Err(Error::MemoryLock { .. }) if in_flight > self.unsignalled.1 => {
                    self.make_room(|queue| queue.copied.1 < in_flight)?;
                }
                result => return result,
            }
        }
    }

    /// Takes back a copy that the device is done with.
    #[inline]
    pub(super) fn release_copy(&mut self, copy: Buffer) {
        self.copied = (self.copied.0 - 1, self.copied.1 - copy.capacity());
        if copy.capacity() <= LARGEST_SPARE {
            self.spare_copies.push(copy);
        }
    }
}
