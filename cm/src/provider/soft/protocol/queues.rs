//! The requests that have been posted, and their completions.

use std::collections::VecDeque;
use std::mem;

use crate::provider::soft::memory::{Sink, Source};
use crate::provider::soft::wire::fpdu::Message;
use crate::provider::{Status, WorkCompletion};

// `enum ibv_wc_opcode`.
const SEND: u32 = 0;
const RDMA_WRITE: u32 = 1;
const RDMA_READ: u32 = 2;
const RECV: u32 = 128;

#[derive(Clone, Copy)]
struct Completion {
    id: u64,
    status: Status,
    opcode: u32,
    length: u32,
}

#[derive(Default)]
pub(crate) struct Completions {
    ready: VecDeque<Completion>,
    grew: bool,
}

impl Completions {
    #[inline]
    fn push(&mut self, id: u64, status: Status, opcode: u32, length: usize) {
        self.ready.push_back(Completion {
            id,
            status,
            opcode,
            length: length as u32,
        });
        self.grew = true;
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    /// Whether any was added since the last call.
    #[inline]
    pub(crate) fn grew(&mut self) -> bool {
        mem::take(&mut self.grew)
    }

    #[inline]
    pub(crate) fn take(&mut self, into: &mut [WorkCompletion]) -> usize {
        for (count, slot) in into.iter_mut().enumerate() {
            let Some(completion) = self.ready.pop_front() else {
                return count;
            };
            *slot = WorkCompletion {
                id: completion.id,
                status: completion.status,
                opcode: completion.opcode,
                length: completion.length,
                ..WorkCompletion::default()
            };
        }
        into.len()
    }
}

/// A request on the send queue.
pub(super) struct Work {
    /// `None` for the provider's own, which nobody hears of.
    pub id: Option<u64>,
    pub signalled: bool,
    /// The header of its first FPDU.
    pub message: Message,
    pub source: Source,
    /// Where a Read's response goes.
    pub sink: Option<Sink>,
    /// The length of the outbound stream up to its end, once it has been framed.
    pub end: Option<u64>,
}

/// Requests in the order of posting, numbered from the first that was ever posted.
#[derive(Default)]
pub(super) struct SendQueue {
    works: VecDeque<Work>,
    retired: u64,
    pub completions: Completions,
}

impl SendQueue {
    /// Returns the request's number.
    #[inline]
    pub(super) fn push(&mut self, work: Work) -> u64 {
        self.works.push_back(work);
        self.next_number() - 1
    }

    #[inline]
    pub(super) fn next_number(&self) -> u64 {
        self.retired + self.works.len() as u64
    }

    #[inline]
    pub(super) fn get(&self, number: u64) -> Option<&Work> {
        self.works.get(number.checked_sub(self.retired)? as usize)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, number: u64) -> Option<&mut Work> {
        (self.works).get_mut(number.checked_sub(self.retired)? as usize)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Work> {
        self.works.iter()
    }

    pub(super) fn oldest(&mut self) -> Option<&mut Work> {
        self.works.front_mut()
    }

    /// Completes the Sends and Writes within the first `written` bytes, up to the next Read.
    #[inline]
    pub(super) fn retire_written(&mut self, written: u64) {
        let is_done = |work: &Work| work.sink.is_none() && work.end.is_some_and(|e| e <= written);
        while self.works.front().is_some_and(is_done) {
            self.retire(Status::SUCCESS);
        }
    }

    /// Completes the oldest request.
    #[inline]
    pub(super) fn retire(&mut self, status: Status) {
        let Some(work) = self.works.pop_front() else {
            return;
        };
        self.retired += 1;
        if let Some(id) = work.id
            && (work.signalled || status != Status::SUCCESS)
        {
            let (opcode, length) = match work.message {
                Message::ReadRequest(read) => (RDMA_READ, read.length as usize),
                Message::Write(_) => (RDMA_WRITE, 0),
                _ => (SEND, 0),
            };
            self.completions.push(id, status, opcode, length);
        }
    }

    pub(super) fn flush(&mut self) {
        while !self.works.is_empty() {
            self.retire(Status::FLUSHED);
        }
    }
}

#[derive(Default)]
pub(super) struct RecvQueue {
    posted: VecDeque<(u64, Sink)>,
    pub completions: Completions,
}

impl RecvQueue {
    #[inline]
    pub(super) fn push(&mut self, id: u64, sink: Sink) {
        self.posted.push_back((id, sink));
    }

    #[inline]
    pub(super) fn oldest(&mut self) -> Option<&mut Sink> {
        self.posted.front_mut().map(|(_, sink)| sink)
    }

    /// Completes the oldest receive.
    #[inline]
    pub(super) fn retire(&mut self, status: Status, length: usize) {
        if let Some((id, _)) = self.posted.pop_front() {
            self.completions.push(id, status, RECV, length);
        }
    }

    pub(super) fn flush(&mut self) {
        while !self.posted.is_empty() {
            self.retire(Status::FLUSHED, 0);
        }
    }
}
