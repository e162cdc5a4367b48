//! The receive queue.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{iter, mem};

use super::completion::{Extra, Sender};
use super::{CompletionQueue, Readiness, Sink};
use crate::connection::{Connection, FLUSH_BOUND};
use crate::provider::{DATAGRAM_HEADER, PostFailure, Queue, Segment};
use crate::{Buffer, Domain, Error, PostError, RecvCompletion, Result, Route, Status, WorkId};

const FOUND: &str = "`poll` found a completion for it";

pub(crate) struct RecvQueue {
    pub cq: CompletionQueue,
    /// The receives that the device has, oldest first. Empty with a shared queue.
    posted: VecDeque<Buffer>,
    /// The other buffers of those that scatter, by number.
    scattered: VecDeque<(u64, Vec<Buffer>)>,
    /// The number of the oldest.
    oldest: u64,
    next_id: u64,
    depth: usize,
    /// For datagrams: where each posted receive's header goes, and buffers free for that.
    headers: VecDeque<Buffer>,
    spare_headers: Vec<Buffer>,
    /// Neither datagrams nor a shared queue.
    plain: bool,
}

impl RecvQueue {
    pub fn new(connection: Arc<Connection>, depth: u32) -> Self {
        Self {
            plain: !connection.datagram && connection.shared_queue.is_none(),
            cq: CompletionQueue::new(connection, Queue::Recv),
            posted: VecDeque::new(),
            scattered: VecDeque::new(),
            oldest: 0,
            next_id: 0,
            depth: depth as usize,
            headers: VecDeque::new(),
            spare_headers: Vec::new(),
        }
    }

    /// Whether a wait could ever end with a message.
    #[inline]
    pub fn expects_any(&self) -> bool {
        !self.posted.is_empty() || self.cq.connection.shared_queue.is_some()
    }

    #[inline]
    pub fn post_one(&mut self, buffer: Buffer) -> Result<WorkId, PostError<Buffer>> {
        let connection = &*self.cq.connection;
        let usual = self.plain
            && self.posted.len() < self.depth
            && !self.cq.is_finished()
            && connection.is_live()
            && *buffer.domain() == connection.domain
            && buffer.capacity() <= Domain::MAX_BUFFER_SIZE;
        if !usual {
            return Sink::post_one(buffer, |sink| self.post(sink));
        }
        let outcome = self.submit(&[buffer.segment(buffer.capacity())]);
        self.settle(outcome, buffer, |queue, buffer| {
            queue.posted.push_back(buffer)
        })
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
            self.next_id += 1;
            return Ok(WorkId(self.next_id - 1));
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
                queue.posted.push_back(first);
                queue
                    .scattered
                    .extend((!more.is_empty()).then_some((queue.next_id, more)));
                queue.headers.extend(header);
            }),
            Err(error) => Err(PostError::new(error, sink)),
        }
    }

    /// The caller has found room, and goes on to `settle`.
    #[inline(always)]
    fn submit(&self, segments: &[Segment]) -> Result<(), PostFailure> {
        // SAFETY: there is room. `settle` keeps the buffers, which then leave the queue only with
        // their completion or, through `Drop`, after the link.
        unsafe { self.cq.connection.link().post_recv(self.next_id, segments) }
    }

    /// Keeps `memory` if the device has it, and otherwise hands it back.
    #[inline(always)]
    fn settle<M>(
        &mut self,
        outcome: Result<(), PostFailure>,
        memory: M,
        keep: impl FnOnce(&mut Self, M),
    ) -> Result<WorkId, PostError<M>> {
        if let Err(PostFailure {
            error,
            queued: false,
        }) = outcome
        {
            return Err(PostError::new(error, memory));
        }
        keep(self, memory);
        self.next_id += 1;
        match outcome {
            Ok(()) => Ok(WorkId(self.next_id - 1)),
            Err(failure) => Err(PostError {
                error: self.cq.connection.end_after_failed_post(failure.error),
                buffer: None,
            }),
        }
    }

    #[inline]
    pub fn poll(&mut self) -> Readiness {
        let outstanding = !self.posted.is_empty();
        match self.cq.peek(outstanding).map(|next| (next.status, next.id)) {
            Some((Status::SUCCESS, id)) if outstanding && id == self.oldest => Readiness::Ready,
            Some(_) => self.examine(),
            None if self.cq.is_finished() => Readiness::Finished,
            None => Readiness::Empty,
        }
    }

    /// Looks at a completion that is not simply the oldest receive's success.
    #[inline(never)]
    fn examine(&mut self) -> Readiness {
        let (id, status) = (self.cq.front().id, self.cq.front().status);
        let capacity = match &self.cq.connection.shared_queue {
            Some(shared) => shared.capacity_of(id),
            None => self
                .posted
                .front()
                .filter(|_| id == self.oldest)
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
        if !self.plain || !self.scattered.is_empty() {
            return self.take_unusual();
        }
        let buffer = self.posted.pop_front().expect(FOUND);
        self.oldest += 1;
        self.deliver(self.oldest - 1, buffer, self.cq.front().length)
    }

    #[inline(always)]
    fn deliver(&mut self, id: u64, buffer: Buffer, length: u32) -> RecvCompletion {
        let completion = RecvCompletion::new(id, buffer, self.cq.front(), length);
        self.cq.advance();
        self.cq.stats.messages += 1;
        self.cq.stats.bytes += u64::from(length);
        completion
    }

    #[inline(never)]
    fn take_unusual(&mut self) -> RecvCompletion {
        let found = *self.cq.front();
        if let Some(shared) = &self.cq.connection.shared_queue {
            let (id, sink) = shared.take(found.id).expect(FOUND);
            return self.deliver(id, sink.first, found.length);
        }
        let (id, Sink { first, more }) = (self.oldest, self.pop_oldest().expect(FOUND));
        let Some(mut header) = self.headers.pop_front() else {
            let mut completion = self.deliver(id, first, found.length);
            completion.scatter(more);
            return completion;
        };
        let mut completion = self.deliver(
            id,
            first,
            found.length.saturating_sub(DATAGRAM_HEADER as u32),
        );
        header.filled(DATAGRAM_HEADER);
        completion.extra = Extra::Sender(Sender::new(
            &found,
            std::array::from_fn(|index| header[index]),
        ));
        self.spare_headers.push(header);
        completion
    }

    fn pop_oldest(&mut self) -> Option<Sink> {
        let first = self.posted.pop_front()?;
        let scatters = self
            .scattered
            .front()
            .is_some_and(|(owner, _)| *owner == self.oldest);
        let more = scatters
            .then(|| self.scattered.pop_front())
            .flatten()
            .unwrap_or_default()
            .1;
        self.oldest += 1;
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
        let Extra::Sender(sender) = &datagram.extra else {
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
