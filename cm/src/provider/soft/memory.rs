//! The user's memory, as slices. Every raw address that this provider follows is followed here.

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use smallvec::SmallVec;

use crate::provider::{Permissions, Segment};

/// The buffers of one request, taken as one run of bytes.
#[derive(Default)]
struct Segments {
    list: SmallVec<[Segment; 1]>,
    length: usize,
}

impl Segments {
    #[inline]
    fn new(list: &[Segment]) -> Self {
        Self {
            list: SmallVec::from_slice(list),
            length: list.iter().map(|segment| segment.length as usize).sum(),
        }
    }

    /// The parts of `range`, none of them empty, each within one segment.
    #[inline]
    fn parts(&self, range: Range<usize>) -> impl Iterator<Item = (*mut u8, usize)> {
        let mut next = 0;
        self.list.iter().filter_map(move |segment| {
            let base = next;
            next += segment.length as usize;
            let (start, end) = (range.start.max(base), range.end.min(next));
            (start < end).then(|| {
                let address = segment.address as usize + (start - base);
                (ptr::with_exposed_provenance_mut(address), end - start)
            })
        })
    }
}

/// The bytes of a Send or a Write.
#[derive(Default)]
pub(crate) struct Source {
    segments: Segments,
    /// What `segments` points into, once the bytes have been copied.
    copy: Vec<u8>,
}

impl Source {
    /// # Safety
    ///
    /// The segments stay readable and unchanged until this is dropped or [kept](Self::keep).
    #[inline]
    pub(crate) unsafe fn new(segments: &[Segment]) -> Self {
        Self {
            segments: Segments::new(segments),
            copy: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.segments.length
    }

    #[inline]
    pub(crate) fn parts(&self, range: Range<usize>) -> impl Iterator<Item = &[u8]> {
        // SAFETY: each part lies in a segment, which is readable by the contract of `new`, or
        // else is `self.copy`, which never changes while `self` is borrowed.
        (self.segments.parts(range))
            .map(|(start, length)| unsafe { slice::from_raw_parts(start, length) })
    }

    /// Copies the bytes, so that their owner may have them back.
    pub(crate) fn keep(&mut self) {
        let mut copy = Vec::with_capacity(self.len());
        for part in self.parts(0..self.len()) {
            copy.extend_from_slice(part);
        }
        self.copy = copy;
        self.segments = Segments::new(&[Segment {
            address: self.copy.as_ptr().expose_provenance() as u64,
            length: self.copy.len() as u32,
            key: 0,
        }]);
    }
}

/// The room of a receive or a Read.
#[derive(Default)]
pub(crate) struct Sink(Segments);

impl Sink {
    /// # Safety
    ///
    /// The segments are initialised and do not overlap, and stay writable and otherwise unused
    /// until this is dropped.
    #[inline]
    pub(crate) unsafe fn new(segments: &[Segment]) -> Self {
        Self(Segments::new(segments))
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.length
    }

    #[inline]
    pub(crate) fn parts(&mut self, range: Range<usize>) -> impl Iterator<Item = &mut [u8]> {
        // SAFETY: each part lies in a segment of its own, which by the contract of `new` is
        // ours alone, and `self` stays borrowed for as long as the parts live.
        (self.0.parts(range))
            .map(|(start, length)| unsafe { slice::from_raw_parts_mut(start, length) })
    }
}

/// Memory that is open to peers, until it is closed.
pub(crate) struct Region {
    address: usize,
    length: usize,
    pub permissions: Permissions,
    /// Held by whoever touches the memory.
    open: RwLock<bool>,
}

impl Region {
    /// # Safety
    ///
    /// `memory` is initialised, and stays valid for `permissions` until [`close`](Self::close)
    /// returns. Until then it is otherwise touched only under [`exclude`](Self::exclude), or
    /// only read if no peer may write to it.
    pub(crate) unsafe fn new(memory: NonNull<[u8]>, permissions: Permissions) -> Self {
        Self {
            address: memory.as_ptr().expose_provenance(),
            length: memory.len(),
            permissions,
            open: RwLock::new(true),
        }
    }

    /// Where in the region a peer's address and length lie, if they do.
    pub(crate) fn locate(&self, address: u64, length: usize) -> Option<Range<usize>> {
        let start = usize::try_from(address).ok()?.checked_sub(self.address)?;
        let end = start.checked_add(length)?;
        (end <= self.length).then_some(start..end)
    }

    /// Keeps every peer out for as long as the result lives.
    pub(crate) fn exclude(&self) -> RwLockWriteGuard<'_, bool> {
        self.open.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn close(&self) {
        *self.exclude() = false;
    }

    /// The bytes, unless the region has been closed.
    pub(crate) fn read(&self) -> Option<Reading<'_>> {
        let open = self.open.read().unwrap_or_else(PoisonError::into_inner);
        (*open).then(|| Reading {
            region: self,
            _open: open,
        })
    }

    /// Runs `access` on the bytes, unless the region has been closed or is not for writing.
    pub(crate) fn write<T>(&self, access: impl FnOnce(&mut [u8]) -> T) -> Option<T> {
        let open = self.exclude();
        (*open && self.permissions.remote_write).then(|| {
            let start = ptr::with_exposed_provenance_mut(self.address);
            // SAFETY: the region is open and writable, and the lock keeps everyone else out.
            access(unsafe { slice::from_raw_parts_mut(start, self.length) })
        })
    }
}

/// A [`Region`] that cannot be changed or closed for now.
pub(crate) struct Reading<'a> {
    region: &'a Region,
    _open: RwLockReadGuard<'a, bool>,
}

impl Reading<'_> {
    pub(crate) fn bytes(&self) -> &[u8] {
        let start = ptr::with_exposed_provenance(self.region.address);
        // SAFETY: the region is open, and the lock keeps out writers and `close`.
        unsafe { slice::from_raw_parts(start, self.region.length) }
    }
}
