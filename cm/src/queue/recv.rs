//! The receive queue.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::completion::{Extra, Sender};
use super::{CompletionQueue, Readiness, Sink};
use crate::connection::{Connection, FLUSH_BOUND};
use crate::provider::{DATAGRAM_HEADER, PostFailure, Queue, Segment};
use crate::{Buffer, Error, PostError, RecvCompletion, Result, Route, Status, WorkId};

pub(crate) struct RecvQueue {
    pub cq: CompletionQueue,
    /// The receives that the device has, oldest first. Empty with a shared queue.
    posted: VecDeque<Sink>,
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
    pub fn post(&mut self, sink: Sink) -> Result<WorkId, PostError<Sink>> {
        let usual = self.plain && self.posted.len() < self.depth;
        if !usual || self.cq.is_finished() || !self.cq.connection.is_live() {
            return self.post_unusual(sink);
        }
        self.submit(sink, None)
    }

    #[inline(never)]
    fn post_unusual(&mut self, sink: Sink) -> Result<WorkId, PostError<Sink>> {
        let connection = &self.cq.connection;
        if let Err(inherited) = connection.check_process() {
            return Err(PostError::new(inherited, sink));
        }
        if let Some(shared) = &connection.shared_queue {
            // Other connections depend on the buffer, so it goes back even after our own end.
            return shared.post(sink);
        }
        if self.cq.is_finished() {
            return Err(PostError::new(self.final_error(), sink));
        }
        if self.posted.len() >= self.depth {
            return Err(PostError::new(Error::QueueFull, sink));
        }
        if connection.has_ended() {
            // A loop that reposts must live to see the last messages, but this can get none.
            self.next_id += 1;
            return Ok(WorkId(self.next_id - 1));
        }
        match self
            .spare_headers
            .pop()
            .map_or_else(|| connection.domain.alloc(DATAGRAM_HEADER), Ok)
        {
            Ok(header) => self.submit(sink, Some(header)),
            Err(error) => Err(PostError::new(error, sink)),
        }
    }

    #[inline]
    fn submit(&mut self, sink: Sink, header: Option<Buffer>) -> Result<WorkId, PostError<Sink>> {
        let (connection, id) = (&*self.cq.connection, self.next_id);
        // SAFETY: there is room. The buffers go into `posted` and `headers`, and leave those
        // only with their completion or, through `Drop`, after the link.
        let post = |segments: &[Segment]| unsafe { connection.link().post_recv(id, segments) };
        let outcome = match &header {
            None => sink.with_segments(&connection.domain, connection.segments, post),
            Some(header) => sink.with_segments(&connection.domain, 1, |body| {
                post(&[header.segment(DATAGRAM_HEADER), body[0]])
            }),
        };
        let failure = match outcome {
            Ok(Ok(())) => None,
            Ok(Err(PostFailure {
                error,
                queued: true,
            })) => Some(error),
            Ok(Err(PostFailure {
                error,
                queued: false,
            }))
            | Err(error) => {
                return Err(PostError::new(error, sink));
            }
        };
        self.posted.push_back(sink);
        if let Some(header) = header {
            self.headers.push_back(header);
        }
        self.next_id += 1;
        match failure {
            None => Ok(WorkId(id)),
            Some(error) => Err(PostError {
                error: connection.end_after_failed_post(error),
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
                .map(Sink::capacity),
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
    #[inline]
    pub fn take(&mut self) -> RecvCompletion {
        let completion = match self.plain {
            true => self.take_oldest(self.cq.front().length),
            false => self.take_unusual(),
        };
        self.cq.advance();
        self.cq.stats.messages += 1;
        self.cq.stats.bytes += u64::from(completion.length);
        completion
    }

    #[inline]
    fn take_oldest(&mut self, length: u32) -> RecvCompletion {
        let sink = self.posted.pop_front().expect("`poll` found it");
        self.oldest += 1;
        sink.complete(self.oldest - 1, self.cq.front(), length)
    }

    #[inline(never)]
    fn take_unusual(&mut self) -> RecvCompletion {
        let found = *self.cq.front();
        if let Some(shared) = &self.cq.connection.shared_queue {
            let (id, sink) = shared.take(found.id).expect("`poll` found it");
            return sink.complete(id, &found, found.length);
        }
        let mut completion = self.take_oldest(found.length.saturating_sub(DATAGRAM_HEADER as u32));
        let mut buffer = self
            .headers
            .pop_front()
            .expect("each datagram receive has a header");
        buffer.filled(DATAGRAM_HEADER);
        completion.extra = Extra::Sender(Sender::new(
            &found,
            std::array::from_fn(|index| buffer[index]),
        ));
        self.spare_headers.push(buffer);
        completion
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
    pub fn salvage(mut self, release: impl FnOnce()) -> Option<VecDeque<Sink>> {
        let memory = (mem::take(&mut self.posted), mem::take(&mut self.headers));
        let connection = self.cq.connection.clone();
        drop(self);
        release();
        match Arc::try_unwrap(connection) {
            Ok(connection) => {
                drop(connection);
                Some(memory.0)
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
        connection.free_after_link((mem::take(&mut self.posted), mem::take(&mut self.headers)));
    }
}
