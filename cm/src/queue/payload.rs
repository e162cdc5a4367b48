//! What can be sent or written.

use crate::error::within;
use crate::memory::OpenBuffer;
use crate::provider::Segment;
use crate::{Buffer, Domain, Error, Result, SharedBuffer};

/// The bytes of one Send or Write: a [`Buffer`] or a [`SharedBuffer`], or a `Vec` of either to
/// gather up to [`Config::max_segments`](crate::Config::max_segments) parts into one message.
#[expect(
    private_bounds,
    reason = "sealed: soundness rests on these few implementations"
)]
pub trait Payload: Sealed {}

impl Payload for Buffer {}
impl Payload for SharedBuffer {}
impl Payload for Vec<Buffer> {}
impl Payload for Vec<SharedBuffer> {}

/// Memory that a request on the send queue keeps alive.
pub(crate) enum Held {
    Nothing,
    Buffer(Buffer),
    Shared(SharedBuffer),
    Buffers(Vec<Buffer>),
    SharedBuffers(#[expect(dead_code, reason = "only kept alive")] Vec<SharedBuffer>),
    Open(Box<OpenBuffer>),
}

pub(crate) trait Sealed: Sized {
    type Segments: AsRef<[Segment]>;

    /// Where the bytes are, and how many. They stay there when `self` moves.
    fn segments(&self, domain: &Domain, limit: u32) -> Result<(Self::Segments, u64)>;
    fn hold(self) -> Held;
}

/// The most parts that one request has, on any device.
pub(crate) const MAX_SEGMENTS: usize = 32;

/// The segments of a gathered or scattered request.
pub(crate) struct SegmentList {
    segments: [Segment; MAX_SEGMENTS],
    count: usize,
}

impl SegmentList {
    pub fn collect<'a>(
        parts: impl Iterator<Item = (&'a Domain, Segment, usize)> + Clone,
        domain: &Domain,
        limit: u32,
    ) -> Result<(Self, u64)> {
        let limit = u64::from(limit).min(MAX_SEGMENTS as u64);
        within(
            "the number of buffers in one request",
            parts.clone().count() as u64,
            limit,
        )?;
        let mut list = Self {
            segments: Default::default(),
            count: 0,
        };
        let mut total = 0u64;
        for (owner, segment, length) in parts {
            same_domain(owner, domain)?;
            total = total.saturating_add(length as u64);
            // Some cards read a segment length of 0 as 2 GiB.
            if length > 0 {
                list.segments[list.count] = segment;
                list.count += 1;
            }
        }
        Ok((list, total))
    }
}

impl AsRef<[Segment]> for SegmentList {
    fn as_ref(&self) -> &[Segment] {
        &self.segments[..self.count.max(1)]
    }
}

#[inline]
pub(crate) fn same_domain(owner: &Domain, domain: &Domain) -> Result<()> {
    #[cold]
    fn foreign() -> Error {
        Error::invalid(
            "the buffer belongs to another domain; allocate it from this connection, or share a \
             domain with Config::domain",
        )
    }
    if owner == domain {
        Ok(())
    } else {
        Err(foreign())
    }
}

macro_rules! payloads {
    ($part:ty, $one:ident, $many:ident, $segment:expr) => {
        impl Sealed for $part {
            type Segments = [Segment; 1];

            #[inline]
            fn segments(&self, domain: &Domain, _: u32) -> Result<(Self::Segments, u64)> {
                same_domain(self.domain(), domain)?;
                Ok(([$segment(self)], self.len() as u64))
            }

            #[inline]
            fn hold(self) -> Held {
                Held::$one(self)
            }
        }

        impl Sealed for Vec<$part> {
            type Segments = SegmentList;

            fn segments(&self, domain: &Domain, limit: u32) -> Result<(SegmentList, u64)> {
                let parts = self
                    .iter()
                    .map(|part| (part.domain(), $segment(part), part.len()));
                SegmentList::collect(parts, domain, limit)
            }

            fn hold(self) -> Held {
                Held::$many(self)
            }
        }
    };
}

payloads!(Buffer, Buffer, Buffers, |buffer: &Buffer| buffer
    .segment(buffer.len()));
payloads!(SharedBuffer, Shared, SharedBuffers, SharedBuffer::segment);
