//! Disjoint pieces of pinned memory.

use std::ptr::NonNull;
use std::sync::Arc;

use super::pinned::Pinned;
use crate::Domain;
use crate::provider::Sender;

/// The only handle to its range of a [`Pinned`]. Every byte of it is initialised.
pub(super) struct Block {
    start: NonNull<u8>,
    size: usize,
    key: u32,
    pinned: Arc<Pinned>,
    /// The pool's free list for it, if it came from one.
    pub class: Option<u8>,
    /// Whose it is, while it is in a buffer. In the pool that would be a cycle.
    pub domain: Option<Domain>,
    /// Of the last datagram that it took. Here it is allocated once, and no completion carries it.
    pub sender: Option<Box<Sender>>,
    /// What the present owner asked for; at most `size`.
    capacity: usize,
    /// At most `capacity`.
    length: usize,
}

// SAFETY: a block owns its bytes as a `Box<[u8]>` does.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    /// All of `pinned`, which no peer can write to, with every byte in use.
    pub fn whole(pinned: Pinned) -> Self {
        let (start, size) = (pinned.memory().cast(), pinned.memory().len());
        let key = pinned.window().local_key();
        let pinned = Arc::new(pinned);
        Self {
            start,
            size,
            key,
            pinned,
            class: None,
            domain: None,
            sender: None,
            capacity: size,
            length: size,
        }
    }

    /// Cuts off the first `size` bytes, if there are that many.
    pub fn split_to(&mut self, size: usize) -> Option<Self> {
        self.size = self.size.checked_sub(size)?;
        self.reset(0);
        let (start, key, pinned) = (self.start, self.key, self.pinned.clone());
        // SAFETY: the block had at least `size` bytes.
        self.start = unsafe { start.add(size) };
        Some(Self {
            start,
            size,
            key,
            pinned,
            class: None,
            domain: None,
            sender: None,
            capacity: 0,
            length: 0,
        })
    }

    #[inline]
    pub fn reset(&mut self, capacity: usize) {
        self.capacity = capacity.min(self.size);
        self.length = 0;
    }

    #[inline]
    pub fn set_length(&mut self, length: usize) {
        self.length = length.min(self.capacity);
    }

    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline]
    pub fn length(&self) -> usize {
        self.length
    }

    #[inline]
    pub fn key(&self) -> u32 {
        self.key
    }

    pub fn pinned(&self) -> &Arc<Pinned> {
        &self.pinned
    }
}
