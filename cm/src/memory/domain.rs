//! A protection domain and its pool.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;

use super::block::Block;
use super::pinned::{Pinned, Protection};
use super::pool::{Pool, size_class};
use crate::error::within;
use crate::os::{Process, lock};
use crate::{
    Access, Buffer, Device, Error, PostError, Region, Result, SharedBuffer, provider, raw,
};

/// A protection domain, and the pool that its [`Buffer`]s come from.
///
/// Each connection has its own unless [`Config::domain`](crate::Config::domain) shares one, so
/// no key and no stale byte crosses between peers. A connection refuses another domain's memory.
/// Clones refer to the same domain, which lives until its last buffer and connection are gone.
///
/// Registering memory enters the kernel and takes time in proportion to the size, but waits for no
/// peer. The pool saves that for buffers:
///
/// ```
#[doc = connected!()]
/// let domain = client.domain().clone();
/// let buffer = domain.alloc(1 << 20)?;
/// drop(buffer);
/// assert!(domain.pinned_bytes() >= 1 << 20);
/// domain.trim();
/// assert!(domain.pinned_bytes() < 1 << 20);
/// # Ok::<(), rdma_cm::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "ibv_pd")]
pub struct Domain(Arc<Inner>);

struct Inner {
    pool: Mutex<Pool>,
    protection: Arc<Protection>,
    device: Device,
}

/// The domains that count against the memlock limit, which is the whole process's.
static PINNING: Mutex<Vec<Weak<Inner>>> = Mutex::new(Vec::new());

/// Runs `pin`. Past the memlock limit, runs it again once every pool has let go of its free
/// memory, so that what one connection has finished with never starves another.
#[inline]
pub(super) fn reclaiming<T>(pin: impl Fn() -> Result<T>) -> Result<T> {
    #[cold]
    fn trim_all() {
        let domains: Vec<_> = lock(&PINNING).iter().filter_map(Weak::upgrade).collect();
        domains.into_iter().for_each(|inner| Domain(inner).trim());
    }
    match pin() {
        Err(Error::MemoryLock { .. }) => {
            trim_all();
            pin()
        }
        result => result,
    }
}

fn enlist(domain: &Arc<Inner>) {
    let mut domains = lock(&PINNING);
    if domains.len() == domains.capacity() {
        domains.retain(|domain| domain.strong_count() > 0);
        let live = domains.len();
        domains.reserve(live);
    }
    domains.push(Arc::downgrade(domain));
}

impl Domain {
    /// The largest buffer, which is also the longest message that RDMA can carry: 2 GiB.
    pub const MAX_BUFFER_SIZE: usize = 1 << 31;

    /// Makes a domain on `device`.
    ///
    /// # Errors
    ///
    /// [`Error::Os`](crate::Error::Os) if the device refuses.
    #[doc(alias = "ibv_alloc_pd")]
    pub fn new(device: &Device) -> Result<Self> {
        let protection = Arc::new(Protection {
            domain: device.0.clone().create_domain()?,
            registered_bytes: AtomicUsize::new(0),
            process: Process::current(),
        });
        let inner = Arc::new(Inner {
            pool: Mutex::default(),
            protection,
            device: device.clone(),
        });
        if device.capabilities().pins_memory {
            enlist(&inner);
        }
        Ok(Self(inner))
    }

    /// Takes an empty buffer with room for exactly `capacity` bytes, aligned to 64.
    ///
    /// Only a pool that has run dry registers memory. Dropping the buffer returns it.
    ///
    /// # Errors
    ///
    /// [`Error::MemoryLock`](crate::Error::MemoryLock) past `ulimit -l`, and
    /// [`Error::TooLarge`](crate::Error::TooLarge) past [`Self::MAX_BUFFER_SIZE`].
    #[doc(alias = "rdma_reg_msgs")]
    pub fn alloc(&self, capacity: usize) -> Result<Buffer> {
        within(
            "the buffer's size",
            capacity as u64,
            Self::MAX_BUFFER_SIZE as u64,
        )?;
        self.check_process()?;
        let block = reclaiming(|| lock(&self.0.pool).take(&self.0.protection, capacity))?;
        Ok(Buffer::new(block, self.clone()))
    }

    /// Registers memory that you own, such as a `Vec` or a mapped file, so that it can be sent
    /// without a copy. It is dropped with the last clone of the result.
    ///
    /// # Errors
    ///
    /// [`Error::MemoryLock`](crate::Error::MemoryLock) past `ulimit -l`. The error holds the
    /// memory.
    #[doc(alias = "ibv_reg_mr")]
    pub fn register(
        &self,
        memory: impl AsRef<[u8]> + Send + 'static,
    ) -> Result<SharedBuffer, PostError<Bytes>> {
        let bytes = Bytes::from_owner(memory);
        match reclaiming(|| Pinned::adopt(&self.0.protection, bytes.clone())) {
            // Frozen at once, so nothing can write to it.
            Ok(pinned) => Ok(Buffer::new(Box::new(Block::whole(pinned)), self.clone()).freeze()),
            Err(error) => Err(PostError::new(error, bytes)),
        }
    }

    /// Maps and registers `length` zero bytes, and opens them to this domain's peers.
    ///
    /// # Errors
    ///
    /// [`Error::MemoryLock`](crate::Error::MemoryLock) past `ulimit -l`, and
    /// [`Error::Unsupported`](crate::Error::Unsupported) for [`Access::ATOMIC`] on a device
    /// without atomics.
    #[doc(alias("rdma_reg_read", "rdma_reg_write"))]
    pub fn region(&self, length: usize, access: Access) -> Result<Region> {
        reclaiming(|| Region::new(self, length, access))
    }

    /// Unpins the pooled memory that no buffer is using. Without this the pool keeps small
    /// buffers' memory, and up to 64 MiB of large ones, until the process reaches `ulimit -l`.
    pub fn trim(&self) {
        if self.0.protection.process.is_current() {
            lock(&self.0.pool).trim();
        }
    }

    /// How many bytes are registered: the pool, regions and [`register`](Self::register)ed memory.
    pub fn pinned_bytes(&self) -> usize {
        self.0.protection.registered_bytes.load(Relaxed)
    }

    /// The device that the domain is on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The `ibv_pd`, or `None` on the soft provider. See [`raw`].
    pub fn raw(&self) -> Option<*mut raw::ibv_pd> {
        self.provider().raw().map(raw::typed)
    }

    /// As `alloc`, with all the capacity that the block has anyway.
    pub(crate) fn alloc_at_least(&self, capacity: usize) -> Result<Buffer> {
        self.alloc(size_class(capacity).1)
    }

    pub(crate) fn check_process(&self) -> Result<()> {
        self.0.protection.process.check()
    }

    pub(crate) fn provider(&self) -> &Arc<dyn provider::Domain> {
        &self.0.protection.domain
    }

    pub(super) fn protection(&self) -> &Arc<Protection> {
        &self.0.protection
    }

    #[inline(never)]
    pub(super) fn recycle(mut block: Box<Block>) {
        if let Some(Self(domain)) = block.domain.take()
            && domain.protection.process.is_current()
        {
            let surplus = lock(&domain.pool).put(block);
            drop(surplus);
        }
    }
}

impl PartialEq for Domain {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Domain {}

impl fmt::Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Domain")
            .field("device", self.device())
            .field("pinned_bytes", &self.pinned_bytes())
            .finish()
    }
}
