//! From the bodies of frames to whole messages.

use std::collections::VecDeque;
use std::io;

use bytes::{Bytes, BytesMut};

use super::wire::{PREFIX, split_prefix};
use crate::{Error, Result};

/// Small messages share allocations of this size, so keeping one keeps no more than this.
const SHARED: usize = 4096;
/// What a waiting message costs beyond its bytes.
const OVERHEAD: usize = 32;
/// The most that is allocated for a message on the peer's word. Past that it doubles.
const ON_TRUST: usize = 2 << 20;

pub struct Inbox {
    messages: VecDeque<Bytes>,
    cost: usize,
    shared: BytesMut,
    partial: Vec<u8>,
    /// What `partial` lacks. It is 0 between messages.
    missing: usize,
    limit: usize,
}

impl Inbox {
    pub fn new(limit: usize) -> Self {
        Self {
            messages: VecDeque::new(),
            cost: 0,
            shared: BytesMut::new(),
            partial: Vec::new(),
            missing: 0,
            limit,
        }
    }

    /// The memory that whole messages take up.
    #[inline]
    pub fn cost(&self) -> usize {
        self.cost
    }

    #[inline]
    pub fn is_mid_message(&self) -> bool {
        self.missing > 0
    }

    /// How much has arrived of an unfinished message.
    #[inline]
    pub fn partial_length(&self) -> usize {
        self.partial.len()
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
        self.partial = Vec::new();
        self.missing = 0;
    }

    /// Whether `body` is one whole message, too long to share an allocation.
    #[inline(always)]
    pub fn is_one_long_message(&self, body: &[u8]) -> bool {
        body.len() > SHARED + PREFIX
            && !self.is_mid_message()
            && split_prefix(body, self.limit).is_ok_and(|(length, rest)| length == rest.len())
    }

    /// Copies the messages out of a frame's `body`.
    #[inline(always)]
    pub fn unpack(&mut self, mut body: &[u8]) -> Result<()> {
        while !body.is_empty() {
            if !self.is_mid_message() {
                let (length, rest) = split_prefix(body, self.limit)?;
                if length <= rest.len().min(SHARED / 4) {
                    self.push_small(&rest[..length]);
                    body = &rest[length..];
                    continue;
                }
                (self.missing, body) = (length, rest);
            }
            let (piece, rest) = body.split_at(self.missing.min(body.len()));
            self.extend(piece)?;
            body = rest;
        }
        Ok(())
    }

    #[inline(always)]
    fn push_small(&mut self, message: &[u8]) {
        if self.shared.capacity() < message.len() && !self.shared.try_reclaim(message.len()) {
            self.shared = BytesMut::with_capacity(SHARED);
        }
        self.shared.extend_from_slice(message);
        let message = self.shared.split().freeze();
        self.push(message);
    }

    #[inline(never)]
    fn extend(&mut self, piece: &[u8]) -> Result<()> {
        let partial = &mut self.partial;
        if partial.capacity() - partial.len() < piece.len() {
            let more = partial.len().max(ON_TRUST).max(piece.len());
            partial
                .try_reserve_exact(more.min(self.missing))
                .map_err(|_| Error::os("hold a message", io::ErrorKind::OutOfMemory))?;
        }
        partial.extend_from_slice(piece);
        self.missing -= piece.len();
        if self.missing == 0 {
            let message = std::mem::take(partial).into();
            self.push(message);
        }
        Ok(())
    }
}
