//! Settings on their way down, and the limits that come back.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::SharedQueue;

/// The part of a `Config` that concerns set-up. A provider ignores what its transport lacks.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    /// `RDMA_PS_UDP` instead of `RDMA_PS_TCP`.
    pub datagram: bool,
    pub source: Option<IpAddr>,
    /// The most requests that are in their handshake or waiting to be taken.
    pub backlog: u32,
    /// Bounds each step that the provider times itself: resolution, and inbound handshakes.
    pub timeout: Duration,
    pub tos: Option<u8>,
    /// 4.096 µs × 2^n.
    pub ack_timeout: Option<u8>,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    /// InfiniBand's code for `min_rnr_timer`.
    pub rnr_timer: u8,
    /// Reads that we may have in flight. The provider clamps it to the device and the peer.
    pub initiator_depth: u8,
    /// Reads that the peer may have in flight, clamped likewise.
    pub responder_resources: u8,
    /// Ask for MPA's CRC.
    pub crc: bool,
    /// The time within which a silent peer must be reported.
    pub keepalive: Option<Duration>,
    /// How long closing may wait for bytes whose sends have completed.
    pub linger: Duration,
}

/// The queues to make. Depths and segments are within the device's capabilities.
pub(crate) struct QueueOptions {
    /// Each completion queue must hold its whole work queue.
    pub send_depth: u32,
    /// With a shared queue this is that queue's depth, and sizes only the completion queue.
    pub recv_depth: u32,
    pub segments: u32,
    /// A wish: the provider lowers it until the device agrees.
    pub inline_size: u32,
    pub solicited_only: bool,
    pub shared: Option<Arc<dyn SharedQueue>>,
}

/// What the queues that were made can take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueLimits {
    /// Up to this many bytes, a request may be `inline`.
    pub inline_size: u32,
    /// The device's message limit or, for datagrams, the MTU.
    pub message_size: u32,
}

/// The most private data that each step can carry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PrivateDataLimits {
    pub connect: usize,
    pub accept: usize,
    pub reject: usize,
}
