//! One completion queue, read a batch at a time.

use std::sync::Arc;
use std::time::Instant;

use crate::connection::Connection;
use crate::provider::{Queue, WorkCompletion};
use crate::wait::Arm;
use crate::{Error, QueueStats, Result};

const BATCH: usize = 16;

/// What a poll of a queue found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Readiness {
    Empty,
    Ready,
    /// Nothing more will ever come.
    Finished,
}

pub(crate) struct CompletionQueue {
    pub connection: Arc<Connection>,
    pub arm_state: Arm,
    pub stats: QueueStats,
    queue: Queue,
    batch: [WorkCompletion; BATCH],
    next: usize,
    filled: usize,
    finished: bool,
    /// This queue's own failure, which says more than the connection's cause.
    failure: Option<Error>,
}

impl CompletionQueue {
    pub fn new(connection: Arc<Connection>, queue: Queue) -> Self {
        Self {
            connection,
            arm_state: Arm::default(),
            stats: QueueStats::default(),
            queue,
            batch: Default::default(),
            next: 0,
            filled: 0,
            finished: false,
            failure: None,
        }
    }

    /// The oldest completion not yet taken, polling the device if need be. Finishes the queue
    /// if the connection is over and no more is to be expected.
    #[inline]
    pub fn peek(&mut self, outstanding: bool) -> Option<&WorkCompletion> {
        if self.next == self.filled && !self.refill(outstanding) {
            return None;
        }
        Some(self.front())
    }

    /// What `peek` returned.
    #[inline]
    pub fn front(&self) -> &WorkCompletion {
        &self.batch[self.next % BATCH]
    }

    #[inline]
    pub fn advance(&mut self) {
        self.next += 1;
    }

    /// Whether the last poll seems to have emptied the device's queue, and all of it is taken.
    #[inline]
    pub fn is_drained(&self) -> bool {
        self.next == self.filled && self.filled < BATCH
    }

    #[inline]
    fn refill(&mut self, outstanding: bool) -> bool {
        if self.finished || !self.connection.is_live() {
            return self.refill_after_end(outstanding);
        }
        self.poll_device()
    }

    /// The state alone never finishes a queue: a poll must first have come up empty.
    #[cold]
    fn refill_after_end(&mut self, outstanding: bool) -> bool {
        if let Err(inherited) = self.connection.check_process() {
            self.finish(Some(inherited));
        }
        if self.finished {
            return false;
        }
        let overdue = self
            .connection
            .deadline()
            .is_some_and(|bound| Instant::now() >= bound);
        let found = self.poll_device();
        self.finished |= !found && (overdue || !outstanding);
        found
    }

    #[inline]
    fn poll_device(&mut self) -> bool {
        self.stats.polls += 1;
        match self.connection.link().poll(self.queue, &mut self.batch) {
            Ok(filled) => (self.next, self.filled) = (0, filled),
            Err(error) => self.fail(error),
        }
        self.next != self.filled
    }

    /// Takes every completion that is there, even if the queue has finished.
    pub fn drain(&mut self, mut each: impl FnMut(&WorkCompletion)) {
        while self.next != self.filled || self.poll_device() {
            each(self.front());
            self.advance();
        }
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Delivers nothing more. Requests still posted are freed once the link is gone.
    #[cold]
    pub fn finish(&mut self, failure: Option<Error>) {
        self.finished = true;
        self.failure = self.failure.take().or(failure);
        self.next = self.filled;
    }

    /// Takes back a finish that came only of having nothing outstanding after the end.
    #[cold]
    pub fn resume(&mut self) {
        self.finished &= self.failure.is_some();
    }

    /// Finishes the queue and ends the connection.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.connection.end(error.clone());
        self.finish(Some(error));
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    #[cold]
    pub fn final_error(&self) -> Error {
        self.failure
            .clone()
            .unwrap_or_else(|| self.connection.final_error())
    }

    pub fn arm(&mut self) -> Result<()> {
        self.connection
            .link()
            .arm(self.queue)
            .map_err(|error| self.broken(error))?;
        self.stats.arms += 1;
        Ok(())
    }

    pub fn read_event(&mut self) -> Result<bool> {
        self.connection
            .link()
            .read_event(self.queue)
            .map_err(|error| self.broken(error))
    }

    pub fn ack_event(&mut self) {
        self.connection.link().ack_event(self.queue);
        self.stats.events += 1;
    }

    /// A queue that cannot be waited for is of no more use. If its device was removed, the
    /// link's events say so better than the failed call does.
    #[cold]
    fn broken(&mut self, error: Error) -> Error {
        self.connection.read_events();
        self.connection.end(error);
        self.finish(None);
        self.final_error()
    }
}
