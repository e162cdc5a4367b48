//! Frames on an [`rdma_cm::Endpoint`], and the memory for them.

mod budget;
mod device;
mod memory;
mod pool;

pub(crate) use device::DeviceLink;
pub(crate) use memory::Reserve;

use crate::Config;
use crate::protocol::MAX_CREDITS;

/// With the two slots that rdma-cm adds, this fits rxe's queues of 127 and siw's of 128.
const SEND_DEPTH: u32 = 125;

/// The user's settings for the transport, and those that the protocol depends on.
pub(crate) fn settings(config: &Config) -> rdma_cm::Config {
    let settings = (config.transport.clone())
        .send_depth(SEND_DEPTH)
        .recv_depth(MAX_CREDITS.into())
        .max_segments(2)
        // One Read for keepalive, and one for closing.
        .initiator_depth(2)
        .responder_resources(2)
        .datagram(false)
        .shared_receive_queue(None)
        .solicited_only(false);
    match &config.canceller {
        Some(canceller) => settings.canceller(canceller),
        None => settings,
    }
}
