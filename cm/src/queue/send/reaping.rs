//! What becomes of each completion on the send queue.

use super::{Kind, SendQueue, Slot};
use crate::queue::Readiness;
use crate::queue::payload::Held;
use crate::{Error, SendCompletion, Status, Transport, WorkId};

impl SendQueue {
    /// Reads the device's completions: reaps our own requests, and keeps the user's in `ready`.
    pub fn harvest(&mut self) {
        while let Some(completion) = self.cq.peek(self.ledger.any_in_flight()) {
            let (id, status) = (completion.id, completion.status);
            self.cq.advance();
            if status != Status::SUCCESS || !self.ledger.complete(id) {
                return self.fail(id, status);
            }
            while let Some((id, slot)) = self.ledger.retire() {
                self.retire(id, slot);
            }
            if self.cq.is_drained() && self.cq.connection.is_live() {
                return;
            }
        }
    }

    #[inline]
    fn retire(
        &mut self,
        id: u64,
        Slot {
            kind, mut memory, ..
        }: Slot,
    ) {
        match kind {
            Kind::Send | Kind::Write => {}
            Kind::Read(length) => memory = self.finish_read(memory, length),
            Kind::Atomic => memory = self.finish_read(memory, 8),
            Kind::Copied => {
                if let Held::Buffer(copy) = memory {
                    self.release_copy(copy);
                }
                return;
            }
            Kind::Probe => return self.probe = None,
            Kind::FlushMarker => return self.flush_marker = None,
            Kind::Milestone => return self.milestones -= 1,
        }
        self.promised -= 1;
        if !self.cq.is_finished() {
            self.ready.push_back(SendCompletion {
                id: WorkId(id),
                memory,
                atomic: kind == Kind::Atomic,
            });
        }
    }

    fn finish_read(&mut self, memory: Held, length: u32) -> Held {
        let sink = match memory {
            Held::Buffer(buffer) => Some(buffer),
            Held::Open(mut open) => open.close(),
            _ => None,
        };
        let Some(mut sink) = sink else {
            self.cq.fail(Error::Device(
                "it could not deregister a Read's buffer".into(),
            ));
            return Held::Nothing;
        };
        sink.filled(length as usize);
        Held::Buffer(sink)
    }

    #[cold]
    fn fail(&mut self, id: u64, status: Status) {
        let kind = self.ledger.get(id).map_or(Kind::Copied, |slot| slot.kind);
        let operation = match kind {
            Kind::Send | Kind::Copied | Kind::Milestone => "send",
            Kind::Write => "write",
            Kind::Read(_) => "read",
            Kind::Atomic => "remote atomic",
            Kind::Probe => "keepalive probe",
            Kind::FlushMarker => "flush",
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
        match (ready(self), self.cq.is_finished()) {
            (true, _) => Readiness::Ready,
            (false, true) => Readiness::Finished,
            (false, false) => Readiness::Empty,
        }
    }

    fn has_moved_on(&self) -> bool {
        self.stalled_at
            .is_some_and(|retired| retired != self.ledger.retired())
    }

    /// Whether a completion has been harvested, and can be taken.
    #[inline]
    pub fn has_completion(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Whether it has turned a call away, and not yet reported moving on.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.stalled_at.is_some()
    }

    /// Is there a completion to collect?
    #[inline]
    pub fn poll(&mut self) -> Readiness {
        if self.has_completion() {
            return Readiness::Ready;
        }
        let Some(next) = self.cq.peek(self.ledger.any_in_flight()) else {
            return if self.cq.is_finished() {
                Readiness::Finished
            } else {
                Readiness::Empty
            };
        };
        // In the usual case it can stay where it is, and `take` saves the way through `ready`.
        let oldest = self.ledger.oldest_awaiting(next.id).map(|slot| slot.kind);
        if next.status == Status::SUCCESS && matches!(oldest, Some(Kind::Send | Kind::Write)) {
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
        let readiness = self.readiness(|queue| !queue.ready.is_empty() || queue.has_moved_on());
        self.stalled_at.take_if(|_| readiness == Readiness::Ready);
        readiness
    }

    /// Takes the completion that `poll` has just found.
    #[inline]
    pub fn take(&mut self) -> SendCompletion {
        if let Some(completion) = self.ready.pop_front() {
            return completion;
        }
        self.cq.advance();
        self.promised -= 1;
        let (id, Slot { memory, .. }) = self.ledger.complete_oldest().expect("`poll` found it");
        SendCompletion {
            id: WorkId(id),
            memory,
            atomic: false,
        }
    }

    /// Takes up to `max` of the completions that have been found, and returns how many.
    pub fn take_many(&mut self, into: &mut Vec<SendCompletion>, max: usize) -> usize {
        self.harvest();
        let count = max.min(self.ready.len());
        into.extend(self.ready.drain(..count));
        count
    }
}
