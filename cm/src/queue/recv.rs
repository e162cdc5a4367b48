//! The receive queue.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{iter, mem};

use super::completion::{Sender, Taken};
use super::ring::Ring;
use super::{CompletionQueue, Readiness, Sink};
use crate::connection::{Connection, FLUSH_BOUND};
use crate::provider::{DATAGRAM_HEADER, Posted, Queue, Segment};
use crate::{Buffer, Domain, Error, PostError, RecvCompletion, Result, Route, Status, WorkId};

const FOUND: &str = "`poll` found a completion for it";

pub(crate) struct RecvQueue {
    pub cq: CompletionQueue,
    /// The receives that the device has, by number. Empty with a shared queue.
    posted: Ring<Buffer>,
    /// The other buffers of those that scatter, by number.
    scattered: VecDeque<(u64, Vec<Buffer>)>,
    /// How many were posted after the end, and so never reached the device.
    too_late: u64,
    depth: u64,
    /// For datagrams: where each posted receive's header goes, and buffers free for that.
    headers: VecDeque<Buffer>,
    spare_headers: Vec<Buffer>,
    /// Each receive is one buffer in `posted`, and nothing else.
    plain: bool,
}

impl RecvQueue {
    pub fn new(connection: Arc<Connection>, depth: u32) -> Self {
        Self {
            plain: is_plain(&connection),
            cq: CompletionQueue::new(connection, Queue::Recv),
            posted: Ring::default(),
            scattered: VecDeque::new(),
            too_late: 0,
            depth: depth.into(),
            headers: VecDeque::new(),
            spare_headers: Vec::new(),
        }
    }

    /// Whether a wait could ever end with a message.
    #[inline]
    pub fn expects_any(&self) -> bool {
        !self.posted.is_empty() || self.cq.connection.shared_queue.is_some()
    }

    #[inline(always)]
    pub fn post_one(&mut self, buffer: Buffer) -> Result<WorkId, PostError<Buffer>> {
        let connection = &*self.cq.connection;
        let usual = self.plain
            && self.posted.len() < self.depth
            && *buffer.domain() == connection.domain
            && (1..=Domain::MAX_BUFFER_SIZE).contains(&buffer.capacity());
        if !usual {
            return self.post_unusual(buffer);
        }
        let segments = &[buffer.segment(buffer.capacity())];
        let outcome = match connection.shortcut.get() {
            // SAFETY: as in `submit`.
            Some(queue_pair) => unsafe { queue_pair.post_recv(self.posted.tail(), segments) },
            None if self.cq.is_open() => self.submit(segments),
            None => return self.post_unusual(buffer),
        };
        self.settle(outcome, buffer, |queue, buffer| {
            queue.posted.push(|| buffer)
        })
    }

    #[cold]
    fn post_unusual(&mut self, buffer: Buffer) -> Result<WorkId, PostError<Buffer>> {
        Sink::post_one(buffer, |sink| self.post(sink))
    }

    /// Posts any kind of receive, in any state.
    pub fn post(&mut self, sink: Sink) -> Result<WorkId, PostError<Sink>> {
        let connection = &self.cq.connection;
        if let Err(inherited) = connection.check_process() {
            return Err(PostError::new(inherited, sink));
        }
        if let Some(shared) = &connection.shared_queue {
            // Other connections depend on the buffer, so it goes back even after our own end.
            return shared.post(sink);
        }
        let is_awaited = connection.has_ended() && connection.link().holds_messages();
        if is_awaited {
            self.cq.resume();
        }
        let connection = &self.cq.connection;
        if self.cq.is_finished() {
            return Err(PostError::new(self.final_error(), sink));
        }
        if self.posted.len() >= self.depth {
            return Err(PostError::new(Error::QueueFull, sink));
        }
        if connection.has_ended() && !is_awaited {
            // A loop that reposts must live to see the last messages, but this can get none.
            self.too_late += 1;
            return Ok(WorkId(self.posted.tail() + self.too_late - 1));
        }
        let header = connection.datagram.then(|| {
            self.spare_headers
                .pop()
                .map_or_else(|| connection.domain.alloc(DATAGRAM_HEADER), Ok)
        });
        let submitted = header.transpose().and_then(|header| {
            let outcome = match &header {
                None => sink.with_segments(&connection.domain, connection.segments, |all| {
                    self.submit(all)
                }),
                Some(header) => sink.with_segments(&connection.domain, 1, |body| {
                    self.submit(&[header.segment(DATAGRAM_HEADER), body[0]])
                }),
            };
            Ok((outcome?, header))
        });
        match submitted {
            Ok((outcome, header)) => self.settle(outcome, sink, |queue, Sink { first, more }| {
                if !more.is_empty() {
                    queue.scattered.push_back((queue.posted.tail(), more));
                    queue.plain = false;
                }
                queue.posted.push(|| first);
                queue.headers.extend(header);
            }),
            Err(error) => Err(PostError::new(error, sink)),
        }
    }

    /// The caller has found room, and goes on to `settle`.
    fn submit(&self, segments: &[Segment]) -> Posted {
        let link = self.cq.connection.long_way();
        // SAFETY: there is room. `settle` keeps the buffers, which then leave the queue only with
        // their completion or, through `Drop`, after the link.
        unsafe { link.post_recv(self.posted.tail(), segments) }
    }

    /// Keeps `memory` if the device has it, and otherwise hands it back.
    #[inline(always)]
    fn settle<M>(
        &mut self,
        outcome: Posted,
        memory: M,
        keep: impl FnOnce(&mut Self, M),
    ) -> Result<WorkId, PostError<M>> {
        let id = self.posted.tail();
        if let Err(failure) = outcome {
            let connection = self.cq.connection.clone();
            return Err(PostError::of(failure, memory, &connection, |memory| {
                keep(self, memory)
            }));
        }
        keep(self, memory);
        Ok(WorkId(id))
    }

    #[inline(always)]
    pub fn poll(&mut self) -> Readiness {
        if !self.cq.fill(Queue::Recv, || !self.posted.is_empty()) {
            return self.cq.emptiness();
        }
        let next = self.cq.front();
        match next.status == Status::SUCCESS
            && next.id == self.posted.head()
            && !self.posted.is_empty()
        {
            true => Readiness::Ready,
            false => self.examine(),
        }
    }

    /// Looks at a completion that is not simply the oldest receive's success.
    #[cold]
    fn examine(&mut self) -> Readiness {
        let (id, status) = (self.cq.front().id, self.cq.front().status);
        let capacity = match &self.cq.connection.shared_queue {
            Some(shared) => shared.capacity_of(id),
            None => self
                .posted
                .oldest()
                .filter(|_| id == self.posted.head())
                .map(|first| {
                    let more = self.scattered.front().filter(|(owner, _)| *owner == id);
                    more.iter()
                        .flat_map(|(_, more)| more)
                        .chain([first])
                        .map(Buffer::capacity)
                        .sum()
                }),
        };
        let failure = match (status, capacity) {
            (Status::SUCCESS, Some(_)) => return Readiness::Ready,
            (Status::SUCCESS, None) => Some(Error::Device(
                "it completed a receive that was not due".into(),
            )),
            (Status::FLUSHED, _) => None,
            // Devices disagree on how to say it.
            (
                Status::LOCAL_LENGTH | Status::LOCAL_OPERATION | Status::REMOTE_INVALID_REQUEST,
                Some(capacity),
            ) => Some(Error::MessageTooLong { capacity }),
            (status, _) => Some(Error::Failed {
                operation: "receive",
                status,
            }),
        };
        if let Some(failure) = &failure {
            self.cq.connection.end(failure.clone());
        }
        self.return_shared_receives();
        self.cq.finish(failure);
        Readiness::Finished
    }

    /// Takes the completion that `poll` has just found.
    #[inline(always)]
    pub fn take(&mut self) -> RecvCompletion {
        let taken = match self.plain {
            true => Taken {
                id: self.posted.head(),
                buffer: self.posted.take_oldest(),
                length: self.cq.front().length,
                more: None,
                sender: None,
            },
            false => {
                // By way of a place of its own, so that the usual one can stay in registers.
                let mut taken = self.take_unusual();
                Taken {
                    more: taken.more.take(),
                    ..taken
                }
            }
        };
        let completion = RecvCompletion::new(taken, self.cq.front());
        self.cq.advance();
        self.cq.count(completion.length.into());
        completion
    }

    /// For a shared queue, a scattered receive or a datagram.
    #[cold]
    fn take_unusual(&mut self) -> Taken {
        let found = *self.cq.front();
        let (id, Sink { first, mut more }) = match &self.cq.connection.shared_queue {
            Some(shared) => shared.take(found.id).expect(FOUND),
            None => (self.posted.head(), self.pop_oldest().expect(FOUND)),
        };
        let mut length = found.length;
        let sender = self.headers.pop_front().map(|mut header| {
            length = length.saturating_sub(DATAGRAM_HEADER as u32);
            header.filled(DATAGRAM_HEADER);
            let sender = Sender::new(&found, std::array::from_fn(|index| header[index]));
            self.spare_headers.push(header);
            sender
        });
        let mut left = found.bytes_placed(length).saturating_sub(first.capacity());
        more.iter_mut()
            .for_each(|buffer| left -= buffer.filled(left));
        Taken {
            id,
            buffer: first,
            length,
            more: Some(more).filter(|more| !more.is_empty()),
            sender,
        }
    }

    fn pop_oldest(&mut self) -> Option<Sink> {
        let (id, first) = (self.posted.head(), self.posted.pop()?);
        let more = match self.scattered.front() {
            Some(&(owner, _)) if owner == id => self.scattered.pop_front()?.1,
            _ => Vec::new(),
        };
        self.plain = self.scattered.is_empty() && is_plain(&self.cq.connection);
        Some(Sink { first, more })
    }

    /// Empties the queue. The device may still write to all of it.
    fn abandon_posted(&mut self) -> (Vec<Sink>, VecDeque<Buffer>) {
        (
            iter::from_fn(|| self.pop_oldest()).collect(),
            mem::take(&mut self.headers),
        )
    }

    pub fn route_to_sender(&self, datagram: &RecvCompletion) -> Result<Route> {
        let connection = &self.cq.connection;
        connection.check_process()?;
        super::payload::same_domain(datagram.buffer.domain(), &connection.domain)?;
        let Some(sender) = &datagram.sender else {
            return Err(Error::invalid(
                "only a datagram has a route; a connection has one peer",
            ));
        };
        let route = connection
            .link()
            .route_to_sender(&sender.completion(), &sender.header)?;
        Ok(Route::new(route, &connection.domain))
    }

    #[cold]
    pub fn final_error(&self) -> Error {
        self.cq.final_error()
    }

    /// Takes the posted buffers back, if the link is gone once `release` has dropped the other
    /// handles to it. Otherwise the device may still write to them, so the result is
    /// new buffers of the same sizes.
    pub fn salvage(mut self, release: impl FnOnce()) -> Option<Vec<Sink>> {
        let memory = self.abandon_posted();
        let connection = self.cq.connection.clone();
        drop(self);
        release();
        match Arc::try_unwrap(connection) {
            Ok(mut connection) => {
                if connection.destroy_queues() {
                    return Some(memory.0);
                }
                mem::forget(memory);
                None
            }
            Err(connection) => {
                let substitutes = memory.0.iter().map(Sink::substitute).collect();
                connection.free_after_link(memory);
                substitutes
            }
        }
    }

    /// Puts back what this connection took from a shared queue but will never deliver.
    fn return_shared_receives(&mut self) {
        let Some(shared) = self.cq.connection.shared_queue.clone() else {
            return;
        };
        self.cq.drain(|completion| {
            if let Some((_, sink)) = shared.take(completion.id) {
                let _ = shared.post(sink);
            }
        });
    }
}

fn is_plain(connection: &Connection) -> bool {
    !connection.datagram && connection.shared_queue.is_none()
}

impl Drop for RecvQueue {
    fn drop(&mut self) {
        let connection = self.cq.connection.clone();
        if connection.shared_queue.is_some() && connection.check_process().is_ok() {
            // With no one to poll, the peer could use up every other connection's receives.
            connection.end(Error::Closed);
            connection.link().await_last_receive(FLUSH_BOUND);
            self.return_shared_receives();
        }
        connection.free_after_link(self.abandon_posted());
    }
}
