//! The methods that a connection shares with its receive half, or with both. They need `Self: Driver`.

macro_rules! recv_methods {
    () => {
        /// Blocks until the next message has arrived whole. `None` means that the peer has
        /// [finished](crate::Connection::finish).
        ///
        /// Keeping the message, for however long, never stalls the connection.
        ///
        /// # Errors
        ///
        /// [`Error::Cancelled`], or after the last whole message the connection's error, such as
        /// [`Error::CutOff`].
        pub fn recv(&mut self) -> Result<Option<Bytes>> {
            self.receive(None)
        }

        /// As [`recv`](Self::recv), but blocks for at most `timeout`.
        ///
        /// # Errors
        ///
        /// As `recv`, and [`Error::TimedOut`]. What has arrived of a message is kept.
        pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Bytes>> {
            self.receive(Some(timeout))
        }

        /// As [`recv`](Self::recv), but never blocks.
        ///
        /// # Errors
        ///
        /// As `recv`, and [`Error::WouldBlock`].
        #[inline]
        pub fn try_recv(&mut self) -> Result<Option<Bytes>> {
            self.with_core(|core| core.try_recv())
        }

        /// As [`recv`](Self::recv), but replaces the content of `buffer` with the message, and
        /// returns its length. A long message may bring its own allocation, to save a copy.
        ///
        /// # Errors
        ///
        /// As `recv`. `buffer` changes only if there is a message.
        pub fn recv_into(&mut self, buffer: &mut Vec<u8>) -> Result<Option<usize>> {
            self.receive_into(buffer, Self::recv)
        }

        /// As [`recv_into`](Self::recv_into), but blocks for at most `timeout`.
        ///
        /// # Errors
        ///
        /// As [`recv_timeout`](Self::recv_timeout).
        pub fn recv_into_timeout(
            &mut self,
            buffer: &mut Vec<u8>,
            timeout: Duration,
        ) -> Result<Option<usize>> {
            self.receive_into(buffer, |this| this.recv_timeout(timeout))
        }

        /// As [`recv_into`](Self::recv_into), but never blocks.
        ///
        /// # Errors
        ///
        /// As [`try_recv`](Self::try_recv).
        pub fn try_recv_into(&mut self, buffer: &mut Vec<u8>) -> Result<Option<usize>> {
            self.receive_into(buffer, Self::try_recv)
        }

        /// Changes the [backlog](crate::Config::receive_backlog). With 0, the peer is paused
        /// whenever a message is waiting for you.
        pub fn set_receive_backlog(&mut self, bytes: usize) {
            self.with_core(|core| core.session.backlog = bytes);
        }
    };
}

/// Needs `self.inspect(..)` too.
macro_rules! common_methods {
    () => {
        /// This side's address.
        pub fn local_addr(&self) -> std::net::SocketAddr {
            self.inspect(|core| core.session.link.endpoint.local_addr())
        }

        /// The peer's address.
        pub fn peer_addr(&self) -> std::net::SocketAddr {
            self.inspect(|core| core.session.link.endpoint.peer_addr())
        }

        /// The device that carries the connection.
        pub fn device(&self) -> rdma_cm::Device {
            self.inspect(|core| core.session.link.endpoint.device().clone())
        }

        /// The connection's counters.
        pub fn stats(&self) -> crate::Stats {
            self.inspect(Core::stats)
        }

        /// A handle that stops this value's blocking calls from another thread: the one that was
        /// [configured](crate::Config::canceller) or [set](Self::set_canceller), or a new one.
        ///
        /// # Errors
        ///
        /// [`Error::Transport`] if the process has run out of descriptors.
        pub fn canceller(&mut self) -> Result<Canceller> {
            let canceller = self.canceller.clone().map_or_else(Canceller::new, Ok)?;
            self.set_canceller(Some(canceller.clone()));
            Ok(canceller)
        }

        /// Ends the connection at once, in both directions. Messages on their way may be lost.
        /// Neither this nor the drop that follows blocks.
        pub fn abort(&mut self) {
            self.with_core(|core| core.session.end(Error::Transport(rdma_cm::Error::Closed)));
        }
    };
}

/// From this length up, a copy costs more than trading one allocation for another.
const MOVE_FROM: usize = 32 << 10;

pub(crate) fn move_into(buffer: &mut Vec<u8>, message: Option<bytes::Bytes>) -> Option<usize> {
    let message = message?;
    // A message that was put together from several frames already is a `Vec`.
    match message.len() >= MOVE_FROM && message.is_unique() {
        true => *buffer = message.into(),
        false => message[..].clone_into(buffer),
    }
    Some(buffer.len())
}
