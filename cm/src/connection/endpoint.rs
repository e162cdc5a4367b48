//! A whole connection.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{RecvHalf, SendHalf};
use crate::provider::Operation;
use crate::queue::{Connection, Readiness, RecvQueue, SendQueue, Sink};
use crate::wait::{Goal, Queues, Waiter};
use crate::{
    Buffer, Config, Error, Interest, Payload, PostError, RecvCompletion, RemoteSlice, Result,
    SendCompletion, SendOptions, Stats, WorkId, raw,
};

/// One end of a connection, with its send and receive queues.
///
/// It comes from a [`Connector`](crate::Connector) or a [`ConnectRequest`](crate::ConnectRequest).
/// Dropping it [disconnects](Self::disconnect), and so can block for as long as that does.
///
/// # The end
///
/// When the peer leaves, a request fails or this side disconnects, sending stops at once. Each
/// queue first hands out the completions that it already has, and from then on returns the cause.
///
/// ```
#[doc = connected!()]
/// client.send(b"goodbye")?;
/// client.disconnect()?;
///
/// let message = server.get_recv_completion()?;
/// assert_eq!(message.data(), b"goodbye");
/// server.post_recv(message.into_buffer())?;
/// let end = server.get_recv_completion().unwrap_err();
/// assert!(matches!(end, rdma_cm::Error::Disconnected));
/// # Ok::<(), rdma_cm::Error>(())
/// ```
#[doc(alias(
    "rdma_cm_id",
    "ibv_qp",
    "rdma_destroy_ep",
    "rdma_destroy_qp",
    "rdma_destroy_id"
))]
pub struct Endpoint {
    /// `None` only once it is being taken apart.
    parts: Option<Box<Parts>>,
    pub(crate) private_data: Bytes,
}

pub(crate) struct Parts {
    pub waiter: Waiter,
    pub send: SendQueue,
    pub recv: RecvQueue,
}

impl Endpoint {
    pub(crate) fn new(connection: Connection, config: &Config) -> Self {
        let connection = Arc::new(connection);
        let parts = Parts {
            send: SendQueue::new(connection.clone(), config.send_depth),
            recv: RecvQueue::new(connection.clone(), config.recv_depth),
            waiter: Waiter::new(connection, config),
        };
        Self {
            parts: Some(Box::new(parts)),
            private_data: Bytes::new(),
        }
    }

    recv_methods!();
    send_methods!();

    /// Blocks until a queue in `interest` is ready, and says which are. It collects nothing.
    ///
    /// It is not an error if nothing is posted: the wait then lasts until the connection ends.
    ///
    /// # Errors
    ///
    /// [`Error::TimedOut`] at `deadline`, [`Error::Cancelled`], or the connection's final error
    /// once no queue in `interest` has anything left.
    pub fn wait(&mut self, interest: Interest, deadline: Option<Instant>) -> Result<Interest> {
        self.with_queues(|queues| queues.wait(interest, deadline))
    }

    /// This endpoint's way of spinning, for a wait of your own.
    pub fn spin_policy(&self) -> crate::SpinPolicy {
        self.waiter().spin.clone()
    }

    /// Gets both queues ready for a sleep on [`as_fd`](Self::as_fd), and says whether that is
    /// safe. After `false`, collect what is ready and ask again. Never blocks.
    ///
    /// It reads and acknowledges queued events, arms, polls once more and keeps what it finds.
    /// Posting between this call and the sleep is fine; collecting or waiting is not.
    ///
    /// # Errors
    ///
    /// The connection's final error, once neither queue has anything left.
    #[doc(alias("ibv_req_notify_cq", "ibv_get_cq_event", "ibv_ack_cq_events"))]
    pub fn prepare_to_wait(&mut self) -> Result<bool> {
        self.prepare_to_wait_for(Interest::BOTH)
    }

    /// As [`prepare_to_wait`](Self::prepare_to_wait), for a loop that is leaving one queue's
    /// completions uncollected for now.
    ///
    /// # Errors
    ///
    /// The connection's final error, once no queue in `interest` has anything left.
    pub fn prepare_to_wait_for(&mut self, interest: Interest) -> Result<bool> {
        self.with_queues(|queues| queues.prepare(interest))
    }

    /// As [`prepare_to_wait_for`](Self::prepare_to_wait_for), and the descriptor also becomes
    /// readable at `deadline`. A protocol with timers can so hide them from its caller's loop.
    ///
    /// # Errors
    ///
    /// As `prepare_to_wait_for`.
    pub fn prepare_to_wait_until(
        &mut self,
        interest: Interest,
        deadline: Option<Instant>,
    ) -> Result<bool> {
        self.with_queues(|queues| queues.prepare_until(interest, deadline))
    }

    /// Splits it for two threads, which can then post and wait without disturbing each other.
    /// The connection lasts until both halves are dropped, or one of them ends it.
    ///
    /// On the soft provider this takes a descriptor. If there is none, both halves report that.
    #[must_use = "dropping both halves ends the connection"]
    pub fn split(self) -> (SendHalf, RecvHalf) {
        super::halves::split(self.into_parts())
    }

    common_methods!();

    /// The private data of the peer's connect or accept. InfiniBand and RoCE pad it with zeros.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// The counters of both queues.
    pub fn stats(&self) -> Stats {
        Stats {
            send: self.parts().send.cq.stats,
            recv: self.parts().recv.cq.stats,
        }
    }

    /// The device's number for its queue pair, or `None` on the soft provider.
    #[doc(alias = "qp_num")]
    pub fn queue_pair_number(&self) -> Option<u32> {
        Some(self.connection().link().raw()?.queue_pair_number)
    }

    /// The C objects behind it, or `None` on the soft provider. See [`raw`].
    pub fn raw(&self) -> Option<raw::Handles> {
        let link = self.waiter().connection.link().raw()?;
        Some(raw::Handles {
            id: raw::typed(link.id),
            qp: raw::typed(link.queue_pair),
            send_cq: raw::typed(link.send_cq),
            recv_cq: raw::typed(link.recv_cq),
            pd: self.domain().raw()?,
        })
    }

    pub(crate) fn connection(&self) -> &Arc<Connection> {
        &self.waiter().connection
    }

    pub(crate) fn into_parts(mut self) -> Parts {
        *self.parts.take().expect(WHOLE)
    }

    #[inline]
    fn parts(&self) -> &Parts {
        self.parts.as_ref().expect(WHOLE)
    }

    #[inline]
    fn parts_mut(&mut self) -> &mut Parts {
        self.parts.as_mut().expect(WHOLE)
    }

    #[inline]
    fn waiter(&self) -> &Waiter {
        &self.parts().waiter
    }

    fn waiter_mut(&mut self) -> &mut Waiter {
        &mut self.parts_mut().waiter
    }

    #[inline]
    pub(crate) fn send_queue(&mut self) -> &mut SendQueue {
        &mut self.parts_mut().send
    }

    #[inline]
    pub(crate) fn recv_queue(&mut self) -> &mut RecvQueue {
        &mut self.parts_mut().recv
    }

    #[inline]
    pub(crate) fn with_queues<T>(&mut self, call: impl FnOnce(&mut Queues<'_>) -> T) -> T {
        let Parts { waiter, send, recv } = self.parts_mut();
        call(&mut Queues {
            waiter,
            send: Some(send),
            recv: Some(recv),
        })
    }
}

const WHOLE: &str = "an endpoint has its parts until it is consumed";

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.parts.is_some()
            && let Err(error) = self.disconnect()
        {
            log::warn!("dropping the connection to {}: {error}", self.peer_addr());
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Endpoint({} to {} on {})",
            self.local_addr(),
            self.peer_addr(),
            self.device().name()
        )
    }
}
