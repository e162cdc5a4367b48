//! Immediate data, and waiting for solicited messages only.

use std::thread;
use std::time::Duration;

use harness::{Result, assert_error, bind, connect_pair, pair};
use rdma_cm::{Access, Config, Endpoint, Error, SendOptions};
use rustix::event::{PollFd, PollFlags, poll};

use crate::fixtures::{content, deliver, holding, require};

harness::tests![
    a_send_carries_immediate_data,
    a_write_with_immediate_data_uses_up_a_receive,
    a_solicited_send_is_an_ordinary_message_to_an_ordinary_receiver,
    only_a_solicited_message_wakes_a_solicited_only_receiver,
    a_solicited_only_receiver_still_hears_the_peer_leave,
];

fn a_send_carries_immediate_data() -> Result<()> {
    require("immediate data", |can| can.immediate_data)?;
    let (mut client, mut server) = pair(&Config::default(), 4, 5000)?;
    for (size, value) in [
        (4, Some(0x0102_0304)),
        (4, None),
        (0, Some(0)),
        (5000, Some(!0)),
    ] {
        let options = value
            .into_iter()
            .fold(SendOptions::default(), SendOptions::immediate);
        client.post_send_with(holding(client.domain(), &vec![1; size])?, options)?;
        let message = server.get_recv_completion()?;
        assert_eq!((message.immediate(), message.is_write()), (value, false));
        assert!(message.data() == vec![1; size]);
    }
    Ok(())
}

fn a_write_with_immediate_data_uses_up_a_receive() -> Result<()> {
    require("immediate data", |can| can.immediate_data)?;
    let (mut client, mut server) = pair(&Config::default(), 2, 4)?;
    let region = server.domain().region(10_000, Access::WRITE)?;
    for size in [10_000, 0] {
        let bytes = holding(client.domain(), &vec![3; size])?;
        client.post_write_with(bytes, region.remote(), SendOptions::default().immediate(9))?;
        let notice = server.get_recv_completion()?;
        assert!(notice.is_write() && notice.data().is_empty());
        assert_eq!((notice.immediate(), notice.byte_len()), (Some(9), size));
        assert!(content(&region)? == [3; 10_000]);
    }
    assert_error!(server.get_recv_completion(), Error::NothingPosted);
    Ok(())
}

fn solicit(sender: &mut Endpoint, bytes: &[u8]) -> Result<()> {
    let options = SendOptions::default().solicited();
    sender.post_send_with(holding(sender.domain(), bytes)?, options)?;
    Ok(())
}

fn a_solicited_send_is_an_ordinary_message_to_an_ordinary_receiver() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
    server.post_recv(server.alloc(8)?)?;
    solicit(&mut client, b"urgent")?;
    assert_eq!(server.get_recv_completion()?.data(), b"urgent");
    deliver(&mut client, &mut server)
}

fn solicited_only_pair() -> Result<(Endpoint, Endpoint)> {
    require("solicited-only waits", |can| can.solicited_only_waits)?;
    let listener = bind(&Config::default().solicited_only(true))?;
    let (client, mut server) = connect_pair(&listener, &Config::default(), |_| Ok(()), |_| Ok(()))?;
    for _ in 0..4 {
        server.post_recv(server.alloc(8)?)?;
    }
    Ok((client, server))
}

fn wakes_within(endpoint: &Endpoint, timeout: Duration) -> Result<bool> {
    let mut watch = [PollFd::from_borrowed_fd(endpoint.as_fd()?, PollFlags::IN)];
    Ok(poll(&mut watch, Some(&timeout.try_into()?))? > 0)
}

fn only_a_solicited_message_wakes_a_solicited_only_receiver() -> Result<()> {
    let (mut client, mut server) = solicited_only_pair()?;
    server.as_fd()?;
    assert!(server.prepare_to_wait()?);
    client.send(b"first")?;
    client.send(b"second")?;
    client.flush()?;
    assert!(!wakes_within(&server, Duration::from_millis(100))?);

    solicit(&mut client, b"urgent")?;
    assert!(wakes_within(&server, Duration::from_secs(30))?);
    for expected in ["first", "second", "urgent"] {
        assert_eq!(server.get_recv_completion()?.data(), expected.as_bytes());
    }
    Ok(())
}

fn a_solicited_only_receiver_still_hears_the_peer_leave() -> Result<()> {
    let (mut client, mut server) = solicited_only_pair()?;
    let leaver = thread::spawn(move || client.send(b"last"));
    assert_eq!(server.get_recv_completion()?.data(), b"last");
    assert_error!(server.get_recv_completion(), Error::Disconnected);
    Ok(leaver.join().expect("it panicked")?)
}
