//! Timeouts, cancelling, and outside event loops.

use std::time::Duration;

use harness::{Result, assert_error};
use rdma_msg::{Config, Connection, Error, Interest};

use crate::support::*;

harness::tests![
    a_timed_out_recv_loses_nothing,
    a_timed_out_send_delivers_no_part,
    a_cancelled_send_delivers_no_part,
    a_canceller_stops_a_recv_and_the_connection_goes_on,
    try_send_is_all_or_nothing,
    the_other_timed_forms_time_out_and_then_go_on,
    one_outside_loop_drives_both_ends,
    a_loop_that_takes_no_input_pauses_the_peer_and_sleeps,
];

fn a_timed_out_recv_loses_nothing() -> Result<()> {
    let (mut client, mut server) = pair()?;
    assert_error!(server.try_recv(), Error::WouldBlock);
    assert_error!(server.recv_timeout(Duration::ZERO), Error::TimedOut { .. });
    // Only the start goes until the client is called again.
    client.try_send(&pattern(1, MIB))?;
    assert_error!(server.recv_timeout(BRIEFLY), Error::TimedOut { .. });
    let client = spawn(move || Ok(client.close()?));
    assert!(server.recv_timeout(Duration::MAX)? == Some(pattern(1, MIB)));
    client.join()
}

fn only_the_next_message_arrives(mut client: Connection, mut server: Connection) -> Result<()> {
    assert!(client.stats().frames_sent > 2, "a part had gone");
    let client = spawn(move || {
        Ok(client
            .send(pattern(2, 9000))
            .and_then(|()| client.close())?)
    });
    assert!(next(&mut server)? == pattern(2, 9000));
    assert_eq!(server.recv()?, None);
    client.join()
}

fn a_timed_out_send_delivers_no_part() -> Result<()> {
    let (mut client, server) = pair()?;
    assert_error!(
        client.send_timeout(pattern(1, MIB), BRIEFLY),
        Error::TimedOut { .. }
    );
    assert_error!(
        client.send_slice_timeout(b"x", BRIEFLY),
        Error::TimedOut { .. }
    );
    let stats = client.stats();
    assert_eq!((stats.messages_sent, stats.credit_stalls), (0, 1));
    only_the_next_message_arrives(client, server)
}

fn a_cancelled_send_delivers_no_part() -> Result<()> {
    let (client, server) = pair()?;
    let (mut sender, receiver) = client.split()?;
    let canceller = sender.canceller()?;
    let blocked = spawn(move || {
        assert_error!(sender.send(pattern(1, MIB)), Error::Cancelled);
        Ok(sender)
    });
    while receiver.stats().credit_stalls == 0 {
        std::thread::yield_now();
    }
    canceller.cancel();
    let client = blocked
        .join()?
        .reunite(receiver)
        .expect("they belong together");
    canceller.reset();
    only_the_next_message_arrives(client, server)
}

fn a_canceller_stops_a_recv_and_the_connection_goes_on() -> Result<()> {
    let (mut client, mut server) = pair()?;
    let canceller = server.canceller()?;
    server.feed("waiting")?;
    let blocked = spawn(move || {
        assert_error!(server.recv(), Error::Cancelled);
        Ok(server)
    });
    next(&mut client)?;
    canceller.cancel();
    let mut server = blocked.join()?;
    client.send("later")?;
    assert_error!(server.recv(), Error::Cancelled);
    canceller.reset();
    assert_eq!(next(&mut server)?, "later");
    Ok(())
}

fn try_send_is_all_or_nothing() -> Result<()> {
    let (mut client, mut server) = pair()?;
    client.try_send_slice(&pattern(1, MIB))?;
    assert_error!(client.try_send(&pattern(2, 10)), Error::WouldBlock);
    assert_error!(client.try_feed("x"), Error::WouldBlock);
    assert_error!(client.try_flush(), Error::WouldBlock);
    // Waiting for the reply is enough to send the rest.
    let server = spawn(move || {
        assert!(next(&mut server)? == pattern(1, MIB));
        server.send("thanks")?;
        assert_eq!(server.recv()?, None);
        Ok(())
    });
    assert_eq!(next(&mut client)?, "thanks");
    client.close()?;
    server.join()
}

fn the_other_timed_forms_time_out_and_then_go_on() -> Result<()> {
    let (mut client, mut server) = pair()?;
    let mut buffer = vec![7];
    client.try_send(&pattern(1, MIB))?;
    assert_error!(client.feed_timeout("x", BRIEFLY), Error::TimedOut { .. });
    assert_error!(client.finish_timeout(BRIEFLY), Error::TimedOut { .. });
    assert_error!(server.try_recv_into(&mut buffer), Error::WouldBlock);
    assert_error!(
        server.recv_into_timeout(&mut buffer, BRIEFLY),
        Error::TimedOut { .. }
    );
    assert_eq!(buffer, [7]);
    let client = spawn(move || Ok(client.finish_timeout(Duration::MAX).map(|()| client)?));
    assert_eq!(
        server.recv_into_timeout(&mut buffer, Duration::MAX)?,
        Some(MIB)
    );
    assert!(buffer == pattern(1, MIB));
    assert_eq!(server.recv_into(&mut buffer)?, None);
    client.join().map(drop)
}

/// Whether a `try_` call succeeded.
fn went<T>(outcome: rdma_msg::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::WouldBlock) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

fn one_outside_loop_drives_both_ends() -> Result<()> {
    const COUNT: usize = 600;
    let message =
        |number: usize| pattern(number, if number % 200 == 150 { 5 * MIB } else { number });
    // With no keepalive there is no timer to hide a lost wake-up.
    let (client, server) = pair_with(&Config::default().keepalive(None))?;
    // Each has its counts of messages sent and received.
    let mut open = vec![(client, 0, 0), (server, 0, 0)];
    while !open.is_empty() {
        let mut may_sleep = true;
        let mut closed = None;
        for (index, (connection, sent, received)) in open.iter_mut().enumerate() {
            while *sent < COUNT && went(connection.try_send(&message(*sent)))?.is_some() {
                *sent += 1;
            }
            while *received < COUNT
                && let Some(arrived) = went(connection.try_recv())?
            {
                assert!(arrived == Some(message(*received)));
                *received += 1;
            }
            if *sent == COUNT {
                went(connection.try_finish())?;
            }
            if (*sent, *received) == (COUNT, COUNT)
                && went(connection.try_recv())?.is_some()
                && went(connection.try_close())?.is_some()
            {
                closed = Some(index);
                break;
            }
            may_sleep &= connection.prepare_to_wait().unwrap_or(false);
        }
        if let Some(index) = closed {
            open.remove(index);
        } else if may_sleep {
            let fds = open.iter().map(|(connection, ..)| connection.as_fd());
            sleep_on(&fds.collect::<Result<Vec<_>, _>>()?)?;
        }
    }
    Ok(())
}

fn a_loop_that_takes_no_input_pauses_the_peer_and_sleeps() -> Result<()> {
    let (mut client, mut server) = pair()?;
    server.set_receive_backlog(0);
    let stop = rdma_msg::Canceller::new()?;
    let stopper = stop.clone();
    let client = spawn(move || {
        while client.send_timeout("flood", 10 * BRIEFLY).is_ok() {}
        stopper.cancel();
        Ok(client)
    });
    let mut turns = 0;
    while !stop.is_cancelled() {
        if server.prepare_to_wait_for(Interest::NONE)? {
            sleep_on(&[server.as_fd()?, std::os::fd::AsFd::as_fd(&stop)])?;
        }
        turns += 1;
    }
    let mut client = client.join()?;
    let accepted = client.stats().messages_sent;
    assert!(
        accepted < 2000 && turns < 1000,
        "{accepted} messages, {turns} turns"
    );

    let client = spawn(move || Ok(client.send("last").and_then(|()| client.close())?));
    (0..accepted)
        .try_for_each(|_| next(&mut server).map(|message| assert_eq!(message, "flood")))?;
    assert_eq!(next(&mut server)?, "last");
    client.join()
}
