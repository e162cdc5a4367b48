//! Frames on their way out: their buffers, their posts and their completions.

use std::time::{Duration, Instant};

use rdma_cm::Buffer;

use super::{Confirmation, DeviceLink, SHARE_FROM};
use crate::link::Reserve;
use crate::protocol::Piece;
use crate::{Error, Result};

impl DeviceLink {
    /// Collects finished sends. The receive queue will report a failure too.
    pub fn reap(&mut self) {
        while (!self.in_flight.is_empty() || matches!(self.confirmation, Confirmation::Asked(_)))
            && self.reap_one()
        {}
    }

    /// For a caller that only sends. On InfiniBand and RoCE its posts go on succeeding after the
    /// peer has left, but an empty poll notices that, and then the next post fails.
    pub fn notice_departure(&mut self) {
        // On soft the poll also flushes the sends that the provider is gathering.
        const INTERVAL: Duration = Duration::from_millis(10);
        let now = Instant::now();
        if self.next_look.is_none_or(|due| now >= due) {
            self.next_look = Some(now + INTERVAL);
            while self.reap_one() {}
        }
    }

    fn reap_one(&mut self) -> bool {
        let Ok(Some(completion)) = self.endpoint.try_get_send_completion() else {
            return false;
        };
        self.progress += 1;
        if self.confirmation == Confirmation::Asked(completion.id()) {
            self.confirmation = Confirmation::Given;
            return true;
        }
        self.in_flight_bytes -= self.in_flight.pop_front().unwrap_or(0);
        if let Some(buffer) = completion.into_buffer() {
            self.put_back(buffer);
        }
        true
    }

    pub(super) fn put_back(&mut self, buffer: Buffer) {
        match buffer.capacity() {
            Reserve::SEND_SIZE => self.reserve.send = Some(buffer),
            capacity => self.extra.release(capacity),
        }
    }

    pub(super) fn turn_away<T>(&mut self) -> Result<T> {
        self.blocked = true;
        Err(Error::WouldBlock)
    }

    /// A buffer for `length` bytes, or for fewer if memory is short and waiting would free none.
    pub(super) fn send_buffer(&mut self, length: usize) -> Option<Buffer> {
        if let Some(buffer) = self.reserve.send.take_if(|_| length <= Reserve::SEND_SIZE) {
            return Some(buffer);
        }
        self.has_grown = true;
        let mut capacity = length.next_power_of_two();
        loop {
            match self.extra.take(capacity) {
                None if self.in_flight.is_empty() && capacity / 2 > Reserve::SEND_SIZE => {
                    capacity /= 2;
                }
                None if self.in_flight.is_empty() => return self.reserve.send.take(),
                outcome => return outcome,
            }
        }
    }

    /// Posts one frame, and returns how much memory that keeps until its completion.
    #[inline]
    fn post(&mut self, head: &mut Vec<u8>, tail: Piece<'_>) -> rdma_cm::Result<Option<usize>> {
        let (kept, length) = (head.len(), head.len() + tail.bytes.len());
        if tail.bytes.len() >= SHARE_FROM
            && !self.extra.pins()
            && let Some(owner) = tail.owner
        {
            let mut copy = self.endpoint.alloc(kept)?;
            copy.extend_from_slice(head)?;
            let domain = self.endpoint.domain();
            let shared = domain.register(owner.slice_ref(tail.bytes))?;
            self.endpoint.post_send(vec![copy.freeze(), shared])?;
            return Ok(Some(length));
        }
        if length <= self.inline_size {
            head.extend_from_slice(tail.bytes);
            let sent = self.endpoint.try_send(head);
            head.truncate(kept);
            return sent.map(|()| None);
        }
        // Only a frame without a body comes unreserved, and only if the device has no inlining.
        let buffer = self.next.take().or_else(|| self.send_buffer(length));
        let mut buffer = buffer.ok_or(rdma_cm::Error::QueueFull)?;
        buffer.clear();
        buffer.extend_from_slice(head)?;
        buffer.extend_from_slice(tail.bytes)?;
        let capacity = buffer.capacity();
        self.endpoint.post_send(buffer).map_err(|failure| {
            self.next = failure.buffer;
            failure.error
        })?;
        Ok(Some(capacity))
    }

    #[inline(never)]
    pub(super) fn send_any(&mut self, head: &mut Vec<u8>, tail: Piece<'_>) -> Result<()> {
        let kept = match self.post(head, tail) {
            Err(rdma_cm::Error::QueueFull) => {
                // Completions that wait to be collected take up room too.
                self.reap();
                self.post(head, tail)
            }
            outcome => outcome,
        };
        match kept {
            Ok(None) => {}
            Ok(Some(bytes)) => {
                self.in_flight.push_back(bytes);
                self.in_flight_bytes += bytes;
            }
            Err(rdma_cm::Error::QueueFull) => return self.turn_away(),
            Err(error) => return Err(error.into()),
        }
        if let Some(unused) = self.next.take() {
            self.put_back(unused);
        }
        self.progress += u64::from(std::mem::take(&mut self.blocked));
        Ok(())
    }
}
