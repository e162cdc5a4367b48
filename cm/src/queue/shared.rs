//! One pool of receives for many connections.

use std::fmt;
use std::sync::{Arc, Mutex};

use slab::Slab;

use super::Sink;
use crate::error::within;
use crate::os::{ProcessBound, lock};
use crate::provider::{PostFailure, SharedQueue};
use crate::{Buffer, Domain, Error, PostError, Result, WorkId};

/// Receives that any of many connections may fill, so that each need not post its own.
///
/// Give it to [`Config::shared_receive_queue`](crate::Config::shared_receive_queue). A message
/// still completes on the connection that it came from, and that connection's `post_recv` posts
/// here. Receives that a dropped connection had used but not delivered are posted again.
/// Posting and completing take a short lock. Clones refer to the same queue.
///
/// On InfiniBand and RoCE, dropping such a connection waits for the device to let go of its
/// receives, for at most 250 ms.
///
/// Kernel rxe never gives back a receive that it had half filled when its connection ended. That
/// can happen only to a message of several packets, and leaves the queue one receive short.
///
/// It needs a device: the soft provider has none of these.
///
/// ```no_run
/// # use rdma_cm::{Config, Domain, Listener, SharedReceiveQueue};
/// let device = &rdma_cm::devices()?[0];
/// let queue = SharedReceiveQueue::new(&Domain::new(device)?, 256)?;
/// for _ in 0..queue.depth() {
///     queue.post_recv(queue.alloc(4096)?)?;
/// }
/// let listener = Listener::bind("0.0.0.0:7471", &Config::default().shared_receive_queue(&queue))?;
/// # Ok::<(), rdma_cm::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias("ibv_srq", "rdma_destroy_srq"))]
pub struct SharedReceiveQueue(Arc<ProcessBound<Inner>>);

struct Inner {
    /// Declared first, so that it is destroyed before the buffers in it.
    queue: Arc<dyn SharedQueue>,
    posted: Mutex<Posted>,
    depth: u32,
    domain: Domain,
}

#[derive(Default)]
struct Posted {
    /// By the device's `wr_id`, each with the number that its caller was given.
    receives: Slab<(u64, Sink)>,
    next_id: u64,
}

impl SharedReceiveQueue {
    /// Makes a queue for up to `depth` receives of one buffer each.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] if the device has no shared receive queues, and
    /// [`Error::TooLarge`] if `depth` is more than it allows.
    #[doc(alias("rdma_create_srq", "rdma_create_srq_ex"))]
    pub fn new(domain: &Domain, depth: u32) -> Result<Self> {
        domain.check_process()?;
        let limit = domain.device().capabilities().max_queue_depth;
        within(
            "the shared receive queue's depth",
            depth.into(),
            limit.into(),
        )?;
        let queue = domain
            .provider()
            .clone()
            .create_shared_queue(depth.max(1), 1)?;
        let inner = Inner {
            queue,
            posted: Mutex::default(),
            depth,
            domain: domain.clone(),
        };
        Ok(Self(Arc::new(ProcessBound::new(inner))))
    }

    /// Takes an empty buffer from the queue's domain: see [`Domain::alloc`].
    ///
    /// # Errors
    ///
    /// [`Error::MemoryLock`] past `ulimit -l`.
    pub fn alloc(&self, capacity: usize) -> Result<Buffer> {
        self.domain().alloc(capacity)
    }

    /// Posts `buffer` for the next message on any of the connections. It never blocks.
    ///
    /// # Errors
    ///
    /// [`Error::QueueFull`], or [`Error::InvalidInput`] for another domain's buffer.
    #[doc(alias = "ibv_post_srq_recv")]
    pub fn post_recv(&self, buffer: Buffer) -> Result<WorkId, PostError<Buffer>> {
        Sink::post_one(buffer, |sink| self.post(sink))
    }

    /// The domain that its buffers and connections share.
    pub fn domain(&self) -> &Domain {
        &self.0.domain
    }

    /// How many receives it holds, counting messages not yet collected.
    pub fn depth(&self) -> u32 {
        self.0.depth
    }

    pub(crate) fn provider(&self) -> Arc<dyn SharedQueue> {
        self.0.queue.clone()
    }

    pub(super) fn post(&self, sink: Sink) -> Result<WorkId, PostError<Sink>> {
        if let Err(inherited) = self.0.process().check() {
            return Err(PostError::new(inherited, sink));
        }
        let mut posted = lock(&self.0.posted);
        if posted.receives.len() >= self.0.depth as usize {
            return Err(PostError::new(Error::QueueFull, sink));
        }
        let (key, id) = (posted.receives.vacant_key() as u64, posted.next_id);
        let outcome = sink.with_segments(self.domain(), 1, |segments| {
            // SAFETY: there is room. The buffer leaves the slab only with its completion, or
            // after the queue: each connection drops its link before its handle to us.
            unsafe { self.0.queue.post_recv(key, segments) }
        });
        let result = match outcome.unwrap_or_else(|error| Err(PostFailure::refused(error))) {
            Ok(()) => Ok(WorkId(id)),
            Err(failure) if failure.queued => Err(PostError {
                error: failure.error,
                buffer: None,
            }),
            Err(failure) => return Err(PostError::new(failure.error, sink)),
        };
        posted.receives.insert((id, sink));
        posted.next_id += 1;
        result
    }

    pub(super) fn capacity_of(&self, key: u64) -> Option<usize> {
        lock(&self.0.posted)
            .receives
            .get(key as usize)
            .map(|(_, sink)| sink.capacity())
    }

    /// Only for a key that a completion carried.
    pub(super) fn take(&self, key: u64) -> Option<(u64, Sink)> {
        lock(&self.0.posted).receives.try_remove(key as usize)
    }
}

impl fmt::Debug for SharedReceiveQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedReceiveQueue")
            .field("depth", &self.depth())
            .finish_non_exhaustive()
    }
}
