//! Empty requests of our own: one shows that earlier sends are done, one that the peer lives.

use std::time::{Duration, Instant};

use super::posting::Flags;
use super::{Ours, SendQueue};
use crate::provider::{Operation, Segment};
use crate::queue::keepalive::{Observation, Verdict, next_check};
use crate::{Error, Result, Transport};

impl SendQueue {
    /// Posts a request of our own, with no bytes, into its reserved slot.
    fn post_marker(&mut self, marker: Ours, operation: Operation<'_>) -> Option<u64> {
        let flags = Flags {
            signalled: true,
            inline: false,
            solicited: false,
        };
        let segments = &[Segment::default()];
        let request = self.request(operation, segments, flags);
        // SAFETY: it names no memory, and at most one marker of each kind is in flight.
        if let Err(failure) = unsafe { self.cq.connection.link().post_send(&request) } {
            self.cq.connection.end_after_failed_call(failure.error);
            // One that reached the ring can still complete.
            if !failure.queued {
                return None;
            }
        }
        self.ledger.keep_ours(true, marker);
        self.ledger.count();
        self.room_until += 1;
        self.unsignalled = (0, 0);
        Some(request.id)
    }

    /// Whether every request has finished. If not, makes sure that a completion will tell.
    pub fn try_flush(&mut self) -> Result<bool> {
        let unfinished = |queue: &Self| queue.in_flight() > u64::from(queue.probe.is_some());
        // Harvesting may retire an older marker, which does not cover the latest sends.
        while unfinished(self) {
            self.harvest();
            if self.unsignalled.0 == 0 || self.flush_marker.is_some() || !self.cq.is_open() {
                break;
            }
            self.flush_marker = self.post_marker(Ours::FlushMarker, Operation::EMPTY_WRITE);
        }
        if !unfinished(self) {
            return Ok(true);
        }
        if self.cq.is_finished() {
            return Err(self.final_error());
        }
        self.stalled_at = Some(self.ledger.retired());
        Ok(false)
    }

    /// Checks on the peer if that is due, and returns when it is due next.
    pub fn keep_alive(&mut self, now: Instant, bound: Duration) -> Instant {
        if let Some(due) = self.keepalive.resting_until(now, bound) {
            return due;
        }
        self.harvest();
        let connection = &self.cq.connection;
        if let Some(can_read) = connection.can_read().filter(|_| self.cq.is_open()) {
            let device = connection.domain.device();
            let seen = Observation {
                probe: self.probe,
                retired: self.ledger.retired(),
                device_gives_up: device.transport() != Transport::Iwarp,
                unanswered_for: connection.link().unanswered_for(),
            };
            // iWARP completes a Write without hearing from the peer, but TCP has to get it across.
            // The peer's device is most likely of our own kind.
            let operation = match can_read && device.capabilities().answers_empty_reads {
                true => Operation::EMPTY_READ,
                false => Operation::EMPTY_WRITE,
            };
            match self.keepalive.judge(now, seen) {
                Verdict::Probe => self.probe = self.post_marker(Ours::Probe, operation),
                Verdict::Wait => {}
                Verdict::Dead => connection.end(Error::PeerSilent(bound)),
            }
        }
        next_check(now, bound)
    }
}
