//! Framed bytes on their way to the socket, a system call's worth at a time.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Stop;
use super::queues::SendQueue;
use crate::provider::soft::memory::{Reading, Region};

const MAX_SLICES: usize = 128;

/// An idle connection keeps no more room than this for its own bytes.
const RESTING_CAPACITY: usize = 9 * 1024;

/// Where bytes are to be found when their turn comes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// In the batch: headers, trailers, and payloads that were worth copying.
    Own,
    /// In the source of the request with this number.
    Work(u64),
    /// In the batch's region.
    Region,
}

#[derive(Default)]
pub(super) struct Batch {
    /// Only ever appended to. What lies past `listed` follows the pieces.
    pub own: Vec<u8>,
    listed: usize,
    pieces: VecDeque<(Origin, Range<usize>)>,
    /// The sum of the pieces.
    listed_length: usize,
    /// There is just one, so that a write holds just one region's lock.
    region: Option<Arc<Region>>,
    /// The length of the stream before this batch.
    written: u64,
    /// Some of it has been written.
    begun: bool,
}

impl Batch {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.listed_length + self.own.len() - self.listed
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(super) fn is_begun(&self) -> bool {
        self.begun
    }

    #[inline]
    pub(super) fn written(&self) -> u64 {
        self.written
    }

    /// The length of the stream with this batch.
    #[inline]
    pub(super) fn end(&self) -> u64 {
        self.written + self.len() as u64
    }

    /// Whether one write can take another payload, and the trailer behind it.
    #[inline]
    pub(super) fn has_room_for_piece(&self) -> bool {
        self.pieces.len() + 3 <= MAX_SLICES
    }

    /// Makes `region` the one that [`Origin::Region`] means, unless another is.
    pub(super) fn adopt(&mut self, region: &Arc<Region>) -> bool {
        Arc::ptr_eq(self.region.get_or_insert_with(|| region.clone()), region)
    }

    /// Appends bytes without copying them.
    pub(super) fn refer(&mut self, origin: Origin, range: Range<usize>) {
        self.list_own();
        self.list(origin, range);
    }

    fn list(&mut self, origin: Origin, range: Range<usize>) {
        if !range.is_empty() {
            self.listed_length += range.len();
            self.pieces.push_back((origin, range));
        }
    }

    fn list_own(&mut self) {
        self.list(Origin::Own, self.listed..self.own.len());
        self.listed = self.own.len();
    }

    /// Makes one write, and returns how many bytes it took.
    #[inline]
    pub(super) fn write(&mut self, works: &SendQueue, to: &mut impl Write) -> Result<usize, Stop> {
        let count = if self.pieces.is_empty() {
            let count = to.write(&self.own[self.listed..])?;
            self.listed += count;
            count
        } else {
            self.list_own();
            let count = self.write_pieces(works, to)?;
            self.forget(count);
            count
        };
        if count == 0 {
            return Err(io::Error::from(io::ErrorKind::WriteZero).into());
        }
        self.written += count as u64;
        self.begun = true;
        if self.is_empty() {
            self.clear();
        }
        Ok(count)
    }

    fn write_pieces(&self, works: &SendQueue, to: &mut impl Write) -> Result<usize, Stop> {
        let region = self.lock_region()?;
        let mut slices = SmallVec::<[IoSlice<'_>; MAX_SLICES]>::new();
        self.visit(works, region.as_ref(), |bytes| {
            if slices.len() < MAX_SLICES {
                slices.push(IoSlice::new(bytes));
            }
        });
        Ok(to.write_vectored(&slices)?)
    }

    fn lock_region(&self) -> Result<Option<Reading<'_>>, Stop> {
        (self.region.as_ref())
            .map(|region| region.read().ok_or(Stop::Revoked))
            .transpose()
    }

    fn visit<'a>(
        &'a self,
        works: &'a SendQueue,
        region: Option<&'a Reading<'_>>,
        mut visit: impl FnMut(&'a [u8]),
    ) {
        for (origin, range) in self.pieces.iter().cloned() {
            match origin {
                Origin::Own => visit(&self.own[range]),
                Origin::Work(number) => {
                    let work = works.get(number).expect("a request outlives its bytes");
                    work.source.parts(range).for_each(&mut visit);
                }
                Origin::Region => visit(&region.expect("a region was adopted").bytes()[range]),
            }
        }
    }

    fn forget(&mut self, mut count: usize) {
        self.listed_length -= count;
        while let Some((_, range)) = self.pieces.front_mut() {
            if count < range.len() {
                range.start += count;
                break;
            }
            count -= range.len();
            self.pieces.pop_front();
        }
        if self
            .pieces
            .iter()
            .all(|(origin, _)| *origin != Origin::Region)
        {
            // Revoking memory that has been read to the end must not fail the connection.
            self.region = None;
        }
    }

    /// Copies in every byte that lies elsewhere. False if some have been revoked.
    pub(super) fn detach(&mut self, works: &SendQueue) -> bool {
        self.list_own();
        let mut copy = Vec::with_capacity(self.len());
        let Ok(region) = self.lock_region() else {
            return false;
        };
        self.visit(works, region.as_ref(), |bytes| {
            copy.extend_from_slice(bytes)
        });
        drop(region);
        self.clear();
        self.own = copy;
        true
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        if self.own.capacity() > RESTING_CAPACITY {
            self.own = Vec::new();
        }
        self.own.clear();
        self.pieces.clear();
        (self.listed, self.listed_length) = (0, 0);
        (self.region, self.begun) = (None, false);
    }
}
