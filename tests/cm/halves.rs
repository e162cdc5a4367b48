//! An endpoint split between two threads.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use harness::{Result, Sleeper, assert_error, pair};
use rdma_cm::{Config, Endpoint, Error, Spin};

use crate::fixtures::{expect, holding, pattern, scaled, small_pair};

harness::tests![
    four_threads_stream_both_ways,
    a_sleeping_receiver_does_not_hold_up_the_sender,
    the_peer_leaving_wakes_both,
    ending_one_half_wakes_the_other,
    the_connection_lasts_until_both_are_dropped,
];

fn four_threads_stream_both_ways() -> Result<()> {
    const WINDOW: usize = 16;
    let count = scaled(5000, 300) as usize;
    let message = |number| pattern(number, (number * 997) % 9000);
    let plain = Config::default().send_depth(4).spin(Spin::Never);
    // With keepalive the halves share the send queue.
    for config in [plain.clone(), plain.keepalive(Duration::from_secs(5))] {
        let (client, server) = pair(&config, WINDOW, 9000)?;
        let (client, server) = (client.split(), server.split());
        let (mut senders, mut receivers) = ([client.0, server.0], [server.1, client.1]);
        thread::scope(|scope| {
            for (sender, receiver) in senders.iter_mut().zip(&mut receivers) {
                // iWARP devices must never be sent more than is posted.
                let (spend, refund) = mpsc::sync_channel(WINDOW);
                scope.spawn(move || {
                    for number in 0..count {
                        spend.send(()).unwrap();
                        if number % 3 == 0 {
                            let buffer = holding(sender.domain(), &message(number)).unwrap();
                            sender.flush().unwrap();
                            let id = sender.post_send(buffer).unwrap();
                            assert_eq!(sender.get_send_completion().unwrap().id(), id);
                        } else {
                            sender.send(&message(number)).unwrap();
                        }
                    }
                    assert_eq!(sender.stats().messages, count as u64);
                });
                scope.spawn(move || {
                    for number in 0..count {
                        let received = receiver.get_recv_completion().unwrap();
                        assert!(received.data() == message(number));
                        receiver.post_recv(received.into_buffer()).unwrap();
                        refund.recv().unwrap();
                    }
                    assert_eq!(receiver.stats().messages, count as u64);
                });
            }
        });
    }
    Ok(())
}

fn a_sleeping_receiver_does_not_hold_up_the_sender() -> Result<()> {
    let (client, mut server) = small_pair()?;
    let (mut sender, mut receiver) = client.split();
    let reply = Sleeper::spawn(move || receiver.get_recv_completion())?;
    sender.post_send(holding(sender.domain(), b"ping")?)?;
    sender.get_send_completion()?;
    expect(&mut server, b"ping")?;
    server.send(b"pong")?;
    assert_eq!(reply.join()?.data(), b"pong");
    Ok(())
}

fn the_peer_leaving_wakes_both() -> Result<()> {
    for _ in 0..5 {
        let (client, server) = small_pair()?;
        let (mut sender, mut receiver) = server.split();
        let sending = Sleeper::spawn(move || sender.wait(None))?;
        let receiving = Sleeper::spawn(move || receiver.get_recv_completion())?;
        drop(client);
        assert_error!(sending.join(), Error::Disconnected);
        assert_error!(receiving.join(), Error::Disconnected);
    }
    Ok(())
}

fn ending_one_half_wakes_the_other() -> Result<()> {
    let told = |mut peer: Endpoint| assert_error!(peer.get_recv_completion(), Error::Disconnected);

    let (client, server) = small_pair()?;
    let (mut sender, mut receiver) = client.split();
    let receiving = Sleeper::spawn(move || receiver.get_recv_completion())?;
    sender.disconnect()?;
    assert_error!(receiving.join(), Error::Closed);
    told(server);

    let (client, server) = small_pair()?;
    let (mut sender, mut receiver) = client.split();
    let sending = Sleeper::spawn(move || sender.wait(None))?;
    receiver.abort();
    assert_error!(sending.join(), Error::Closed);
    told(server);
    Ok(())
}

fn the_connection_lasts_until_both_are_dropped() -> Result<()> {
    let (client, mut server) = small_pair()?;
    let (mut sender, mut receiver) = client.split();
    sender.send(b"ping")?;
    drop(sender);
    expect(&mut server, b"ping")?;
    server.send(b"pong")?;
    assert_eq!(receiver.get_recv_completion()?.data(), b"pong");
    drop(receiver);
    assert_error!(server.get_recv_completion(), Error::Disconnected);

    let (client, mut server) = small_pair()?;
    let (mut sender, receiver) = client.split();
    drop(receiver);
    sender.send(b"last")?;
    drop(sender);
    expect(&mut server, b"last")?;
    assert_error!(server.get_recv_completion(), Error::Disconnected);
    Ok(())
}
