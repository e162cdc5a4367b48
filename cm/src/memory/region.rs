//! Memory that a peer can reach.

use std::hint::black_box;
use std::sync::atomic::{Ordering, fence};
use std::{fmt, ptr};

use super::block::Block;
use super::pinned::Pinned;
use super::shared::part_of;
use crate::provider::{Permissions, Registration};
use crate::{Access, Buffer, Domain, Error, RemoteSlice, Result, raw};

/// Memory that the peer can read or write without our program taking part.
///
/// It comes from [`Domain::region`], has a key of its own, and closes when dropped. Since the
/// peer may change it at any moment, it is copied in and out, and is never a slice:
///
/// ```compile_fail,E0308
/// # fn example(region: rdma_cm::Region) {
/// let bytes: &[u8] = &region;
/// # }
/// ```
///
/// ```compile_fail,E0608
/// # fn example(region: rdma_cm::Region) {
/// let bytes = &region[..];
/// # }
/// ```
///
/// A copy that overlaps the peer's access sees some mix of old and new bytes. Agree on turns
/// with messages: a Send is delivered after the Writes that were posted before it.
///
/// ```
#[doc = connected!()]
/// use rdma_cm::Access;
///
/// let region = server.domain().region(4096, Access::WRITE)?;
/// // A real server sends this over: see `RemoteSlice`.
/// let target = region.remote();
///
/// client.post_write(client.domain().register(b"placed")?, target)?;
/// client.send(b"written")?;
///
/// server.get_recv_completion()?;
/// let mut bytes = [0; 6];
/// region.read_at(0, &mut bytes)?;
/// assert_eq!(&bytes, b"placed");
/// # Ok::<(), rdma_cm::Error>(())
/// ```
#[doc(alias = "ibv_mr")]
pub struct Region {
    pinned: Pinned,
    domain: Domain,
}

impl Region {
    pub(super) fn new(domain: &Domain, length: usize, access: Access) -> Result<Self> {
        if access.contains(Access::ATOMIC) && !domain.device().capabilities().atomics {
            return Err(Error::Unsupported("atomics"));
        }
        let permissions = Permissions {
            // Even for Reads alone: pages that are pinned read-only would miss our own writes.
            local_write: true,
            remote_read: access.contains(Access::READ),
            remote_write: access.contains(Access::WRITE),
            remote_atomic: access.contains(Access::ATOMIC),
        };
        let pinned = Pinned::map(domain.protection(), length, permissions)?;
        Ok(Self {
            pinned,
            domain: domain.clone(),
        })
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.pinned.memory().len()
    }

    /// Whether the length is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The domain whose peers can reach it.
    pub fn domain(&self) -> &Domain {
        &self.domain
    }

    /// What the peer needs to reach it.
    pub fn remote(&self) -> RemoteSlice {
        let address = self.pinned.memory().as_ptr().expose_provenance() as u64;
        let key = self
            .pinned
            .window()
            .registration()
            .map_or(0, Registration::remote_key);
        RemoteSlice::new(address, key, self.len() as u64)
    }

    /// Fills `into` with the bytes from `offset` on.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] if they are not all within the region.
    pub fn read_at(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        self.access(offset, into.len(), |bytes| {
            // SAFETY: the range is within our mapping, to which no reference exists. Threads
            // of this process are kept out; a device may race, but any value is a valid byte.
            unsafe { ptr::copy_nonoverlapping(bytes, into.as_mut_ptr(), into.len()) };
            // The copy must be a snapshot: keep the compiler from reading the region again.
            black_box(&mut *into);
        })
    }

    /// Copies `bytes` to `offset`.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] if they do not all fit; nothing is written.
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.access(offset, bytes.len(), |target| {
            // SAFETY: as in `read_at`, and `&mut self` keeps other callers out.
            unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len()) };
        })
    }

    /// Closes it to the peer and hands over its bytes without a copy. A peer that uses the old
    /// key fails its connection.
    ///
    /// # Errors
    ///
    /// [`Error::Os`] if the device fails, as it does once it has been removed.
    #[doc(alias("rdma_dereg_mr", "ibv_dereg_mr"))]
    pub fn revoke(self) -> Result<Buffer> {
        let block = Block::whole(self.pinned.into_local()?);
        Ok(Buffer::new(Box::new(block), self.domain))
    }

    /// The `ibv_mr`, or `None` on the soft provider. See [`raw`].
    pub fn raw(&self) -> Option<*mut raw::ibv_mr> {
        self.pinned.raw().map(raw::typed)
    }

    fn access(&self, offset: usize, length: usize, mut copy: impl FnMut(*mut u8)) -> Result<()> {
        self.domain.check_process()?;
        part_of(
            offset as u64..(offset as u64).saturating_add(length as u64),
            self.len() as u64,
        )?;
        let start = self
            .pinned
            .memory()
            .as_ptr()
            .cast::<u8>()
            .wrapping_add(offset);
        if let Some(registration) = self.pinned.window().registration() {
            fence(Ordering::Acquire);
            registration.exclusively(&mut || copy(start));
            fence(Ordering::Release);
        }
        Ok(())
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({} bytes)", self.len())
    }
}
