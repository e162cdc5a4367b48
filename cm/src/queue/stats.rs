//! Counters.

/// The counters of both queues, from [`Endpoint::stats`](crate::Endpoint::stats).
///
/// ```
#[doc = connected!()]
/// client.send(b"ping")?;
/// let sent = client.stats().send;
/// assert_eq!((sent.messages, sent.bytes), (1, 4));
/// # Ok::<(), rdma_cm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The send queue's.
    pub send: QueueStats,
    /// The receive queue's.
    pub recv: QueueStats,
}

/// What one queue has done since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// Requests posted to the send queue, or messages taken from the receive queue.
    pub messages: u64,
    /// Calls of `ibv_poll_cq`.
    pub polls: u64,
    /// Calls of `ibv_req_notify_cq`. Never more than `events` plus one.
    pub arms: u64,
    /// Completion events read and acknowledged.
    pub events: u64,
    /// Events that had nothing for the caller behind them.
    pub empty_wakeups: u64,
    /// Times that a wait for this queue went to sleep.
    pub sleeps: u64,
    /// The bytes in the messages.
    pub bytes: u64,
}
