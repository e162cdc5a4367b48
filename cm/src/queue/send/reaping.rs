//! What becomes of each completion on the send queue.

use std::mem;

use super::{Kind, Ours, SendQueue, Users};
use crate::provider::Queue;
use crate::queue::Readiness;
use crate::queue::ledger::Retired;
use crate::queue::payload::Held;
use crate::{Error, SendCompletion, Status, Transport, WorkId};

impl Users {
    /// Gives a Read's or an atomic's buffer its length. False if the peer can still reach it.
    fn finish(&mut self) -> bool {
        let length = match self.kind {
            Kind::Send | Kind::Write => return true,
            Kind::Read(length) => length,
            Kind::Atomic => 8,
        };
        let sink = match mem::replace(&mut self.memory, Held::Nothing) {
            Held::Buffer(buffer) => Some(buffer),
            Held::Open(mut open) => open.close(),
            _ => None,
        };
        let Some(mut sink) = sink else {
            return false;
        };
        sink.filled(length as usize);
        self.memory = Held::Buffer(sink);
        true
    }
}

impl SendQueue {
    /// Reads the device's completions: reaps our own requests, and leaves the user's to `take`.
    pub fn harvest(&mut self) {
        while self.fill() {
            let (id, status) = (self.cq.front().id, self.cq.front().status);
            self.cq.advance();
            if status != Status::SUCCESS || !self.ledger.complete(id) {
                return self.fail(id, status);
            }
            self.retire();
            if self.cq.is_drained() && self.cq.connection.is_live() {
                return;
            }
        }
    }

    #[inline(always)]
    fn fill(&mut self) -> bool {
        self.cq
            .fill(Queue::Send, || self.ledger.retired() < self.ledger.posted())
    }

    fn retire(&mut self) {
        while let Some(retired) = self.ledger.retire() {
            match retired {
                Retired::Users(request) => {
                    if !request.finish() {
                        self.ledger.withhold();
                        let cause = "it could not deregister a Read's buffer";
                        return self.cq.fail(Error::Device(cause.into()));
                    }
                }
                Retired::Ours(Ours::Copy(copy)) => self.release_copy(copy),
                Retired::Ours(Ours::Milestone) => self.milestones -= 1,
                Retired::Ours(Ours::Probe) => self.probe = None,
                Retired::Ours(Ours::FlushMarker) => self.flush_marker = None,
                Retired::Ours(Ours::Inline | Ours::Route(_)) => {}
            }
        }
    }

    #[cold]
    fn fail(&mut self, id: u64, status: Status) {
        let (users, ours) = self.ledger.entries(id);
        let operation = match (users.map(|request| request.kind), ours) {
            (Some(Kind::Write), _) => "write",
            (Some(Kind::Read(_)), _) => "read",
            (Some(Kind::Atomic), _) => "remote atomic",
            (_, Some(Ours::Probe)) => "keepalive probe",
            (_, Some(Ours::FlushMarker)) => "flush",
            _ => "send",
        };
        let iwarp = self.cq.connection.domain.device().transport() == Transport::Iwarp;
        match status {
            Status::FLUSHED => self.cq.finish(None),
            // This is how siw says that the socket closed while it was writing to it.
            Status::LOCAL_OPERATION if iwarp => self.cq.finish(None),
            Status::SUCCESS => self
                .cq
                .fail(Error::Device("it completed a send that was not due".into())),
            status => self.cq.fail(Error::Failed { operation, status }),
        }
    }

    #[inline(never)]
    fn readiness(&mut self, ready: impl Fn(&Self) -> bool) -> Readiness {
        if !ready(self) {
            self.harvest();
        }
        match ready(self) {
            true => Readiness::Ready,
            false => self.cq.emptiness(),
        }
    }

    fn has_moved_on(&self) -> bool {
        self.stalled_at
            .is_some_and(|retired| retired != self.ledger.retired())
    }

    /// Whether a completion has been found, and can be taken.
    #[inline]
    pub fn has_completion(&self) -> bool {
        self.ledger.collectable() > 0
    }

    /// Whether it has turned a call away, and not yet reported moving on.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.stalled_at.is_some()
    }

    /// Is there a completion to collect?
    #[inline(always)]
    pub fn poll(&mut self) -> Readiness {
        if self.has_completion() {
            return Readiness::Ready;
        }
        if !self.fill() {
            return self.cq.emptiness();
        }
        let next = self.cq.front();
        let is_outbound = |request: &Users| request.kind.is_outbound();
        if next.status == Status::SUCCESS && self.ledger.retire_in_turn(next.id, is_outbound) {
            self.cq.advance();
            return Readiness::Ready;
        }
        self.readiness(Self::has_completion)
    }

    /// Has the queue moved on since it turned a call away? That is reported once.
    pub fn poll_progress(&mut self) -> Readiness {
        let readiness = self.readiness(Self::has_moved_on);
        self.stalled_at.take_if(|_| readiness == Readiness::Ready);
        readiness
    }

    /// Either of the two.
    pub fn poll_any(&mut self) -> Readiness {
        let readiness = self.readiness(|queue| queue.has_completion() || queue.has_moved_on());
        self.stalled_at.take_if(|_| readiness == Readiness::Ready);
        readiness
    }

    /// Takes the completion that `poll` has just found.
    #[inline(always)]
    pub fn take(&mut self) -> SendCompletion {
        let (id, Users { kind, memory }) = self.ledger.collect();
        SendCompletion {
            id: WorkId(id),
            memory,
            kind,
        }
    }

    /// Takes up to `max` of the completions that have been found, and returns how many.
    pub fn take_many(&mut self, into: &mut Vec<SendCompletion>, max: usize) -> usize {
        self.harvest();
        let count = max.min(self.ledger.collectable() as usize);
        into.extend((0..count).map(|_| self.take()));
        count
    }
}
