//! From the bodies of frames to whole messages.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

use super::partial::Partial;
use super::wire::{PREFIX, prefix, split_prefix};
use crate::Result;

/// Small messages share allocations of this size, so keeping one keeps no more than this.
const SHARED: usize = 4096;
const SMALL: usize = SHARED / 4;
/// What a waiting message costs beyond its bytes.
const OVERHEAD: usize = 32;

pub struct Inbox {
    messages: VecDeque<Bytes>,
    cost: usize,
    shared: BytesMut,
    /// It misses nothing between messages.
    partial: Partial,
    limit: usize,
    /// The user takes long messages as `Vec`s.
    pub as_vecs: bool,
}

impl Inbox {
    pub fn new(limit: usize) -> Self {
        Self {
            messages: VecDeque::new(),
            cost: 0,
            shared: BytesMut::new(),
            partial: Partial::default(),
            limit,
            as_vecs: false,
        }
    }

    /// The memory that whole messages take up.
    #[inline]
    pub fn cost(&self) -> usize {
        self.cost
    }

    #[inline]
    pub fn is_mid_message(&self) -> bool {
        self.partial.missing() > 0
    }

    /// How much has arrived of an unfinished message.
    #[inline]
    pub fn partial_length(&self) -> usize {
        self.partial.filled()
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Bytes> {
        let message = self.messages.pop_front()?;
        self.cost -= message.len() + OVERHEAD;
        if self.messages.capacity() > SHARED && self.messages.is_empty() {
            self.messages.shrink_to(SHARED);
        }
        Some(message)
    }

    #[inline(always)]
    pub fn push(&mut self, message: Bytes) {
        self.cost += message.len() + OVERHEAD;
        self.messages.push_back(message);
    }

    pub fn discard_messages(&mut self) {
        self.messages.clear();
        self.cost = 0;
    }

    pub fn discard_partial(&mut self) {
        self.partial = Partial::default();
    }

    /// Whether `body` is one whole message, too long to share an allocation.
    #[inline(always)]
    pub fn is_one_long_message(&self, body: &[u8]) -> bool {
        body.len() > SHARED + PREFIX
            && !self.is_mid_message()
            && split_prefix(body, self.limit).is_ok_and(|(length, rest)| length == rest.len())
    }

    /// The message, if `body` is just one that is short enough to share an allocation.
    #[inline(always)]
    pub fn one_small_message<'a>(&self, body: &'a [u8]) -> Option<&'a [u8]> {
        let (&length, message) = body.split_first_chunk()?;
        let is_small = message.len() <= SMALL && message.len() <= self.limit;
        (is_small && length == prefix(message.len())).then_some(message)
    }

    /// Copies the messages out of a frame's `body`.
    #[inline(always)]
    pub fn unpack(&mut self, mut body: &[u8]) -> Result<()> {
        while !body.is_empty() {
            if !self.is_mid_message() {
                let (length, rest) = split_prefix(body, self.limit)?;
                if length <= rest.len().min(SMALL) {
                    let message = self.copy_small(&rest[..length]);
                    self.push(message);
                    body = &rest[length..];
                    continue;
                }
                (self.partial, body) = (Partial::new(length, self.as_vecs), rest);
            }
            let (piece, rest) = body.split_at(self.partial.missing().min(body.len()));
            if let Some(message) = self.partial.extend(piece)? {
                self.push(message);
            }
            body = rest;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn copy_small(&mut self, message: &[u8]) -> Bytes {
        if self.shared.capacity() < message.len() && !self.shared.try_reclaim(message.len()) {
            self.shared = BytesMut::with_capacity(SHARED);
        }
        self.shared.extend_from_slice(message);
        self.shared.split().freeze()
    }
}
