//! The memory of one posted receive.

use std::iter;

use super::payload::SegmentList;
use crate::error::within;
use crate::provider::Segment;
use crate::{Buffer, Domain, Error, PostError, Result, WorkId};

pub(crate) struct Sink {
    pub(super) first: Buffer,
    /// The rest of a scattered receive.
    pub(super) more: Vec<Buffer>,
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
    #[inline(never)]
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
    pub fn with_segments<T>(
        &self,
        domain: &Domain,
        limit: u32,
        post: impl FnOnce(&[Segment]) -> T,
    ) -> Result<T> {
        SegmentList::check(self.buffers().map(Buffer::domain), domain, limit)?;
        let whole = |part: &Buffer| (part.segment(part.capacity()), part.capacity());
        let (segments, total) = SegmentList::collect(self.buffers().map(whole));
        within(
            "the size of the receive",
            total,
            Domain::MAX_BUFFER_SIZE as u64,
        )?;
        Ok(post(segments.as_ref()))
    }

    fn buffers(&self) -> impl Iterator<Item = &Buffer> + Clone {
        iter::once(&self.first).chain(&self.more)
    }
}
