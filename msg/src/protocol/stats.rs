//! What a connection counts.

/// A connection's counters.
///
/// ```
#[doc = connected!()]
/// client.send("ping")?;
/// assert_eq!(client.stats().bytes_sent, 4);
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Messages that a send or feed has accepted.
    pub messages_sent: u64,
    /// The bytes in them.
    pub bytes_sent: u64,
    /// Messages that a receive has returned.
    pub messages_received: u64,
    /// The bytes in them.
    pub bytes_received: u64,
    /// RDMA Sends, including those that only grant credits.
    pub frames_sent: u64,
    /// The peer's Sends that have been read.
    pub frames_received: u64,
    /// How often sending had to stop until the peer granted more credits.
    pub credit_stalls: u64,
    /// The memory that is registered now. The soft provider does not really pin it.
    pub pinned_bytes: usize,
}
