//! The two halves of a split endpoint.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::endpoint::Parts;
use crate::os::lock;
use crate::provider::Operation;
use crate::queue::{Readiness, RecvQueue, SendQueue, Sink};
use crate::wait::{Goal, Queues, Waiter};
use crate::{
    Buffer, Error, Interest, Payload, PostError, QueueStats, RecvCompletion, RemoteSlice, Result,
    SendCompletion, SendOptions, WorkId,
};

pub(super) fn split(Parts { waiter, send, recv }: Parts) -> (SendHalf, RecvHalf) {
    let connection = &waiter.connection;
    if connection.check_process().is_ok()
        && let Err(error) = connection.link().separate_queues()
    {
        connection.end(error);
    }
    let mut receiver = RecvHalf {
        waiter: waiter.for_receive_half(),
        queue: Box::new(recv),
    };
    let queue = match waiter.connection.keepalive {
        None => Custody::Own(Box::new(send)),
        Some(_) => Custody::Shared(
            receiver
                .waiter
                .probe_queue
                .insert(Arc::new(Mutex::new(send)))
                .clone(),
        ),
    };
    (SendHalf { waiter, queue }, receiver)
}

/// Adds the waiting methods for a half whose queue is `$interest`.
macro_rules! half_wait_methods {
    ($interest:expr) => {
        /// Blocks until this half's queue is ready: see [`Endpoint::wait`](crate::Endpoint::wait).
        ///
        /// # Errors
        ///
        /// [`Error::TimedOut`] at `deadline`, [`Error::Cancelled`], or the connection's final
        /// error.
        pub fn wait(&mut self, deadline: Option<Instant>) -> Result<()> {
            self.with_queues(|queues| queues.wait($interest, deadline))
                .map(drop)
        }

        /// Says whether it is safe to sleep on [`as_fd`](Self::as_fd): see
        /// [`Endpoint::prepare_to_wait`](crate::Endpoint::prepare_to_wait). Never blocks.
        ///
        /// # Errors
        ///
        /// The connection's final error.
        pub fn prepare_to_wait(&mut self) -> Result<bool> {
            self.with_queues(|queues| queues.prepare($interest))
        }

        #[inline]
        fn waiter(&self) -> &Waiter {
            &self.waiter
        }

        fn waiter_mut(&mut self) -> &mut Waiter {
            &mut self.waiter
        }
    };
}

/// The sending half of an [`Endpoint`](crate::Endpoint), from [`split`](crate::Endpoint::split).
///
/// Dropping it gives posted sends up to [`Config::linger`](crate::Config::linger) to finish.
///
/// ```
#[doc = connected!()]
/// let (mut sender, mut receiver) = client.split();
/// let listening = std::thread::spawn(move || receiver.get_recv_completion());
/// sender.send(b"ping")?;
///
/// let request = server.get_recv_completion()?;
/// server.send(request.data())?;
/// assert_eq!(listening.join().unwrap()?.data(), b"ping");
/// # Ok::<(), rdma_cm::Error>(())
/// ```
pub struct SendHalf {
    waiter: Waiter,
    queue: Custody,
}

impl SendHalf {
    send_methods!();
    half_wait_methods!(Interest::SEND);
    common_methods!();

    /// The send queue's counters.
    pub fn stats(&self) -> QueueStats {
        match &self.queue {
            Custody::Own(queue) => queue.cq.stats,
            Custody::Shared(queue) => lock(queue).cq.stats,
        }
    }

    #[inline]
    fn send_queue(&mut self) -> Borrowed<'_> {
        self.queue.borrow()
    }

    #[inline]
    pub(crate) fn with_queues<T>(&mut self, call: impl FnOnce(&mut Queues<'_>) -> T) -> T {
        call(&mut Queues {
            waiter: &mut self.waiter,
            send: Some(&mut self.queue.borrow()),
            recv: None,
        })
    }
}

impl Drop for SendHalf {
    fn drop(&mut self) {
        if self.waiter.connection.is_live()
            && let Err(error) = self.with_queues(|queues| queues.linger())
        {
            log::warn!("dropping the send half to {}: {error}", self.peer_addr());
        }
    }
}

/// The receiving half of an [`Endpoint`](crate::Endpoint): see [`SendHalf`] for an example.
///
/// Whichever half is dropped last ends the connection.
pub struct RecvHalf {
    waiter: Waiter,
    queue: Box<RecvQueue>,
}

impl RecvHalf {
    recv_methods!();
    half_wait_methods!(Interest::RECV);
    common_methods!();

    /// The receive queue's counters.
    pub fn stats(&self) -> QueueStats {
        self.queue.cq.stats
    }

    #[inline]
    fn recv_queue(&mut self) -> &mut RecvQueue {
        &mut self.queue
    }

    #[inline]
    pub(crate) fn with_queues<T>(&mut self, call: impl FnOnce(&mut Queues<'_>) -> T) -> T {
        call(&mut Queues {
            waiter: &mut self.waiter,
            send: None,
            recv: Some(&mut self.queue),
        })
    }
}

impl fmt::Debug for SendHalf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SendHalf({} to {})", self.local_addr(), self.peer_addr())
    }
}

impl fmt::Debug for RecvHalf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "RecvHalf({} from {})",
            self.local_addr(),
            self.peer_addr()
        )
    }
}

/// The send queue is behind a lock only if the receive half has to send keepalive probes.
enum Custody {
    Own(Box<SendQueue>),
    Shared(Arc<Mutex<SendQueue>>),
}

impl Custody {
    #[inline]
    fn borrow(&mut self) -> Borrowed<'_> {
        match self {
            Self::Own(queue) => Borrowed::Own(queue),
            Self::Shared(queue) => Borrowed::Locked(lock(queue)),
        }
    }
}

enum Borrowed<'a> {
    Own(&'a mut SendQueue),
    Locked(MutexGuard<'a, SendQueue>),
}

impl Deref for Borrowed<'_> {
    type Target = SendQueue;

    #[inline]
    fn deref(&self) -> &SendQueue {
        match self {
            Self::Own(queue) => queue,
            Self::Locked(queue) => queue,
        }
    }
}

impl DerefMut for Borrowed<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut SendQueue {
        match self {
            Self::Own(queue) => queue,
            Self::Locked(queue) => queue,
        }
    }
}
