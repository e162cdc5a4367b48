//! The methods that an endpoint shares with its receive half.

/// Needs `self.recv_queue()`, `self.waiter()` and `self.with_queues(..)`.
macro_rules! recv_methods {
    () => {
        /// Posts `buffer` for the next message, which may fill its whole capacity. Never blocks.
        ///
        /// Post before the peer sends: iWARP cards and siw end the connection when a message
        /// finds no receive. Posting goes on succeeding after the peer has left, until the last
        /// message has been collected.
        ///
        /// # Errors
        ///
        /// [`Error::QueueFull`], [`Error::InvalidInput`] for another domain's buffer, or the
        /// connection's final error. The error holds the buffer.
        #[cfg_attr(not(debug_assertions), inline(always))]
        #[doc(alias("rdma_post_recv", "ibv_post_recv"))]
        pub fn post_recv(&mut self, buffer: Buffer) -> Result<WorkId, PostError<Buffer>> {
            self.recv_queue().post_one(buffer)
        }

        /// Posts one receive that fills `buffers` in turn. Never blocks.
        ///
        /// # Errors
        ///
        /// As [`post_recv`](Self::post_recv), and [`Error::TooLarge`] for more buffers than
        /// [`Config::max_segments`](crate::Config::max_segments). A datagram endpoint or a shared
        /// receive queue takes only one.
        #[doc(alias = "rdma_post_recvv")]
        pub fn post_recv_scattered(
            &mut self,
            buffers: Vec<Buffer>,
        ) -> Result<WorkId, PostError<Vec<Buffer>>> {
            Sink::post_many(buffers, |sink| self.recv_queue().post(sink))
        }

        /// Blocks until the next message arrives. One that is already there costs no system call.
        ///
        /// # Errors
        ///
        /// - The connection's final error, such as [`Error::Disconnected`], once every message
        ///   before it has been returned, and on every call from then on.
        /// - [`Error::NothingPosted`] if no receive is posted.
        /// - [`Error::Cancelled`] while the [canceller](Self::canceller) is set.
        #[cfg_attr(not(debug_assertions), inline(always))]
        #[doc(alias = "rdma_get_recv_comp")]
        pub fn get_recv_completion(&mut self) -> Result<RecvCompletion> {
            self.await_receive(None)?;
            Ok(self.recv_queue().take())
        }

        /// Blocks until the next message arrives or `timeout` passes.
        ///
        /// # Errors
        ///
        /// As [`get_recv_completion`](Self::get_recv_completion), and [`Error::TimedOut`], after
        /// which the receive is still posted.
        #[cfg_attr(not(debug_assertions), inline(always))]
        pub fn get_recv_completion_timeout(&mut self, timeout: Duration) -> Result<RecvCompletion> {
            self.await_receive(Some(timeout))?;
            Ok(self.recv_queue().take())
        }

        /// Returns the next message if it has arrived. Never blocks.
        ///
        /// # Errors
        ///
        /// The connection's final error. A loop of these notices the peer leaving within 10 ms.
        #[cfg_attr(not(debug_assertions), inline(always))]
        #[doc(alias = "ibv_poll_cq")]
        pub fn try_get_recv_completion(&mut self) -> Result<Option<RecvCompletion>> {
            let found = self.recv_queue().poll();
            let ready = found == Readiness::Ready
                || self.with_queues(|queues| {
                    queues.recheck(Goal::Receive, found == Readiness::Finished)
                })?;
            Ok(ready.then(|| self.recv_queue().take()))
        }

        /// Blocks until a message arrives, then appends it and any others that have arrived, up to
        /// `max` in all. Returns how many; that is 0 only if `max` is.
        ///
        /// # Errors
        ///
        /// As [`get_recv_completion_timeout`](Self::get_recv_completion_timeout). An error
        /// appends nothing; one that follows some messages is left for the next call.
        pub fn get_recv_completions(
            &mut self,
            into: &mut Vec<RecvCompletion>,
            max: usize,
            timeout: Option<Duration>,
        ) -> Result<usize> {
            if max == 0 {
                return Ok(0);
            }
            self.await_receive(timeout)?;
            let (queue, before) = (self.recv_queue(), into.len());
            into.push(queue.take());
            while into.len() - before < max
                && !queue.cq.is_drained()
                && queue.poll() == Readiness::Ready
            {
                into.push(queue.take());
            }
            Ok(into.len() - before)
        }

        /// The way back to the sender of `datagram`, for [`SendOptions::route`](crate::SendOptions::route).
        /// Making one takes a system call, so keep it for as long as you answer that sender.
        ///
        /// # Errors
        ///
        /// [`Error::InvalidInput`] if it is not one of this endpoint's datagrams.
        #[doc(alias = "ibv_create_ah_from_wc")]
        pub fn route_to_sender(&mut self, datagram: &RecvCompletion) -> Result<crate::Route> {
            self.recv_queue().route_to_sender(datagram)
        }

        #[inline(always)]
        fn await_receive(&mut self, timeout: Option<Duration>) -> Result<()> {
            self.waiter().check_cancelled()?;
            match self.recv_queue().poll() {
                Readiness::Ready => Ok(()),
                _ => self.with_queues(|queues| queues.await_completion(Goal::Receive, timeout)),
            }
        }
    };
}
