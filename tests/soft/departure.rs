//! A peer that leaves while its messages are still waiting for receives.

use std::thread;
use std::time::Duration;

use harness::{Result, assert_error};
use rdma_cm::{Access, Endpoint, Error, Interest, RemoteSlice};

use crate::tcp_peer::{config, pair};

harness::tests![
    its_messages_go_to_receives_that_are_posted_much_later,
    a_waiter_on_the_send_queue_notices,
    a_waiter_for_the_end_alone_notices,
    a_sender_notices,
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
    for message in 0..3 {
        endpoint.post_recv(endpoint.alloc(1)?)?;
        assert_eq!(endpoint.get_recv_completion()?.data(), [message]);
    }
    assert_error!(endpoint.wait(Interest::NONE, None), Error::Disconnected);
    Ok(())
}

fn a_waiter_on_the_send_queue_notices() -> Result<()> {
    let (mut endpoint, place) = left_behind()?;
    endpoint.post_read(endpoint.alloc(8)?, place)?;
    assert_error!(endpoint.get_send_completion(), Error::Disconnected);
    Ok(())
}

fn a_waiter_for_the_end_alone_notices() -> Result<()> {
    let (mut endpoint, _) = left_behind()?;
    assert_error!(endpoint.wait(Interest::NONE, None), Error::Disconnected);
    Ok(())
}

fn a_sender_notices() -> Result<()> {
    let (mut endpoint, _) = left_behind()?;
    let error = loop {
        match endpoint.send(b"still there?") {
            Ok(()) => thread::sleep(Duration::from_millis(10)),
            Err(error) => break error,
        }
    };
    assert!(matches!(error, Error::Disconnected), "{error}");
    Ok(())
}
