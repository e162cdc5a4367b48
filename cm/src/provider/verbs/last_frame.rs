//! Keeps siw from losing a connection's last frames.
//!
//! A send completes once TCP has it. If the socket is closed before the peer has it too, anything
//! that the peer sends draws a reset, which discards it. TCP may also join it to the FIN, and siw
//! starts to shut down for a FIN before it reads what came with it.

use std::net::SocketAddr;
use std::sync::OnceLock;

use super::queue_pair::QueuePair;
use super::tcp;
use crate::provider::Operation;

/// TCP delays its acknowledgement by 40 ms or more, unless this many short segments have come.
const SEGMENTS_PER_ACK: usize = 2;

/// Where in TCP's stream the last frame ends, once someone has asked.
#[derive(Default)]
pub(super) struct LastFrame(OnceLock<u64>);

impl LastFrame {
    /// Whether the peer's host has acknowledged it. The send queue must be empty.
    pub(super) fn has_arrived(
        &self,
        queues: &QueuePair,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> bool {
        let Some(ours) = tcp::inspect(local, peer).filter(|ours| ours.unacknowledged > 0) else {
            return true;
        };
        let end = self.0.get_or_init(|| {
            for _ in 0..SEGMENTS_PER_ACK {
                queues.post_empty(Operation::EMPTY_WRITE, false).ok();
            }
            ours.acknowledged + u64::from(ours.unacknowledged)
        });
        ours.acknowledged >= *end
    }
}
