//! The traits that a provider implements. No method blocks unless it says so.

use std::any::Any;
use std::ffi::c_void;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::*;
use crate::error::{Error, Result};

/// A provider's entry points.
pub(crate) trait Backend: Sync {
    fn devices(&self) -> Result<Vec<Arc<dyn Device>>>;

    fn listen(&self, address: SocketAddr, options: &Options) -> Result<Box<dyn Listener>>;

    /// Starts looking for a way to `address`. The link reports [`Event::Resolved`] or an end.
    fn resolve(&self, address: SocketAddr, options: &Options) -> Result<Box<dyn Link>>;
}

/// A device. While it exists, a provider hands out the same `Arc` for it every time.
pub(crate) trait Device: Send + Sync {
    fn name(&self) -> &str;
    fn provider(&self) -> Provider;
    fn transport(&self) -> Transport;
    fn capabilities(&self) -> &Capabilities;

    /// The addresses that can be bound and reached through this device, IPv4 first.
    fn addresses(&self) -> Result<Vec<IpAddr>>;

    fn create_domain(self: Arc<Self>) -> Result<Arc<dyn Domain>>;
}

/// Who may do what to registered memory, besides the local device reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Permissions {
    pub local_write: bool,
    pub remote_read: bool,
    pub remote_write: bool,
    pub remote_atomic: bool,
}

/// A protection domain. Whatever is made from it keeps it alive. It may be dropped in a forked
/// child, and must then leave the parent's alone.
pub(crate) trait Domain: Any + Send + Sync {
    /// # Safety
    ///
    /// `memory` is not empty, and stays valid for `permissions` until the result is dropped.
    unsafe fn register(
        self: Arc<Self>,
        memory: NonNull<[u8]>,
        permissions: Permissions,
    ) -> Result<Box<dyn Registration>>;

    fn create_shared_queue(
        self: Arc<Self>,
        _depth: u32,
        _segments: u32,
    ) -> Result<Arc<dyn SharedQueue>> {
        Err(Error::Unsupported("shared receive queues"))
    }

    /// The `ibv_pd`, if there is one.
    fn raw(&self) -> Option<NonNull<c_void>> {
        None
    }
}

/// Registered memory. A peer names a byte of it by its virtual address and the remote key.
pub(crate) trait Registration: Send + Sync {
    fn local_key(&self) -> u32;
    fn remote_key(&self) -> u32;

    /// Runs `access` while no thread of this process touches the memory for a peer.
    fn exclusively(&self, access: &mut dyn FnMut()) {
        access();
    }

    /// After `Ok`, no peer reaches the memory. After `Err` one may, so it must be leaked.
    fn deregister(self: Box<Self>) -> Result<()>;

    /// The `ibv_mr`, if there is one.
    fn raw(&self) -> Option<NonNull<c_void>> {
        None
    }
}

/// A receive queue that many links draw from. Each of them keeps it alive.
pub(crate) trait SharedQueue: Any + Send + Sync {
    /// # Safety
    ///
    /// As for [`Link::post_recv`], but until this queue is dropped.
    unsafe fn post_recv(&self, id: u64, segments: &[Segment]) -> Posted;
}

/// Where a datagram goes: an address handle, a queue pair number and a queue key.
pub(crate) trait Route: Any + Send + Sync {}

/// A bound and listening address. The links that it gave out outlive it.
pub(crate) trait Listener: Send + Sync {
    fn local_addr(&self) -> SocketAddr;

    /// Readable when [`next_request`](Self::next_request) has something to do. It must not
    /// stay readable when that cannot make progress, as when descriptors have run out.
    fn fd(&self) -> BorrowedFd<'_>;

    /// The next request and its private data. One client's failure is logged and skipped: an
    /// error means that the listener is broken. After `None`, more news makes a new edge on `fd`.
    fn next_request(&self) -> Result<Option<(Box<dyn Link>, Bytes)>>;

    /// Takes one request out, if more than the backlog are waiting.
    fn next_past_backlog(&self) -> Option<Box<dyn Link>>;
}

/// A change in a link's state.
pub(crate) enum Event {
    /// The device is known, and queues can be made.
    Resolved,
    /// The connection is up. An accepted datagram link gets this too.
    Established {
        /// From the peer's accept; empty on the accepting side.
        private_data: Bytes,
        /// Whether the two sides' Read depths let this side issue Reads.
        can_read: bool,
        /// For a datagram link that connected: the way to the listener.
        route: Option<Arc<dyn Route>>,
    },
    /// Set-up failed, or the connection is over. Every message that will ever be delivered is
    /// in the completion queue by now, unless [`Link::holds_messages`].
    Ended(Error),
}

/// The verbs objects behind a link.
pub(crate) struct RawLink {
    pub id: NonNull<c_void>,
    pub queue_pair: NonNull<c_void>,
    pub queue_pair_number: u32,
    pub send_cq: NonNull<c_void>,
    pub recv_cq: NonNull<c_void>,
}

/// One connection through its whole life: an `rdma_cm_id`, and later its queues.
///
/// One thread at a time uses each [`Queue`]; the two queues and the rest may be used at once.
/// Dropping a link rejects or disconnects the peer as needed, and once that returns no posted
/// memory is touched again.
pub(crate) trait Link: Send + Sync {
    /// Only for a link from a listener, or after [`Event::Resolved`].
    fn device(&self) -> Result<Arc<dyn Device>>;
    fn local_addr(&self) -> SocketAddr;
    fn peer_addr(&self) -> SocketAddr;
    fn private_data_limits(&self) -> PrivateDataLimits;

    /// Called before `connect`, `accept` and any post, with a domain of this link's device.
    /// After an error it may be called again.
    fn create_queues(
        &mut self,
        domain: Arc<dyn Domain>,
        options: &QueueOptions,
    ) -> Result<QueueLimits>;

    /// Starts connecting. It may block only if [`Capabilities::connect_blocks`]. After an error of
    /// the kind `AddrInUse`, a new link may have better luck.
    fn connect(&self, private_data: &[u8], options: &Options) -> Result<()>;

    /// Starts accepting. Sends may be posted from now on.
    fn accept(&self, private_data: &[u8], options: &Options) -> Result<()>;

    /// Until when `post_send` would block, to let the peer speak first. Polling the peer's first
    /// message ends that early.
    fn sends_held_until(&self) -> Option<Instant> {
        None
    }

    /// How long the peer's host has left what we sent unacknowledged, or zero if it owes nothing.
    /// `None` if only an answered Read can show that it lives.
    fn unanswered_for(&self) -> Option<Duration> {
        None
    }

    /// Once all sends have completed, which so far are `_messages`: whether `disconnect` would lose
    /// none of them. No descriptor tells when that changes.
    fn has_delivered(&self, _messages: u64) -> bool {
        true
    }

    fn reject(&self, private_data: &[u8]) -> Result<()>;

    /// Flushes both queues, tells the peer, and wakes everyone who watches
    /// [`Sources::STATE`], now or about to. Called at most once, in any state.
    fn disconnect(&self);

    /// After the end: whether the peer left messages that found no receive. A receive may then
    /// still be posted, and the next poll completes or flushes it.
    fn holds_messages(&self) -> bool {
        false
    }

    /// Flushes both queues again if the queue pair has failed: see
    /// [`Capabilities::strands_receives`].
    fn flush_if_failed(&self) {}

    /// After `disconnect`: blocks for up to `limit`, until the process could exit without
    /// losing a byte whose send has completed. False if it gave up.
    fn linger(&self, _limit: Duration) -> bool {
        true
    }

    /// After `disconnect`, with a shared queue: blocks for up to `limit`, until every receive
    /// that this link took from it has completed. Most devices are done by then anyway.
    fn await_last_receive(&self, _limit: Duration) {}

    /// The last call before the drop. After an error the device may still use what was posted.
    fn destroy_queues(&mut self) -> Result<()> {
        Ok(())
    }

    /// The next change of state, already acknowledged. A failure to read one is an end.
    fn next_event(&self) -> Option<Event>;

    /// While connecting: how soon to call `next_event` again, even if no descriptor is ready.
    fn longest_sleep(&self) -> Option<Duration> {
        None
    }

    /// What to sleep on to hear from `sources`; asked anew before each sleep. If the answer
    /// would change during the sleep, one of the descriptors given must become ready.
    ///
    /// A caller that asks for a queue polls a queue after each wake-up. One that asks for
    /// [`Sources::STATE`] alone calls only `next_event`.
    fn watches(&self, sources: Sources) -> Watches<'_>;

    /// From now on, two threads may sleep on the two queues at once, and none sleeps on
    /// [`Sources::STATE`] alone.
    fn separate_queues(&self) -> Result<()> {
        Ok(())
    }

    /// The sources that may have news now, for a caller that is not going to sleep and will
    /// poll next. `None` if only the descriptors can tell.
    fn pending(&self) -> Option<Sources> {
        None
    }

    /// Whether polls have moved part of an unfinished message since this was last asked.
    fn take_progress(&self) -> bool {
        false
    }

    /// The verbs queue pair, whose posts and polls are this link's own once it is connected and
    /// holds no sends back. The caller drops it before `destroy_queues`.
    fn queue_pair(&self) -> Option<Arc<verbs::QueuePair>> {
        None
    }

    /// # Safety
    ///
    /// Unless the request is inline, its segments and its route stay valid, and unused by
    /// anyone who conflicts with it, until it or a later request completes or the link is
    /// dropped. The queue has room.
    unsafe fn post_send(&self, request: &SendRequest<'_>) -> Posted;

    /// `segments` is never empty.
    ///
    /// # Safety
    ///
    /// The segments stay valid and otherwise unused until the request completes or the link is
    /// dropped. The queue has room.
    unsafe fn post_recv(&self, id: u64, segments: &[Segment]) -> Posted;

    /// Takes completions, in the order of posting, and returns how many. Fewer than `into`
    /// holds need not mean that the queue is empty; 0 does.
    fn poll(&self, queue: Queue, into: &mut [WorkCompletion]) -> Result<usize>;

    /// Asks for one event when a completion is next added. A completion that a `poll` of this
    /// same queue adds need not raise it; the request then stands.
    fn arm(&self, queue: Queue) -> Result<()>;

    /// Raises the event that such a `poll` left out, for a caller that may sleep without another.
    fn raise_event(&self, _queue: Queue) {}

    /// Reads one event, if one is queued.
    fn read_event(&self, queue: Queue) -> Result<bool>;

    /// Acknowledges one event that was read.
    fn ack_event(&self, queue: Queue);

    /// The way back to the sender of a datagram.
    fn route_to_sender(
        &self,
        _completion: &WorkCompletion,
        _header: &[u8; DATAGRAM_HEADER],
    ) -> Result<Arc<dyn Route>> {
        Err(Error::Unsupported("datagrams"))
    }

    fn raw(&self) -> Option<RawLink> {
        None
    }
}
