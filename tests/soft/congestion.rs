//! A sender that is ahead of its socket.

use std::time::Duration;
use std::{process, thread};

use harness::{Child, Result};
use rdma_cm::{Connector, Error};

use crate::tcp_peer::{bind, config, pair};

harness::tests![
    send_holds_back_long_before_a_deep_queue_is_full,
    a_burst_survives_a_drop_and_an_exit;
    peers: send_and_exit,
];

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
        client.flush().map(|()| client)
    });
    for number in 0..total {
        server.post_recv(server.alloc(LENGTH)?)?;
        assert!(server.get_recv_completion()?.data() == message(number));
    }
    sender.join().unwrap()?;
    Ok(())
}

fn send_and_exit(arguments: &[String]) -> Result<()> {
    let config = config().linger(Duration::from_secs(30));
    let mut endpoint = Connector::resolve(arguments[0].as_str(), &config)?.connect()?;
    let (count, length): (usize, usize) = (arguments[1].parse()?, arguments[2].parse()?);
    (0..count).try_for_each(|number| endpoint.send(&vec![number as u8; length]))?;
    drop(endpoint);
    process::exit(0)
}

fn a_burst_survives_a_drop_and_an_exit() -> Result<()> {
    let listener = bind(&config())?;
    for (count, length) in [(20, 8), (20_000, 8), (3_000, 5_000), (300, 60_000)] {
        let mut command = harness::peer(send_and_exit)?;
        command.arg(listener.local_addr().to_string());
        let mut child = Child::spawn(command.args([count, length].map(|n| n.to_string())))?;
        let mut server = listener.get_request()?.accept()?;
        for number in 0..count {
            server.post_recv(server.alloc(length)?)?;
            // Bytes that it never reads turn its exit into a reset.
            let _ = server.try_send(b"noise");
            assert!(server.get_recv_completion()?.data() == vec![number as u8; length]);
        }
        assert!(child.wait()?.success());
    }
    Ok(())
}
