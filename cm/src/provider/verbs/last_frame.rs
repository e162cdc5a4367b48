//! Keeps siw from losing a connection's last frames.
//!
//! A send completes once TCP has it. If the socket is closed before the peer has it too, anything
//! that the peer sends draws a reset, which discards it. TCP may also join it to the FIN, and siw
//! starts to shut down for a FIN before it reads what came with it.

use std::net::SocketAddr;
use std::sync::Mutex;

use super::queue_pair::QueuePair;
use super::tcp;
use crate::os::lock;
use crate::provider::Operation;

/// TCP delays its acknowledgement by 40 ms or more, unless this many short segments have come.
const SEGMENTS_PER_ACK: usize = 2;

/// How many messages had gone when someone last asked, and where in TCP's stream they end.
#[derive(Default)]
pub(super) struct LastFrame(Mutex<Option<(u64, u64)>>);

impl LastFrame {
    /// Whether the peer's host has acknowledged all `messages`. The send queue must be empty.
    pub(super) fn has_arrived(
        &self,
        messages: u64,
        queues: &QueuePair,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> bool {
        let Some(ours) = tcp::inspect(local, peer).filter(|ours| ours.unacknowledged > 0) else {
            return true;
        };
        let mut mark = lock(&self.0);
        match *mark {
            Some((marked, end)) if marked == messages => return ours.acknowledged >= end,
            Some(_) => {}
            // Only once, since nothing counts the slots that they take.
            None => (0..SEGMENTS_PER_ACK).for_each(|_| {
                queues.post_empty(Operation::EMPTY_WRITE, false).ok();
            }),
        }
        *mark = Some((messages, ours.acknowledged + u64::from(ours.unacknowledged)));
        false
    }
}
