//! The methods that an endpoint and both its halves have.

/// Needs `self.waiter()` and `self.waiter_mut()`.
macro_rules! common_methods {
    () => {
        /// Takes an empty buffer from the connection's domain: see [`Domain::alloc`](crate::Domain::alloc).
        ///
        /// # Errors
        ///
        /// [`Error::MemoryLock`](crate::Error::MemoryLock) past `ulimit -l`.
        #[inline]
        pub fn alloc(&self, capacity: usize) -> crate::Result<crate::Buffer> {
            self.domain().alloc(capacity)
        }

        /// The domain whose memory this connection can use.
        #[inline]
        pub fn domain(&self) -> &crate::Domain {
            &self.waiter().connection.domain
        }

        /// The device that carries the connection.
        pub fn device(&self) -> &crate::Device {
            self.domain().device()
        }

        /// This side's address.
        #[doc(alias("rdma_get_local_addr", "rdma_get_src_port"))]
        pub fn local_addr(&self) -> std::net::SocketAddr {
            self.waiter().connection.link().local_addr()
        }

        /// The peer's address.
        #[doc(alias("rdma_get_peer_addr", "rdma_get_dst_port"))]
        pub fn peer_addr(&self) -> std::net::SocketAddr {
            self.waiter().connection.link().peer_addr()
        }

        /// A handle that stops this value's waits from another thread: the one that was
        /// [configured](crate::Config::canceller) or [set](Self::set_canceller), or a new one.
        ///
        /// # Errors
        ///
        /// [`Error::Os`](crate::Error::Os) if the process has run out of descriptors.
        pub fn canceller(&mut self) -> crate::Result<crate::Canceller> {
            self.waiter_mut().canceller()
        }

        /// Lets `canceller`, and no other, stop this value's waits.
        pub fn set_canceller(&mut self, canceller: Option<crate::Canceller>) {
            self.waiter_mut().canceller = canceller;
        }

        /// One descriptor for an outside event loop, made on first use and the same ever after.
        ///
        /// Watch it for reading, by level or by edge, and never read it. Sleep on it only after
        /// [`prepare_to_wait`](Self::prepare_to_wait) has returned `true`. It covers completions,
        /// the end of the connection and keepalive, so the loop needs no timeout.
        ///
        /// # Errors
        ///
        /// [`Error::Os`](crate::Error::Os) if the process has run out of descriptors.
        #[doc(alias("ibv_comp_channel", "rdma_event_channel"))]
        pub fn as_fd(&self) -> crate::Result<std::os::fd::BorrowedFd<'_>> {
            self.waiter().fd()
        }

        /// Ends the connection at once, for both halves. Sends that have not finished may be
        /// lost. Neither this nor the drop that follows blocks.
        pub fn abort(&mut self) {
            self.waiter().connection.close(std::time::Duration::ZERO);
        }
    };
}
