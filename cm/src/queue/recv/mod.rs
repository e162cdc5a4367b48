//! The receive queue: its state, and posting.

mod leaving;
mod reaping;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::ring::Ring;
use super::{CompletionQueue, Connection, Sink};
use crate::provider::{DATAGRAM_HEADER, Posted, Queue, Segment};
use crate::{Buffer, Domain, Error, PostError, Result, WorkId};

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
    /// `depth` while each receive is one buffer in `posted` and nothing else, and otherwise 0.
    plain_depth: u64,
    /// Receives below this number were posted before any failure of the queue pair.
    sure_to_flush: u64,
    /// The caller may post once more and then sleep, without asking us.
    check_next_post: bool,
}

impl RecvQueue {
    pub fn new(connection: Arc<Connection>, depth: u32) -> Self {
        let mut queue = Self {
            plain_depth: 0,
            cq: CompletionQueue::new(connection, Queue::Recv),
            posted: Ring::default(),
            scattered: VecDeque::new(),
            too_late: 0,
            sure_to_flush: 0,
            check_next_post: false,
            depth: depth.into(),
            headers: VecDeque::new(),
            spare_headers: Vec::new(),
        };
        queue.update_plain_depth();
        queue
    }

    fn update_plain_depth(&mut self) {
        let connection = &self.cq.connection;
        let unusual = connection.datagram || connection.shared_queue.is_some();
        let plain = !unusual && self.scattered.is_empty() && !self.check_next_post;
        self.plain_depth = if plain { self.depth } else { 0 };
    }

    /// Whether a wait could ever end with a message.
    #[inline]
    pub fn expects_any(&self) -> bool {
        !self.posted.is_empty() || self.cq.connection.shared_queue.is_some()
    }

    #[inline(always)]
    pub fn post_one(&mut self, buffer: Buffer) -> Result<WorkId, PostError<Buffer>> {
        let connection = &*self.cq.connection;
        let usual = self.posted.len() < self.plain_depth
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
                }
                queue.posted.push(|| first);
                queue.headers.extend(header);
                if mem::take(&mut queue.check_next_post) {
                    queue.ensure_flush();
                }
                queue.update_plain_depth();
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

    /// For a caller that cannot see the send queue: makes sure that a send's failure flushes a
    /// receive. It asks the device only if all that are posted came after it last did.
    pub fn ensure_flush(&mut self) {
        let connection = &self.cq.connection;
        if !connection.domain.device().capabilities().strands_receives
            || connection.shared_queue.is_some()
            || self.posted.head() < self.sure_to_flush
        {
            return;
        }
        if self.posted.is_empty() {
            self.check_next_post = true;
            self.update_plain_depth();
        } else {
            self.sure_to_flush = self.posted.tail();
            connection.link().flush_if_failed();
        }
    }

    #[cold]
    pub fn final_error(&self) -> Error {
        self.cq.final_error()
    }
}
