//! What a device is and what it can do.

use std::fmt;

/// The protocol that a device speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// InfiniBand.
    InfiniBand,
    /// InfiniBand's transport over Ethernet. Soft-RoCE (rxe) is one.
    Roce,
    /// RDMA over TCP. Soft-iWARP (siw) and the soft provider speak it.
    Iwarp,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::Roce => "RoCE",
            Self::Iwarp => "iWARP",
        })
    }
}

/// A device's features and limits.
///
/// A feature that is `false` here gives [`Error::Unsupported`](crate::Error::Unsupported).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_device_attr")]
pub struct Capabilities {
    /// Sends and Writes can carry 32 bits of immediate data.
    pub immediate_data: bool,
    /// Compare-and-swap and fetch-and-add.
    pub atomics: bool,
    /// A wait can sleep through all but solicited messages.
    pub solicited_only_waits: bool,
    /// Connections can share a receive queue.
    pub shared_receive_queues: bool,
    /// Unreliable datagram endpoints.
    pub datagrams: bool,
    /// A peer can safely post a Read of no bytes to this device. siw answers one that finds it
    /// transmitting with the bytes of an earlier request, which ends the connection.
    pub answers_empty_reads: bool,
    /// Registered memory is pinned, and counts against `ulimit -l`.
    pub pins_memory: bool,
    /// The most requests in one queue.
    pub max_queue_depth: u32,
    /// The most buffers in one gathered send or scattered receive.
    pub max_segments: u32,
    /// The most RDMA Reads and atomics in flight in each direction.
    pub max_read_depth: u8,
    /// The longest message, Read or Write, in bytes.
    pub max_message_size: u32,
    /// The sink of an RDMA Read must be open to remote writes, as on iWARP cards.
    pub(crate) read_sink_is_remote: bool,
    /// The provider honours [`Options::keepalive`](super::Options) itself, so needs no probes.
    pub(crate) detects_silence: bool,
    /// The device is software that transmits from kernel threads, which need a core: rxe.
    pub(crate) runs_in_kernel_threads: bool,
    /// A receive that is posted after the queue pair has failed is never flushed, and no event
    /// reports the failure: rxe.
    pub(crate) strands_receives: bool,
    /// A flushed receive does not wake a solicited-only wait, as it should: rxe.
    pub(crate) flushes_unsolicited: bool,
    /// Nothing succeeds after [`Link::disconnect`](super::Link::disconnect) has returned, and a
    /// send that was posted after the peer left is never flushed: siw.
    pub(crate) flushes_at_once: bool,
    /// [`Link::connect`](super::Link::connect) can block for as long as a TCP connect.
    pub(crate) connect_blocks: bool,
}
