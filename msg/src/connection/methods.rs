//! The methods that a connection shares with its halves. Each needs `Self: Driver`.

macro_rules! send_methods {
    () => {
        /// Sends one message, after any that were [fed](Self::feed). It blocks only until the
        /// device has the message, which takes credits from a peer that is reading.
        ///
        /// While blocked it goes on receiving, up to the
        /// [backlog](crate::Config::receive_backlog), so two peers can send at once.
        ///
        /// # Errors
        ///
        /// [`Error::TooLarge`], [`Error::Finished`], [`Error::Cancelled`], or the connection's
        /// error once it has ended. After an error the peer gets no part of the message.
        #[inline]
        pub fn send(&mut self, message: impl Into<Bytes>) -> Result<()> {
            self.submit((&message.into()).into(), None, Session::send)
        }

        /// As [`send`](Self::send), but blocks for at most `timeout`.
        ///
        /// # Errors
        ///
        /// As `send`, and [`Error::TimedOut`].
        pub fn send_timeout(&mut self, message: impl Into<Bytes>, timeout: Duration) -> Result<()> {
            self.submit((&message.into()).into(), Some(timeout), Session::send)
        }

        /// As [`send`](Self::send), but never blocks.
        ///
        /// Once the start of a long message has gone, it is accepted, and the rest goes in later
        /// calls of any kind. [`try_flush`](Self::try_flush) tells when it all has.
        ///
        /// # Errors
        ///
        /// As `send`, and [`Error::WouldBlock`], after which nothing has been sent.
        #[inline]
        pub fn try_send(&mut self, message: &Bytes) -> Result<()> {
            self.try_submit(message.into(), Session::send)
        }

        /// As [`send`](Self::send), for borrowed bytes.
        ///
        /// # Errors
        ///
        /// As `send`.
        #[inline]
        pub fn send_slice(&mut self, message: &[u8]) -> Result<()> {
            self.submit(message.into(), None, Session::send)
        }

        /// As [`send_timeout`](Self::send_timeout), for borrowed bytes.
        ///
        /// # Errors
        ///
        /// As `send_timeout`.
        pub fn send_slice_timeout(&mut self, message: &[u8], timeout: Duration) -> Result<()> {
            self.submit(message.into(), Some(timeout), Session::send)
        }

        /// As [`try_send`](Self::try_send), for borrowed bytes. A message that cannot all go at
        /// once is copied.
        ///
        /// # Errors
        ///
        /// As `try_send`.
        #[inline]
        pub fn try_send_slice(&mut self, message: &[u8]) -> Result<()> {
            self.try_submit(message.into(), Session::send)
        }

        /// As [`send_slice`](Self::send_slice), but a small message waits for others to share
        /// its work request, which is many times faster.
        ///
        /// They go once that is full, at the next [`flush`](Self::flush) or send, and before any
        /// call on the connection begins to wait.
        ///
        /// # Errors
        ///
        /// As [`send`](Self::send).
        #[inline]
        pub fn feed(&mut self, message: impl AsRef<[u8]>) -> Result<()> {
            self.submit(message.as_ref().into(), None, Session::feed)
        }

        /// As [`feed`](Self::feed), but blocks for at most `timeout`.
        ///
        /// # Errors
        ///
        /// As [`send_timeout`](Self::send_timeout).
        pub fn feed_timeout(&mut self, message: impl AsRef<[u8]>, timeout: Duration) -> Result<()> {
            self.submit(message.as_ref().into(), Some(timeout), Session::feed)
        }

        /// As [`feed`](Self::feed), but never blocks.
        ///
        /// # Errors
        ///
        /// As [`try_send`](Self::try_send).
        #[inline]
        pub fn try_feed(&mut self, message: impl AsRef<[u8]>) -> Result<()> {
            self.try_submit(message.as_ref().into(), Session::feed)
        }

        /// Blocks until the device has every message that was accepted.
        ///
        /// # Errors
        ///
        /// [`Error::Cancelled`], or the connection's error if it ends first.
        pub fn flush(&mut self) -> Result<()> {
            self.block_sending("flushing", None, Session::try_flush)
        }

        /// As [`flush`](Self::flush), but blocks for at most `timeout`.
        ///
        /// # Errors
        ///
        /// As `flush`, and [`Error::TimedOut`], after which the messages are still to go.
        pub fn flush_timeout(&mut self, timeout: Duration) -> Result<()> {
            self.block_sending("flushing", Some(timeout), Session::try_flush)
        }

        /// As [`flush`](Self::flush), but never blocks.
        ///
        /// # Errors
        ///
        /// As `flush`, and [`Error::WouldBlock`].
        pub fn try_flush(&mut self) -> Result<()> {
            self.with_core(|core| core.sending(Session::try_flush))
        }

        /// Flushes, and tells the peer that no message follows: its `recv` then returns `None`.
        /// Receiving goes on. It is fine to call this twice.
        ///
        /// # Errors
        ///
        /// As [`flush`](Self::flush).
        #[doc(alias("shutdown", "rshutdown"))]
        pub fn finish(&mut self) -> Result<()> {
            self.block_sending("finishing", None, Session::try_finish)
        }

        /// As [`finish`](Self::finish), but blocks for at most `timeout`.
        ///
        /// # Errors
        ///
        /// As `finish`, and [`Error::TimedOut`], after which finishing goes on in later calls.
        pub fn finish_timeout(&mut self, timeout: Duration) -> Result<()> {
            self.block_sending("finishing", Some(timeout), Session::try_finish)
        }

        /// As [`finish`](Self::finish), but never blocks.
        ///
        /// # Errors
        ///
        /// As `finish`, and [`Error::WouldBlock`], after which finishing goes on in later calls.
        pub fn try_finish(&mut self) -> Result<()> {
            self.with_core(|core| core.sending(Session::try_finish))
        }

        /// The longest message: the lower of the two sides' limits.
        pub fn max_message_size(&self) -> usize {
            self.inspect(|core| core.session.max_message_size())
        }
    };
}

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
        #[inline]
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
            self.with_core(|core| core.session.try_recv())
        }

        /// As [`recv`](Self::recv), but copies the message over the content of `buffer`, and
        /// returns its length.
        ///
        /// # Errors
        ///
        /// As `recv`. `buffer` changes only if there is a message.
        pub fn recv_into(&mut self, buffer: &mut Vec<u8>) -> Result<Option<usize>> {
            Ok(super::methods::copy_into(buffer, self.recv()?))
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
            Ok(super::methods::copy_into(
                buffer,
                self.recv_timeout(timeout)?,
            ))
        }

        /// As [`recv_into`](Self::recv_into), but never blocks.
        ///
        /// # Errors
        ///
        /// As [`try_recv`](Self::try_recv).
        pub fn try_recv_into(&mut self, buffer: &mut Vec<u8>) -> Result<Option<usize>> {
            Ok(super::methods::copy_into(buffer, self.try_recv()?))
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

pub(super) fn copy_into(buffer: &mut Vec<u8>, message: Option<bytes::Bytes>) -> Option<usize> {
    message?[..].clone_into(buffer);
    Some(buffer.len())
}
