//! The methods that an endpoint shares with its send half.

/// Needs `self.send_queue()`, `self.waiter()` and `self.with_queues(..)`.
macro_rules! send_methods {
    () => {
        /// Sends a copy of `bytes` as one message. This is the cheap way for small messages: there
        /// is no buffer to manage and no completion to collect.
        ///
        /// It blocks only while the queue is full of earlier sends, or their copies take over 1 MiB
        /// or all that can be pinned. A failure after it has returned ends the connection.
        ///
        /// # Errors
        ///
        /// - The connection's error, once it has ended.
        /// - [`Error::TooLarge`] past [`max_message_size`](Self::max_message_size).
        /// - [`Error::MemoryLock`] if the copy alone does not fit under `ulimit -l`.
        /// - [`Error::QueueFull`] if only collecting completions can make room.
        /// - [`Error::Cancelled`] if it has to wait while the [canceller](Self::canceller) is set.
        ///
        /// After an error nothing has been sent.
        #[cfg_attr(not(debug_assertions), inline(always))]
        #[doc(alias = "IBV_SEND_INLINE")]
        pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
            self.send_within(bytes, None)
        }

        /// As [`send`](Self::send), but blocks for at most `timeout`.
        ///
        /// # Errors
        ///
        /// As `send`, and [`Error::TimedOut`].
        #[inline]
        pub fn send_timeout(&mut self, bytes: &[u8], timeout: Duration) -> Result<()> {
            self.send_within(bytes, Some(timeout))
        }

        /// As [`send`](Self::send), but never waits for room.
        ///
        /// Any call that posts can block once, for up to 100 ms, if it is a kernel iWARP device's
        /// accepting side that speaks first: iWARP has the client do that. On siw, a client on the
        /// same host that has not yet read the accept gets up to 2 s.
        ///
        /// # Errors
        ///
        /// As `send`. After [`Error::QueueFull`], [`Interest::SEND`] tells when to try again.
        #[cfg_attr(not(debug_assertions), inline(always))]
        pub fn try_send(&mut self, bytes: &[u8]) -> Result<()> {
            let result = self.send_queue().try_send(bytes);
            match result {
                Err(Error::QueueFull) => self.with_queues(|queues| queues.still_full()),
                result => result,
            }
        }

        /// Whether the connection is up, and the next post or [inline](Self::inline_size) send is
        /// sure to find room, however much later it comes. Never blocks.
        #[inline]
        pub fn has_send_room(&mut self) -> bool {
            self.send_queue().has_room()
        }

        /// Posts `payload` as one message, without a copy. The queue owns it until its
        /// [completion](Self::get_send_completion) is collected. Never waits for the peer.
        ///
        /// # Errors
        ///
        /// [`Error::QueueFull`], [`Error::TooLarge`], [`Error::InvalidInput`] for another
        /// domain's buffer, or the connection's error once it has ended. The error holds the
        /// payload.
        #[cfg_attr(not(debug_assertions), inline(always))]
        #[doc(alias("rdma_post_send", "rdma_post_sendv", "ibv_post_send"))]
        pub fn post_send<P: Payload>(&mut self, payload: P) -> Result<WorkId, PostError<P>> {
            self.send_queue().post_send(payload, SendOptions::default())
        }

        /// As [`post_send`](Self::post_send), with immediate data, a solicitation or a route.
        ///
        /// # Errors
        ///
        /// As `post_send`, and [`Error::Unsupported`] for an option that the device lacks.
        #[inline]
        pub fn post_send_with<P: Payload>(
            &mut self,
            payload: P,
            options: SendOptions<'_>,
        ) -> Result<WorkId, PostError<P>> {
            self.send_queue().post_send(payload, options)
        }

        /// Posts an RDMA Write of `payload` to the start of `to`. The peer's program is not told.
        /// Never waits for the peer.
        ///
        /// # Errors
        ///
        /// As [`post_send`](Self::post_send); [`Error::TooLarge`] if the payload is longer than
        /// `to`. A key or range that the peer refuses ends the connection later.
        #[doc(alias("rdma_post_write", "rdma_post_writev"))]
        pub fn post_write<P: Payload>(
            &mut self,
            payload: P,
            to: RemoteSlice,
        ) -> Result<WorkId, PostError<P>> {
            self.post_write_with(payload, to, SendOptions::default())
        }

        /// As [`post_write`](Self::post_write), with immediate data, which does tell the peer.
        ///
        /// # Errors
        ///
        /// As `post_write`, and [`Error::Unsupported`] for an option that the device lacks.
        pub fn post_write_with<P: Payload>(
            &mut self,
            payload: P,
            to: RemoteSlice,
            options: SendOptions<'_>,
        ) -> Result<WorkId, PostError<P>> {
            self.send_queue().post_write(payload, to, options)
        }

        /// Posts an RDMA Read of all of `from`, which replaces the content of `buffer`. Never waits
        /// for the peer.
        ///
        /// Read at least one byte unless the peer's device
        /// [answers empty Reads](crate::Capabilities::answers_empty_reads).
        ///
        /// # Errors
        ///
        /// As [`post_send`](Self::post_send); [`Error::TooLarge`] if `from` is longer than the
        /// buffer's capacity, and [`Error::InvalidInput`] if the Read depth is 0. A key or range
        /// that the peer refuses ends the connection later.
        #[doc(alias("rdma_post_read", "rdma_post_readv"))]
        pub fn post_read(
            &mut self,
            buffer: Buffer,
            from: RemoteSlice,
        ) -> Result<WorkId, PostError<Buffer>> {
            self.send_queue().post_read(buffer, from)
        }

        /// Posts an atomic that stores `new` in the first 8 bytes of `at` if they hold `expected`.
        /// The completion has the [previous value](SendCompletion::previous_value). Never waits
        /// for the peer.
        ///
        /// # Errors
        ///
        /// As [`post_read`](Self::post_read); [`Error::Unsupported`] on a device without atomics,
        /// and [`Error::InvalidInput`] if `at` is too short or not aligned to 8.
        #[doc(alias = "IBV_WR_ATOMIC_CMP_AND_SWP")]
        pub fn post_compare_swap(
            &mut self,
            at: RemoteSlice,
            expected: u64,
            new: u64,
        ) -> Result<WorkId> {
            self.send_queue()
                .post_atomic(at, |at| Operation::CompareSwap { at, expected, new })
        }

        /// Posts an atomic that adds `add`, wrapping, to the first 8 bytes of `at`. Never waits
        /// for the peer.
        ///
        /// # Errors
        ///
        /// As [`post_compare_swap`](Self::post_compare_swap).
        #[doc(alias = "IBV_WR_ATOMIC_FETCH_AND_ADD")]
        pub fn post_fetch_add(&mut self, at: RemoteSlice, add: u64) -> Result<WorkId> {
            self.send_queue()
                .post_atomic(at, |at| Operation::FetchAdd { at, add })
        }

        /// Blocks until the oldest posted Send, Write, Read or atomic completes. One that is
        /// already there costs no system call.
        ///
        /// # Errors
        ///
        /// - The connection's final error, such as [`Error::Failed`], once every completion
        ///   before it has been returned, and on every call from then on.
        /// - [`Error::NothingPosted`] if nothing is posted. [`send`](Self::send) does not count.
        /// - [`Error::Cancelled`] while the [canceller](Self::canceller) is set.
        #[cfg_attr(not(debug_assertions), inline(always))]
        #[doc(alias = "rdma_get_send_comp")]
        pub fn get_send_completion(&mut self) -> Result<SendCompletion> {
            self.await_send(None)?;
            Ok(self.send_queue().take())
        }

        /// Blocks until the oldest posted request completes or `timeout` passes.
        ///
        /// # Errors
        ///
        /// As [`get_send_completion`](Self::get_send_completion), and [`Error::TimedOut`], after
        /// which the request is still posted.
        #[cfg_attr(not(debug_assertions), inline(always))]
        pub fn get_send_completion_timeout(&mut self, timeout: Duration) -> Result<SendCompletion> {
            self.await_send(Some(timeout))?;
            Ok(self.send_queue().take())
        }

        /// Returns the oldest posted request's completion if it is there. Never blocks.
        ///
        /// # Errors
        ///
        /// The connection's final error. A loop of these notices the peer leaving within 10 ms.
        #[cfg_attr(not(debug_assertions), inline(always))]
        pub fn try_get_send_completion(&mut self) -> Result<Option<SendCompletion>> {
            let found = self.send_queue().poll();
            let ready = found == Readiness::Ready
                || self.with_queues(|queues| {
                    queues.recheck(Goal::SendCompletion, found == Readiness::Finished)
                })?;
            Ok(ready.then(|| self.send_queue().take()))
        }

        /// Blocks until a request completes, then appends its completion and any others that are
        /// there, up to `max` in all. Returns how many; that is 0 only if `max` is.
        ///
        /// # Errors
        ///
        /// As [`get_send_completion_timeout`](Self::get_send_completion_timeout). An error
        /// appends nothing; one that follows some completions is left for the next call.
        pub fn get_send_completions(
            &mut self,
            into: &mut Vec<SendCompletion>,
            max: usize,
            timeout: Option<Duration>,
        ) -> Result<usize> {
            if max == 0 {
                return Ok(0);
            }
            self.await_send(timeout)?;
            Ok(self.send_queue().take_many(into, max))
        }

        /// Blocks until everything sent or posted so far has completed. Completions stay there to
        /// be collected.
        ///
        /// # Errors
        ///
        /// [`Error::Cancelled`], or the connection's error if it ends first.
        pub fn flush(&mut self) -> Result<()> {
            self.with_queues(|queues| queues.flush(Goal::SendProgress, None))
        }

        /// As [`flush`](Self::flush), but blocks for at most `timeout`.
        ///
        /// # Errors
        ///
        /// As `flush`, and [`Error::TimedOut`].
        pub fn flush_timeout(&mut self, timeout: Duration) -> Result<()> {
            self.with_queues(|queues| queues.flush(Goal::SendProgress, Some(timeout)))
        }

        /// Whether everything sent or posted so far has completed. Never blocks. After `false`,
        /// [`Interest::SEND`] tells when to ask again.
        ///
        /// # Errors
        ///
        /// The connection's error, if it ended first.
        pub fn try_flush(&mut self) -> Result<bool> {
            self.with_queues(|queues| queues.try_flush())
        }

        /// Gives posted sends up to [`Config::linger`](crate::Config::linger) to finish, then ends
        /// the connection for both halves. It does not wait for the peer's program. Messages that
        /// had arrived can still be collected.
        ///
        /// It is fine to call this twice, or after the peer has left.
        ///
        /// # Errors
        ///
        /// [`Error::TimedOut`] if sends were still unfinished, or [`Error::Failed`] if one of them
        /// failed. The connection has ended either way.
        #[doc(alias = "rdma_disconnect")]
        pub fn disconnect(&mut self) -> Result<()> {
            self.with_queues(|queues| queues.disconnect())
        }

        /// As [`disconnect`](Self::disconnect), but never blocks. After `false`, sleep on
        /// [`as_fd`](Self::as_fd) and call this again; it needs no `prepare_to_wait`. After `true`
        /// or an error the connection has ended, and dropping it does not block.
        ///
        /// # Errors
        ///
        /// As `disconnect`. The linger time runs from the first call.
        pub fn try_disconnect(&mut self) -> Result<bool> {
            self.with_queues(|queues| queues.try_disconnect())
        }

        /// Up to this many bytes, a message travels inside its request.
        pub fn inline_size(&self) -> usize {
            self.waiter().connection.limits.inline_size as usize
        }

        /// The longest message, Read or Write. For a datagram endpoint that is the path's MTU.
        pub fn max_message_size(&self) -> usize {
            self.waiter().connection.limits.message_size as usize
        }

        #[inline(always)]
        fn send_within(&mut self, bytes: &[u8], timeout: Option<Duration>) -> Result<()> {
            let result = self.send_queue().try_send(bytes);
            match result {
                Err(Error::QueueFull) => {
                    self.with_queues(|queues| queues.send_when_room(bytes, timeout))
                }
                result => result,
            }
        }

        #[inline(always)]
        fn await_send(&mut self, timeout: Option<Duration>) -> Result<()> {
            self.waiter().check_cancelled()?;
            let found = self.send_queue().poll();
            match found {
                Readiness::Ready => Ok(()),
                _ => self
                    .with_queues(|queues| queues.await_completion(Goal::SendCompletion, timeout)),
            }
        }
    };
}
