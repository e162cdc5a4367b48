//! A peer that leaves while its messages are still waiting for receives.

use std::io::{Read, Write};
use std::thread;
use std::time::Duration;

use harness::{Result, Usage, assert_error, eventually};
use rdma_cm::{Access, Endpoint, Error, Interest, RemoteSlice};

use crate::tcp_peer::{PING, config, pair, with_socket};

harness::tests![
    its_messages_go_to_receives_that_are_posted_much_later,
    a_waiter_on_the_send_queue_notices_and_loses_nothing,
    any_other_waiter_notices_and_loses_nothing,
    a_sender_notices_and_loses_nothing,
    the_answer_to_a_flushed_read_hides_no_message,
    messages_that_are_never_taken_leave_nothing_behind,
    a_reader_notices_though_the_close_is_stuck_behind_unread_bytes,
];

/// An endpoint whose peer has sent three messages and gone, and a place that the peer had.
fn left_behind() -> Result<(Endpoint, RemoteSlice)> {
    let (mut client, server) = pair(&config())?;
    let region = client.domain().region(8, Access::READ)?;
    for message in 0..3 {
        client.send(&[message])?;
    }
    client.disconnect()?;
    Ok((server, region.remote()))
}

fn its_messages_go_to_receives_that_are_posted_much_later() -> Result<()> {
    let (mut endpoint, _) = left_behind()?;
    thread::sleep(Duration::from_millis(1500));
    take_the_messages(&mut endpoint)
}

fn take_the_messages(endpoint: &mut Endpoint) -> Result<()> {
    for message in 0..3 {
        endpoint.post_recv(endpoint.alloc(1)?)?;
        assert_eq!(endpoint.get_recv_completion()?.data(), [message]);
    }
    assert_error!(endpoint.wait(Interest::NONE, None), Error::Disconnected);
    // This may be refused, or be flushed.
    let _ = endpoint.post_recv(endpoint.alloc(1)?);
    assert_error!(endpoint.get_recv_completion(), Error::Disconnected);
    Ok(endpoint.disconnect()?)
}

fn a_waiter_on_the_send_queue_notices_and_loses_nothing() -> Result<()> {
    let (mut endpoint, place) = left_behind()?;
    endpoint.post_read(endpoint.alloc(8)?, place)?;
    assert_error!(endpoint.get_send_completion(), Error::Disconnected);
    take_the_messages(&mut endpoint)
}

fn any_other_waiter_notices_and_loses_nothing() -> Result<()> {
    for interest in [Interest::NONE, Interest::BOTH] {
        let (mut endpoint, _) = left_behind()?;
        assert_error!(endpoint.wait(interest, None), Error::Disconnected);
        take_the_messages(&mut endpoint)?;
    }
    Ok(())
}

fn a_sender_notices_and_loses_nothing() -> Result<()> {
    let (mut endpoint, _) = left_behind()?;
    let error = loop {
        match endpoint.send(b"still there?") {
            Ok(()) => thread::sleep(Duration::from_millis(10)),
            Err(error) => break error,
        }
    };
    assert!(matches!(error, Error::Disconnected), "{error}");
    take_the_messages(&mut endpoint)
}

fn the_answer_to_a_flushed_read_hides_no_message() -> Result<()> {
    let (mut client, mut server) = pair(&config())?;
    let region = client.domain().region(8, Access::READ)?;
    client.post_recv(client.alloc(8)?)?;
    client.send(&[0])?;
    client.flush()?;
    server.post_read(server.alloc(8)?, region.remote())?;
    server.send(b"asked")?;
    client.get_recv_completion()?;
    (1..3).try_for_each(|message| client.send(&[message]))?;
    client.disconnect()?;
    assert_error!(server.get_send_completion(), Error::Disconnected);
    take_the_messages(&mut server)
}

fn messages_that_are_never_taken_leave_nothing_behind() -> Result<()> {
    let before = Usage::now()?;
    let (mut endpoint, _) = left_behind()?;
    assert_error!(endpoint.wait(Interest::NONE, None), Error::Disconnected);
    drop(endpoint);
    eventually(|| Ok(Usage::now()?.is_within(before)))
}

fn a_reader_notices_though_the_close_is_stuck_behind_unread_bytes() -> Result<()> {
    const READ_REQUEST: usize = 52;
    let (mut socket, mut endpoint) = with_socket(&config())?;
    socket.write_all(PING)?;
    socket.set_nonblocking(true)?;
    while socket.write(&[0; 1 << 16]).is_ok() {}
    socket.set_nonblocking(false)?;
    endpoint.post_read(endpoint.alloc(8)?, RemoteSlice::new(0, 1, 8))?;
    // With nothing left unread, the close is no reset.
    socket.read_exact(&mut [0; READ_REQUEST])?;
    drop(socket);
    let outcome = endpoint.get_send_completion_timeout(Duration::from_secs(10));
    assert_error!(outcome, Error::Disconnected);
    Ok(())
}
