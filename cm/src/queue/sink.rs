//! The memory of one posted receive.

use std::iter;

use super::completion::Extra;
use super::payload::{SegmentList, same_domain};
use crate::error::within;
use crate::provider::{Segment, WorkCompletion};
use crate::{Buffer, Domain, Error, PostError, RecvCompletion, Result, WorkId};

pub(crate) struct Sink {
    first: Buffer,
    /// The rest of a scattered receive.
    more: Vec<Buffer>,
}

impl From<Buffer> for Sink {
    #[inline]
    fn from(first: Buffer) -> Self {
        Self {
            first,
            more: Vec::new(),
        }
    }
}

impl Sink {
    /// Posts a single buffer through `post`, and hands it back on failure.
    #[inline]
    pub fn post_one(
        buffer: Buffer,
        post: impl FnOnce(Self) -> Result<WorkId, PostError<Self>>,
    ) -> Result<WorkId, PostError<Buffer>> {
        post(buffer.into()).map_err(|failure| failure.map(|sink| Some(sink.first)))
    }

    /// The same for a scattered receive.
    pub fn post_many(
        mut buffers: Vec<Buffer>,
        post: impl FnOnce(Self) -> Result<WorkId, PostError<Self>>,
    ) -> Result<WorkId, PostError<Vec<Buffer>>> {
        if buffers.is_empty() {
            return Err(PostError::new(
                Error::invalid("a receive needs at least one buffer"),
                buffers,
            ));
        }
        let sink = Self {
            first: buffers.remove(0),
            more: buffers,
        };
        post(sink).map_err(|failure| {
            failure.map(|sink| Some(iter::once(sink.first).chain(sink.more).collect()))
        })
    }

    /// New buffers of the same sizes, if there is memory for them.
    pub fn substitute(&self) -> Option<Self> {
        let like = |buffer: &Buffer| buffer.domain().alloc(buffer.capacity()).ok();
        Some(Self {
            first: like(&self.first)?,
            more: self.more.iter().map(like).collect::<Option<_>>()?,
        })
    }

    pub fn capacity(&self) -> usize {
        self.buffers().map(Buffer::capacity).sum()
    }

    /// Checks the buffers, and calls `post` with their memory.
    #[inline]
    pub fn with_segments<T>(
        &self,
        domain: &Domain,
        limit: u32,
        post: impl FnOnce(&[Segment]) -> T,
    ) -> Result<T> {
        const WHAT: &str = "the size of the receive";
        if self.more.is_empty() {
            same_domain(self.first.domain(), domain)?;
            within(
                WHAT,
                self.first.capacity() as u64,
                Domain::MAX_BUFFER_SIZE as u64,
            )?;
            return Ok(post(&[self.first.segment(self.first.capacity())]));
        }
        let parts = self.buffers().map(|part| {
            (
                part.domain(),
                part.segment(part.capacity()),
                part.capacity(),
            )
        });
        let (segments, total) = SegmentList::collect(parts, domain, limit)?;
        within(WHAT, total, Domain::MAX_BUFFER_SIZE as u64)?;
        Ok(post(segments.as_ref()))
    }

    /// Sets the buffers' lengths for a message of `length` bytes.
    #[inline]
    pub(super) fn complete(
        mut self,
        id: u64,
        completion: &WorkCompletion,
        length: u32,
    ) -> RecvCompletion {
        let write_notice = completion.opcode == WorkCompletion::WRITE_NOTICE;
        let mut left = if write_notice { 0 } else { length as usize };
        left -= self.first.filled(left);
        let extra = match self.more.is_empty() {
            true => Extra::Nothing,
            false => {
                self.more
                    .iter_mut()
                    .for_each(|buffer| left -= buffer.filled(left));
                Extra::MoreBuffers(self.more)
            }
        };
        let has_immediate = completion.flags & WorkCompletion::WITH_IMMEDIATE != 0;
        let immediate = has_immediate.then_some(u32::from_be(completion.immediate));
        RecvCompletion {
            id: WorkId(id),
            buffer: self.first,
            length,
            immediate,
            write_notice,
            extra,
        }
    }

    fn buffers(&self) -> impl Iterator<Item = &Buffer> + Clone {
        iter::once(&self.first).chain(&self.more)
    }
}
