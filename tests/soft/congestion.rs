//! A sender that is ahead of its socket.

use std::thread;

use harness::Result;
use rdma_cm::Error;

use crate::tcp_peer::{config, pair};

harness::tests![send_holds_back_long_before_a_deep_queue_is_full];

fn send_holds_back_long_before_a_deep_queue_is_full() -> Result<()> {
    const DEPTH: u32 = 2048;
    const LENGTH: usize = 60_000;
    let message = |number: u32| vec![number as u8; LENGTH];
    let (mut client, mut server) = pair(&config().send_depth(DEPTH))?;
    let mut taken = 0;
    loop {
        match client.try_send(&message(taken)) {
            Err(Error::QueueFull) => break,
            outcome => outcome?,
        }
        taken += 1;
    }
    // The sockets hold some megabytes too.
    assert!(taken < DEPTH / 2, "it took {taken} messages");

    let total = taken + 200;
    let sender = thread::spawn(move || {
        (taken..total).try_for_each(|number| client.send(&message(number)))?;
        client.flush(None).map(|()| client)
    });
    for number in 0..total {
        server.post_recv(server.alloc(LENGTH)?)?;
        assert!(server.get_recv_completion()?.data() == message(number));
    }
    sender.join().unwrap()?;
    Ok(())
}
