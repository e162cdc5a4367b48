//! The protocol's [`Link`], on a real endpoint.

mod posting;

use std::collections::VecDeque;
use std::time::Instant;

use bytes::Bytes;
use rdma_cm::{Buffer, Endpoint, Interest, RemoteSlice, WorkId};

use super::memory::{Extra, Reserve};
use crate::protocol::{Grant, Hello, Link, Piece};
use crate::{Error, Result};

/// What the posted receives may add up to, where memory is pinned and where it is not.
const WINDOW: (usize, usize) = (12 << 20, 24 << 20);
/// Sending pauses once this much memory is in flight, in at least two frames.
const IN_FLIGHT: usize = 2 << 20;
/// The longest frame, whatever the peer grants, where memory is pinned and where it is not.
const LONGEST_FRAME: (usize, usize) = (2 << 20, 4 << 20);
/// The most that a byte stream puts in a frame. Where nothing is pinned the processor does all the
/// copying, which is quicker while the bytes stay in its cache.
const LONGEST_WRITE: (usize, usize) = (usize::MAX, (256 << 10) - 64);
/// From this many bytes up, a frame's memory is lent to the user rather than copied. So is the
/// user's memory to the device, but only where that pins nothing, since pinning has its own cost.
const SHARE_FROM: usize = 32 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Confirmation {
    NotAsked,
    Asked(WorkId),
    Given,
}

pub struct DeviceLink {
    pub endpoint: Endpoint,
    reserve: Reserve,
    /// Declared after the endpoint, so that posted buffers are free when it trims the pool.
    extra: Extra,
    inline_size: usize,
    /// How many of the posted receives are not the reserve's.
    extra_receives: usize,
    /// The buffer for the next frame.
    next: Option<Buffer>,
    /// The memory behind each frame whose completion is yet to be collected, and its sum.
    in_flight: VecDeque<usize>,
    in_flight_bytes: usize,
    confirmation: Confirmation,
    /// A call was turned away until earlier sends finish.
    blocked: bool,
    /// A send buffer has come from the pool since the last rest.
    has_grown: bool,
    /// When a caller that only sends next looks whether the peer has left.
    next_look: Option<Instant>,
    /// Goes up whenever a call that was turned away might now succeed.
    pub progress: u64,
}

impl DeviceLink {
    pub fn new(endpoint: Endpoint, reserve: Reserve) -> Self {
        Self {
            extra: Extra::new(endpoint.domain()),
            inline_size: endpoint.inline_size(),
            endpoint,
            reserve,
            extra_receives: 0,
            next: None,
            in_flight: VecDeque::new(),
            in_flight_bytes: 0,
            confirmation: Confirmation::NotAsked,
            blocked: false,
            has_grown: false,
            next_look: None,
            progress: 0,
        }
    }

    /// The queues to wait for. Credits come as frames, so even a sender needs the receive queue.
    pub fn interest(&self) -> Interest {
        match self.blocked {
            true => Interest::BOTH,
            false => Interest::RECV,
        }
    }

    /// Blocks for the next frame. `None` if the wait fails.
    #[inline(always)]
    pub fn await_frame(&mut self) -> Option<Buffer> {
        let frame = self.endpoint.get_recv_completion().ok()?.into_buffer();
        self.progress += 1;
        Some(frame)
    }

    /// Whether giving memory back is worth a timer, if the peer has receives of `wished` bytes.
    #[inline]
    pub fn is_worth_resting(&self, wished: usize) -> bool {
        match self.extra.pins() {
            true => wished > 0 || self.has_grown,
            false => wished >= SHARE_FROM,
        }
    }

    /// After a quiet time: unpins the send buffers.
    pub fn rest(&mut self) {
        self.reap();
        self.has_grown = !self.in_flight.is_empty() || self.next.is_some();
        self.extra.trim();
    }

    pub fn longest_write(&self) -> usize {
        self.by_pinning(LONGEST_WRITE)
    }

    fn by_pinning(&self, (pinned, unpinned): (usize, usize)) -> usize {
        if self.extra.pins() { pinned } else { unpinned }
    }

    #[inline(never)]
    fn recycle_extra(&mut self, frame: Buffer) {
        self.extra.give_back(frame);
        self.count_off_extra();
    }

    fn count_off_extra(&mut self) {
        self.extra_receives -= 1;
        if self.extra_receives == 0 {
            self.extra.rest();
        }
    }

    fn take_receives(&mut self, wanted: Grant, least: u8) -> Option<Vec<Buffer>> {
        let mut buffers = Vec::with_capacity(wanted.count.into());
        buffers.extend((0..wanted.count).map_while(|_| self.extra.take(wanted.size())));
        if buffers.len() < least.into() {
            self.extra.release(buffers.len() * wanted.size());
            return None;
        }
        self.extra_receives += buffers.len();
        self.extra.wake();
        Some(buffers)
    }
}

impl Link for DeviceLink {
    type Frame = Buffer;

    #[inline(always)]
    fn receive(&mut self) -> Result<Option<Buffer>> {
        let completion = self.endpoint.try_get_recv_completion()?;
        self.progress += u64::from(completion.is_some());
        Ok(completion.map(|completion| completion.into_buffer()))
    }

    #[inline(always)]
    fn recycle(&mut self, frame: Buffer) {
        match frame.capacity() == Grant::BASE.size() {
            true => self.reserve.receives.push(frame),
            false => self.recycle_extra(frame),
        }
    }

    fn lend(&mut self, frame: Buffer) -> Result<Bytes, Buffer> {
        if frame.len() < SHARE_FROM.max(frame.capacity() / 4) {
            return Err(frame);
        }
        self.extra.lend(frame).inspect(|_| self.count_off_extra())
    }

    fn allowance(&self) -> usize {
        self.by_pinning(WINDOW).min(self.extra.reach() / 2)
    }

    #[inline]
    fn post_receives(&mut self, wanted: Grant, least: u8) -> Result<Grant> {
        let mut extra = match wanted.order == Grant::BASE.order {
            true => None,
            false => self.take_receives(wanted, least),
        };
        let (order, buffers) = match &mut extra {
            Some(buffers) => (wanted.order, buffers),
            None => (Grant::BASE.order, &mut self.reserve.receives),
        };
        let count = buffers.len().min(wanted.count.into());
        for buffer in buffers.drain(buffers.len() - count..) {
            self.endpoint.post_recv(buffer).map_err(|post| post.error)?;
        }
        let count = count as u8;
        Ok(Grant { count, order })
    }

    #[inline]
    fn reserve(&mut self, length: usize) -> Result<usize> {
        if let Some(unused) = self.next.take() {
            self.put_back(unused);
        }
        if self.needs_no_reserve(length) {
            return Ok(length);
        }
        self.reap();
        if self.in_flight.len() >= 2 && self.in_flight_bytes >= IN_FLIGHT {
            return self.turn_away();
        }
        let length = length.min(self.by_pinning(LONGEST_FRAME));
        let Some(buffer) = self.send_buffer(length) else {
            return self.turn_away();
        };
        Ok(length.min(self.next.insert(buffer).capacity()))
    }

    #[inline]
    fn needs_no_reserve(&self, length: usize) -> bool {
        length <= self.inline_size.min(SHARE_FROM)
    }

    #[inline]
    fn has_room(&mut self) -> bool {
        self.endpoint.has_send_room()
    }

    #[inline]
    fn send(&mut self, head: &mut Vec<u8>, tail: Piece<'_>) -> Result<()> {
        self.send_any(head, tail)
    }

    #[inline(always)]
    fn send_short(&mut self, frame: &[u8]) -> Result<()> {
        if self.next.is_some() || self.blocked {
            return Err(Error::WouldBlock);
        }
        match self.endpoint.try_send(frame) {
            Err(rdma_cm::Error::QueueFull) => Err(Error::WouldBlock),
            outcome => Ok(outcome?),
        }
    }

    /// On iWARP a Send completes once TCP has it, but a Read only when the peer has answered.
    fn confirm(&mut self) -> Result<()> {
        self.reap();
        if let Some(sink) = self.reserve.sink.take() {
            let target = self
                .endpoint
                .private_data()
                .get(Hello::LENGTH..)
                .unwrap_or_default();
            let target = RemoteSlice::from_bytes(target).and_then(|target| target.slice(..1));
            match self.endpoint.post_read(sink, target.unwrap_or_default()) {
                Ok(id) => self.confirmation = Confirmation::Asked(id),
                Err(failure) => match failure.error {
                    rdma_cm::Error::QueueFull => self.reserve.sink = failure.buffer,
                    error => return Err(error.into()),
                },
            }
        }
        match self.confirmation {
            Confirmation::Given => Ok(()),
            _ => self.turn_away(),
        }
    }

    fn abort(&mut self) {
        self.progress += 1;
        self.endpoint.abort();
    }
}
