//! One completion queue, read a batch at a time.

use std::sync::Arc;

use super::Connection;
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
    next: u32,
    filled: u32,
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

    /// Whether there is a completion at the [`front`](Self::front), polling the device if need
    /// be. Finishes the queue if the connection is over and no more is to be expected.
    ///
    /// `queue` is this one. The caller knows it as a constant.
    #[inline(always)]
    pub fn fill(&mut self, queue: Queue, outstanding: impl FnOnce() -> bool) -> bool {
        if self.bring_forward() {
            return true;
        }
        let Some(queue_pair) = self.connection.shortcut.get() else {
            return self.fill_the_long_way(outstanding());
        };
        let polled = queue_pair.poll(queue, &mut self.batch);
        self.note(polled)
    }

    /// Copies the batch's next completion to the front. A poll leaves its first one there.
    #[inline(always)]
    fn bring_forward(&mut self) -> bool {
        let found = self.next != self.filled;
        if found {
            self.batch[0] = self.batch[self.next as usize % BATCH];
        }
        found
    }

    /// The completion that `fill` found.
    #[inline]
    pub fn front(&self) -> &WorkCompletion {
        &self.batch[0]
    }

    /// Counts a message of `length` bytes.
    #[inline(always)]
    pub fn count(&mut self, length: u64) {
        self.stats.messages += 1;
        self.stats.bytes += length;
    }

    #[inline]
    pub fn advance(&mut self) {
        self.next += 1;
    }

    /// Whether the last poll seems to have emptied the device's queue, and all of it is taken.
    #[inline]
    pub fn is_drained(&self) -> bool {
        self.next == self.filled && self.filled < BATCH as u32
    }

    /// The state alone never finishes a queue: a poll must first have come up empty.
    fn fill_the_long_way(&mut self, outstanding: bool) -> bool {
        if let Err(inherited) = self.connection.check_process() {
            self.finish(Some(inherited));
        }
        if self.finished {
            return false;
        }
        let is_last = match outstanding {
            true => self.connection.is_past_flush(),
            false => self.connection.has_ended(),
        };
        let found = self.poll_link();
        self.finished |= !found && is_last;
        found
    }

    fn poll_link(&mut self) -> bool {
        let polled = self.connection.long_way().poll(self.queue, &mut self.batch);
        self.note(polled)
    }

    #[inline(always)]
    fn note(&mut self, polled: Result<usize>) -> bool {
        self.stats.polls += 1;
        match polled {
            Ok(filled) => {
                (self.next, self.filled) = (0, filled as u32);
                filled > 0
            }
            Err(error) => {
                self.fail(error);
                false
            }
        }
    }

    /// Takes every completion that is there, even if the queue has finished.
    pub fn drain(&mut self, mut each: impl FnMut(&WorkCompletion)) {
        while self.bring_forward() || self.poll_link() {
            each(self.front());
            self.advance();
        }
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Whether requests may be posted.
    #[inline]
    pub fn is_open(&self) -> bool {
        !self.finished && self.connection.is_live()
    }

    /// What it means that there is no completion.
    #[inline]
    pub fn emptiness(&self) -> Readiness {
        match self.finished {
            true => Readiness::Finished,
            false => Readiness::Empty,
        }
    }

    /// Delivers nothing more. Requests still posted are freed once the link is gone.
    #[cold]
    pub fn finish(&mut self, failure: Option<Error>) {
        self.connection.shortcut.close();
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

    /// A queue that cannot be waited for is of no more use.
    #[cold]
    fn broken(&mut self, error: Error) -> Error {
        let failure = self.connection.end_after_failed_call(error);
        self.finish(failure);
        self.final_error()
    }
}
