//! The methods that a connection shares with its send half. They need `Self: Driver`.

macro_rules! send_methods {
    () => {
        /// Sends one message, after any that were [fed](Self::feed). It blocks only until the
        /// message is sure to leave, which takes credits from a peer that is reading.
        ///
        /// The message goes to the device at once, unless it is part of a
        /// [burst](crate#bursts). It never waits for a later call.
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
            self.submit((&message.into()).into(), None, Core::send)
        }

        /// As [`send`](Self::send), but blocks for at most `timeout`.
        ///
        /// # Errors
        ///
        /// As `send`, and [`Error::TimedOut`].
        pub fn send_timeout(&mut self, message: impl Into<Bytes>, timeout: Duration) -> Result<()> {
            self.submit((&message.into()).into(), Some(timeout), Core::send)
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
            self.try_submit(message.into(), Core::send)
        }

        /// As [`send`](Self::send), for borrowed bytes.
        ///
        /// # Errors
        ///
        /// As `send`.
        #[inline]
        pub fn send_slice(&mut self, message: &[u8]) -> Result<()> {
            self.submit(message.into(), None, Core::send)
        }

        /// As [`send_timeout`](Self::send_timeout), for borrowed bytes.
        ///
        /// # Errors
        ///
        /// As `send_timeout`.
        pub fn send_slice_timeout(&mut self, message: &[u8], timeout: Duration) -> Result<()> {
            self.submit(message.into(), Some(timeout), Core::send)
        }

        /// As [`try_send`](Self::try_send), for borrowed bytes. A message that cannot all go at
        /// once is copied.
        ///
        /// # Errors
        ///
        /// As `try_send`.
        #[inline]
        pub fn try_send_slice(&mut self, message: &[u8]) -> Result<()> {
            self.try_submit(message.into(), Core::send)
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
            self.submit(message.as_ref().into(), None, Core::feed)
        }

        /// As [`feed`](Self::feed), but blocks for at most `timeout`.
        ///
        /// # Errors
        ///
        /// As [`send_timeout`](Self::send_timeout).
        pub fn feed_timeout(&mut self, message: impl AsRef<[u8]>, timeout: Duration) -> Result<()> {
            self.submit(message.as_ref().into(), Some(timeout), Core::feed)
        }

        /// As [`feed`](Self::feed), but never blocks.
        ///
        /// # Errors
        ///
        /// As [`try_send`](Self::try_send).
        #[inline]
        pub fn try_feed(&mut self, message: impl AsRef<[u8]>) -> Result<()> {
            self.try_submit(message.as_ref().into(), Core::feed)
        }

        /// Blocks until the device has every message that was accepted.
        ///
        /// # Errors
        ///
        /// [`Error::Cancelled`], or the connection's error if it ends first.
        pub fn flush(&mut self) -> Result<()> {
            self.block_sending("flushing", None, Core::try_flush)
        }

        /// As [`flush`](Self::flush), but blocks for at most `timeout`.
        ///
        /// # Errors
        ///
        /// As `flush`, and [`Error::TimedOut`], after which the messages are still to go.
        pub fn flush_timeout(&mut self, timeout: Duration) -> Result<()> {
            self.block_sending("flushing", Some(timeout), Core::try_flush)
        }

        /// As [`flush`](Self::flush), but never blocks.
        ///
        /// # Errors
        ///
        /// As `flush`, and [`Error::WouldBlock`].
        pub fn try_flush(&mut self) -> Result<()> {
            self.with_core(|core| core.sending(Core::try_flush))
        }

        /// Flushes, and tells the peer that no message follows: its `recv` then returns `None`.
        /// Receiving goes on. It is fine to call this twice.
        ///
        /// # Errors
        ///
        /// As [`flush`](Self::flush).
        #[doc(alias("shutdown", "rshutdown"))]
        pub fn finish(&mut self) -> Result<()> {
            self.block_sending("finishing", None, Core::try_finish)
        }

        /// As [`finish`](Self::finish), but blocks for at most `timeout`.
        ///
        /// # Errors
        ///
        /// As `finish`, and [`Error::TimedOut`], after which finishing goes on in later calls.
        pub fn finish_timeout(&mut self, timeout: Duration) -> Result<()> {
            self.block_sending("finishing", Some(timeout), Core::try_finish)
        }

        /// As [`finish`](Self::finish), but never blocks.
        ///
        /// # Errors
        ///
        /// As `finish`, and [`Error::WouldBlock`], after which finishing goes on in later calls.
        pub fn try_finish(&mut self) -> Result<()> {
            self.with_core(|core| core.sending(Core::try_finish))
        }

        /// The longest message: the lower of the two sides' limits.
        pub fn max_message_size(&self) -> usize {
            self.inspect(|core| core.session.max_message_size())
        }
    };
}
