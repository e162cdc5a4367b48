//! A whole connection.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::blocking::Driver;
use super::keeper::Keeper;
use super::{Core, RecvHalf, SendHalf};
use crate::link::DeviceLink;
use crate::protocol::Session;
use crate::{Canceller, Config, Error, Interest, Result};

/// One end of a connection that carries whole messages, once and in order.
///
/// It comes from [`connect`](crate::connect) or a [`Listener`](crate::Listener). Credits are
/// granted, and the peer's end is noticed, in your calls: no thread does that in between.
///
/// # The end
///
/// [`close`](Self::close) it, or at least [`finish`](Self::finish). If you only drop it, the peer
/// gets what was sent and then [`Error::CutOff`]. A drop blocks for up to
/// [a second](rdma_cm::Config::linger) while sends are in flight, unless it follows
/// [`try_close`](Self::try_close) or [`abort`](Self::abort).
///
/// # In an outside event loop
///
/// ```
#[doc = connected!()]
/// # use rdma_msg::Error;
/// # fn sleep_until_readable(_: std::os::fd::BorrowedFd<'_>) {}
/// # client.send("hello").and_then(|()| client.finish())?;
/// # let mut connection = server;
/// loop {
///     match connection.try_recv() {
///         Ok(Some(message)) => println!("{} bytes", message.len()),
///         Ok(None) => break,
///         Err(Error::WouldBlock) => {
///             if connection.prepare_to_wait()? {
///                 sleep_until_readable(connection.as_fd()?);
///             }
///         }
///         Err(error) => return Err(error.into()),
///     }
/// }
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
pub struct Connection {
    core: Keeper,
    canceller: Option<Canceller>,
}

impl Connection {
    pub(crate) fn new(session: Session<DeviceLink>, config: &Config) -> Self {
        Self::from_parts(Keeper::new(Core::new(session)), config.canceller.clone())
    }

    pub(super) fn from_parts(core: Keeper, canceller: Option<Canceller>) -> Self {
        let mut connection = Self {
            core,
            canceller: None,
        };
        connection.set_canceller(canceller);
        connection
    }

    send_methods!();
    recv_methods!();

    /// [Finishes](Self::finish), blocks until the peer's device has every message, and ends the
    /// connection. Messages that you have not received are dropped.
    ///
    /// It waits for the peer's program only if messages still need credits.
    ///
    /// # Errors
    ///
    /// [`Error::Cancelled`], or the connection's error if some message may not have arrived. The
    /// connection has ended either way.
    #[doc(alias = "rclose")]
    pub fn close(self) -> Result<()> {
        self.close_within(None)
    }

    /// As [`close`](Self::close), but blocks for at most `timeout`.
    ///
    /// # Errors
    ///
    /// As `close`, and [`Error::TimedOut`].
    pub fn close_timeout(self, timeout: Duration) -> Result<()> {
        self.close_within(Some(timeout))
    }

    /// As [`close`](Self::close), but never blocks. Repeat it until it has another outcome than
    /// [`Error::WouldBlock`]; a drop then does not block.
    ///
    /// # Errors
    ///
    /// As `close`, and `WouldBlock`.
    pub fn try_close(&mut self) -> Result<()> {
        self.core.with(|core| core.sending(Core::try_close))
    }

    /// Splits it for two threads. Neither half's waits hold the other up. The connection lasts
    /// until both are dropped, or one of them ends it.
    ///
    /// # Errors
    ///
    /// [`Error::Transport`] if the process has run out of descriptors.
    pub fn split(self) -> Result<(SendHalf, RecvHalf)> {
        super::halves::split(self.core, self.canceller)
    }

    /// One descriptor for an outside event loop, made on first use and the same ever after.
    ///
    /// Watch it for reading, by level or by edge, and never read it. Sleep on it only after
    /// [`prepare_to_wait`](Self::prepare_to_wait) has returned `true`, with no other call in
    /// between. The loop needs no timeout.
    ///
    /// # Errors
    ///
    /// [`Error::Transport`] if the process has run out of descriptors.
    pub fn as_fd(&self) -> Result<BorrowedFd<'_>> {
        Ok(self.endpoint().as_fd()?)
    }

    /// Sends what was fed or is unfinished, takes in what has arrived, and says whether it is safe
    /// to sleep on [`as_fd`](Self::as_fd). Never blocks.
    ///
    /// After `false`, repeat your `try_` calls and ask again. It is `false` while `try_recv` has a
    /// message or its first `None`, and once each time that a sending or closing call that
    /// returned [`Error::WouldBlock`] may be able to go on.
    ///
    /// # Errors
    ///
    /// The connection's error, once it has ended and there is nothing else to report.
    pub fn prepare_to_wait(&mut self) -> Result<bool> {
        self.prepare_to_wait_for(Interest::BOTH)
    }

    /// As [`prepare_to_wait`](Self::prepare_to_wait), for a loop that is not receiving, or not
    /// sending, for now. Without [`Interest::RECV`], messages gather up to the
    /// [backlog](Self::set_receive_backlog), and then the peer is paused.
    ///
    /// # Errors
    ///
    /// As `prepare_to_wait`. Messages that have gathered can still be received.
    pub fn prepare_to_wait_for(&mut self, interest: Interest) -> Result<bool> {
        self.core.with(|core| core.prepare(interest))
    }

    common_methods!();

    /// Lets `canceller`, and no other, stop this value's blocking calls.
    pub fn set_canceller(&mut self, canceller: Option<Canceller>) {
        let copy = canceller.clone();
        self.core
            .with(|core| core.session.link.endpoint.set_canceller(copy));
        self.canceller = canceller;
    }

    pub(crate) fn endpoint(&self) -> &rdma_cm::Endpoint {
        &self.core.get().session.link.endpoint
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.inspect(|core| core.session.ended().is_some())
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn has_peer_finished(&self) -> bool {
        self.inspect(|core| core.session.has_peer_finished())
    }

    /// A number that changes whenever a call that was turned away might now succeed.
    #[cfg(feature = "tokio")]
    pub(crate) fn progress(&self) -> u64 {
        self.inspect(|core| core.session.link.progress)
    }

    /// What a drop does, without blocking. After `false`, sleep on the descriptor and repeat it.
    pub(crate) fn try_leave(&mut self) -> bool {
        self.core.with(|core| {
            core.session.leave();
            core.session.link.endpoint.try_disconnect().unwrap_or(true)
        })
    }

    fn close_within(mut self, timeout: Option<Duration>) -> Result<()> {
        let doing = "closing; the last messages may not have arrived";
        self.block_sending(doing, timeout, Core::try_close)
            .inspect_err(|_| self.abort())
    }

    #[inline]
    fn inspect<T>(&self, look: impl FnOnce(&Core) -> T) -> T {
        self.core.inspect(look)
    }
}

impl Driver for Connection {
    #[inline(always)]
    fn with_core<T>(&mut self, call: impl FnOnce(&mut Core) -> T) -> T {
        self.core.with(call)
    }

    #[inline]
    fn current_canceller(&self) -> Option<&Canceller> {
        self.canceller.as_ref()
    }

    #[inline(always)]
    fn wait(&mut self, deadline: Option<Instant>) -> Result<()> {
        self.core.with(|core| core.wait(deadline))
    }

    #[inline(always)]
    fn await_reply(&mut self) -> Option<Bytes> {
        self.core.at_home()?.await_reply()
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Connection({} to {})",
            self.local_addr(),
            self.peer_addr()
        )
    }
}
