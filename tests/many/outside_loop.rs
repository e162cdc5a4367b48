//! An endpoint's descriptor in someone else's epoll set.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::thread;
use std::time::Duration;

use harness::{Result, assert_error, example};
use rdma_cm::{Config, Endpoint, Error};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use crate::support::*;

harness::tests![
    a_loop_that_watches_by_level_leaves_no_message_waiting,
    a_loop_that_watches_by_edge_leaves_no_message_waiting,
    try_disconnect_delivers_the_last_messages,
    the_mio_example_echoes,
];

fn watch(endpoint: &Endpoint, how: EventFlags) -> Result<OwnedFd> {
    let set = epoll::create(CreateFlags::CLOEXEC)?;
    epoll::add(&set, endpoint.as_fd()?, EventData::new_u64(0), how)?;
    Ok(set)
}

/// Whether the descriptor became ready.
fn sleep(set: &OwnedFd, timeout: Option<Duration>) -> Result<bool> {
    let (mut event, timeout) = (
        [MaybeUninit::uninit()],
        timeout.map(|t| t.try_into().unwrap()),
    );
    Ok(!epoll::wait(set, &mut event, timeout.as_ref())?.0.is_empty())
}

/// The client waits for every echo and the loop has no timeout, so a missed message is a hang.
fn leaves_no_message_waiting(how: EventFlags) -> Result<()> {
    const ROUNDS: usize = 300;
    let burst = |round| 1 + round * 7 % RECEIVES;
    let (mut client, mut server) = pair()?;
    let set = watch(&server, how)?;
    round_trip_by_hand(&mut client, &mut server)?;
    while !server.prepare_to_wait()? || sleep(&set, Some(Duration::from_millis(20)))? {}

    let client = thread::spawn(move || {
        for round in 0..ROUNDS {
            (0..burst(round)).try_for_each(|index| client.send(&[index as u8]))?;
            (0..burst(round)).try_for_each(|index| expect(&mut client, &[index as u8]))?;
        }
        client.disconnect()
    });
    let mut echoed = 0;
    let end = loop {
        match server.prepare_to_wait() {
            Ok(true) => assert!(sleep(&set, None)?),
            // Taking just one leaves the others for `prepare_to_wait` to notice.
            Ok(false) => {
                if let Ok(Some(message)) = server.try_get_recv_completion() {
                    let bytes = message.data().to_vec();
                    server.post_recv(message.into_buffer())?;
                    server.send(&bytes)?;
                    echoed += 1;
                }
            }
            Err(error) => break error,
        }
    };
    assert!(matches!(end, Error::Disconnected), "{end}");
    assert_eq!(echoed, (0..ROUNDS).map(burst).sum::<usize>());
    Ok(client.join().unwrap()?)
}

fn round_trip_by_hand(client: &mut Endpoint, server: &mut Endpoint) -> Result<()> {
    client.send(b"ping")?;
    expect(server, b"ping")?;
    server.send(b"pong")?;
    Ok(expect(client, b"pong")?)
}

fn a_loop_that_watches_by_level_leaves_no_message_waiting() -> Result<()> {
    leaves_no_message_waiting(EventFlags::IN)
}

fn a_loop_that_watches_by_edge_leaves_no_message_waiting() -> Result<()> {
    leaves_no_message_waiting(EventFlags::IN | EventFlags::ET)
}

fn try_disconnect_delivers_the_last_messages() -> Result<()> {
    const LENGTH: usize = 256 << 10;
    let config = Config::default().linger(Duration::from_secs(50));
    let (mut client, mut server) = harness::pair(&config, 8, LENGTH)?;
    let set = watch(&client, EventFlags::IN | EventFlags::ET)?;
    for number in 0..8 {
        let mut buffer = client.alloc(LENGTH)?;
        buffer.extend_from_slice(&[number; LENGTH])?;
        client.post_send(buffer)?;
    }
    while !client.try_disconnect()? {
        sleep(&set, None)?;
    }
    assert!(client.try_disconnect()?);
    drop(client);
    (0..8).try_for_each(|number| expect(&mut server, &[number; LENGTH]))?;
    assert_error!(server.get_recv_completion(), Error::Disconnected);
    Ok(())
}

fn the_mio_example_echoes() -> Result<()> {
    let output = example("mio_echo")?.output()?;
    assert!(output.status.success(), "{output:?}");
    assert_eq!(output.stdout, b"4 clients got all their messages back\n");
    Ok(())
}
