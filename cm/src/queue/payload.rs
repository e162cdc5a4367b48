//! What can be sent or written.

use crate::error::within;
use crate::memory::OpenBuffer;
use crate::provider::Segment;
use crate::{Buffer, Domain, Error, Result, SharedBuffer};

/// The bytes of one Send or Write: a [`Buffer`] or a [`SharedBuffer`], or a `Vec` of either to
/// gather up to [`Config::max_segments`](crate::Config::max_segments) parts into one message.
///
/// ```
#[doc = connected!(.max_segments(2))]
/// let header = client.domain().register(b"head, ")?;
/// let body = client.domain().register(vec![7; 1000])?;
/// client.post_send(vec![header, body])?;
/// assert_eq!(server.get_recv_completion()?.byte_len(), 1006);
/// # Ok::<(), rdma_cm::Error>(())
/// ```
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
    SharedBuffers(Vec<SharedBuffer>),
    Open(Box<OpenBuffer>),
}

impl Held {
    /// Taking each kind out to drop it lets the whole stay in registers.
    #[inline(always)]
    pub fn into_buffer(self) -> Option<Buffer> {
        match self {
            Self::Buffer(buffer) => return Some(buffer),
            Self::Nothing => {}
            Self::Shared(other) => drop(other),
            Self::Buffers(other) => drop(other),
            Self::SharedBuffers(other) => drop(other),
            Self::Open(other) => drop(other),
        }
        None
    }
}

pub(crate) trait Sealed: Sized {
    type Segments: AsRef<[Segment]>;

    /// Fails unless it is `domain`'s, in at most `limit` parts.
    fn check(&self, domain: &Domain, limit: u32) -> Result<()>;
    /// After `check`: where the bytes are, and how many. They stay there when `self` moves.
    fn segments(&self) -> (Self::Segments, u64);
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
    /// Fails unless there are at most `limit` parts, and `domain` owns them all.
    pub fn check<'a>(
        mut owners: impl Iterator<Item = &'a Domain> + Clone,
        domain: &Domain,
        limit: u32,
    ) -> Result<()> {
        let limit = u64::from(limit).min(MAX_SEGMENTS as u64);
        let count = owners.clone().count() as u64;
        within("the number of buffers in one request", count, limit)?;
        owners.try_for_each(|owner| same_domain(owner, domain))
    }

    /// After `check`: the list of `parts`, which come with their lengths, and the sum of those.
    pub fn collect(parts: impl Iterator<Item = (Segment, usize)>) -> (Self, u64) {
        let mut list = Self {
            segments: Default::default(),
            count: 0,
        };
        let mut total = 0u64;
        for (segment, length) in parts {
            total = total.saturating_add(length as u64);
            // Some cards read a segment length of 0 as 2 GiB.
            if length > 0 {
                list.segments[list.count] = segment;
                list.count += 1;
            }
        }
        (list, total)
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
            fn check(&self, domain: &Domain, _: u32) -> Result<()> {
                same_domain(self.domain(), domain)
            }

            #[inline]
            fn segments(&self) -> (Self::Segments, u64) {
                ([$segment(self)], self.len() as u64)
            }

            #[inline]
            fn hold(self) -> Held {
                Held::$one(self)
            }
        }

        impl Sealed for Vec<$part> {
            type Segments = SegmentList;

            fn check(&self, domain: &Domain, limit: u32) -> Result<()> {
                SegmentList::check(self.iter().map(<$part>::domain), domain, limit)
            }

            fn segments(&self) -> (SegmentList, u64) {
                SegmentList::collect(self.iter().map(|part| ($segment(part), part.len())))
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
