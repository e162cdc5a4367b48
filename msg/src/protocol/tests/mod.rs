//! The protocol, between two simulated ends.

mod behaviour;
mod bytes_on_the_wire;
mod properties;

use super::simulation::{End, Limits, pair};

/// Two ends with no shortage of anything, after the client's first frame has arrived.
fn connected(max_message_size: u32, backlog: usize) -> [End; 2] {
    let mut ends = pair([Limits::AMPLE; 2], max_message_size, backlog);
    settle(&mut ends);
    ends
}

/// Lets both ends read and answer until no frame is left.
fn settle(ends: &mut [End; 2]) {
    for _ in 0..100_000 {
        ends.iter_mut().for_each(End::advance);
        if !(ends[0].link.deliver() | ends[1].link.deliver()) {
            return;
        }
    }
    panic!("the ends never stop talking");
}

/// Sends `message` while both ends keep reading.
fn send(ends: &mut [End; 2], from: usize, message: &[u8]) {
    let mut message = message.into();
    while ends[from].send(&mut message).is_err() {
        let before = ends[from].stats.frames_received;
        settle(ends);
        assert!(ends[from].stats.frames_received > before, "it is stuck");
    }
    settle(ends);
}
