//! Read-only registered memory.

use std::fmt;
use std::ops::{Bound, Deref, Range, RangeBounds};
use std::sync::Arc;

use crate::provider::Segment;
use crate::{Buffer, Domain, Error, Result, raw};

/// Read-only registered memory that is cheap to clone and slice.
///
/// It comes from [`Buffer::freeze`] or [`Domain::register`]. Post a clone to keep reading it, or
/// to send it on several connections of its domain at once.
///
/// ```
#[doc = connected!()]
/// let file = client.domain().register(b"one, two".to_vec())?;
/// client.post_send(file.slice(5..)?)?;
/// assert_eq!(server.get_recv_completion()?.data(), &file[5..]);
/// # Ok::<(), rdma_cm::Error>(())
/// ```
///
/// A clone may be posted, so none can be written to:
///
/// ```compile_fail,E0596
/// # fn example(mut shared: rdma_cm::SharedBuffer) {
/// shared.fill(0);
/// # }
/// ```
#[derive(Clone)]
pub struct SharedBuffer {
    whole: Arc<Buffer>,
    range: Range<usize>,
}

impl SharedBuffer {
    pub(super) fn new(whole: Buffer) -> Self {
        Self {
            range: 0..whole.len(),
            whole: Arc::new(whole),
        }
    }

    /// A part of it, without a copy.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] if the range is not within it.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let widen = |bound: Bound<&usize>| bound.map(|&index| index as u64);
        let part = part_of(
            (widen(range.start_bound()), widen(range.end_bound())),
            self.len() as u64,
        )?;
        let range = self.range.start + part.start as usize..self.range.start + part.end as usize;
        Ok(Self {
            whole: self.whole.clone(),
            range,
        })
    }

    /// The domain that it belongs to.
    #[inline]
    pub fn domain(&self) -> &Domain {
        self.whole.domain()
    }

    /// The `ibv_mr` that covers it, or `None` on the soft provider. See [`raw`].
    pub fn raw(&self) -> Option<*mut raw::ibv_mr> {
        self.whole.raw()
    }

    #[inline]
    pub(crate) fn segment(&self) -> Segment {
        let mut segment = self.whole.segment(self.range.len());
        segment.address += self.range.start as u64;
        segment
    }
}

/// Resolves `range` within `length` bytes. The numbers often come from a peer.
pub(super) fn part_of(range: impl RangeBounds<u64>, length: u64) -> Result<Range<u64>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => u128::from(start),
        Bound::Excluded(&before) => u128::from(before) + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => u128::from(last) + 1,
        Bound::Excluded(&end) => u128::from(end),
        Bound::Unbounded => u128::from(length),
    };
    if start > end || end > u128::from(length) {
        return Err(Error::invalid(format!(
            "the range {start}..{end} is not within {length} bytes"
        )));
    }
    Ok(start as u64..end as u64)
}

impl From<Buffer> for SharedBuffer {
    fn from(buffer: Buffer) -> Self {
        buffer.freeze()
    }
}

impl Deref for SharedBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.whole[self.range.clone()]
    }
}

impl AsRef<[u8]> for SharedBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for SharedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedBuffer({} bytes)", self.len())
    }
}
