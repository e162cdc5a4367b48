//! Posting and completing.

use harness::{Result, assert_error, bind, connect_pair, pair, skip};
use rdma_cm::{Config, Error, Interest, Transport};

use crate::fixtures::{MOMENT, exchange, expect, holding, pattern, scaled, small_pair};

harness::tests![
    messages_of_every_size_arrive_whole,
    completions_carry_their_ids_and_buffers_in_order,
    send_completions_come_in_batches,
    a_full_receive_queue_hands_the_buffer_back,
    a_full_send_queue_hands_the_buffer_back,
    unsignalled_sends_never_clog_the_queue: 120,
    the_shallowest_queues_work,
    a_send_waits_for_a_late_receive,
    a_message_longer_than_the_receive_is_an_error,
    a_queue_deeper_than_the_device_allows_is_refused,
    stats_count_traffic,
];

fn messages_of_every_size_arrive_whole() -> Result<()> {
    const LARGEST: usize = (1 << 20) + 1;
    let (mut client, mut server) = pair(&Config::default(), 2, LARGEST)?;
    let inline = client.inline_size();
    for size in [
        0,
        1,
        3,
        inline,
        inline + 1,
        4095,
        4096,
        4097,
        65_537,
        LARGEST,
    ] {
        let (copied, posted) = (pattern(1, size), pattern(2, size));
        client.send(&copied)?;
        client.post_send(holding(client.domain(), &posted)?)?;
        expect(&mut server, &copied)?;
        expect(&mut server, &posted)?;
        assert!(client.get_send_completion()?.data() == posted);
    }
    Ok(())
}

fn completions_carry_their_ids_and_buffers_in_order() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
    let mut posts = Vec::new();
    for number in 0..20 {
        let receive = server.post_recv(server.alloc(8)?)?;
        let send = client.post_send(holding(client.domain(), &[number])?)?;
        posts.push((number, receive, send));
    }
    assert!(
        posts
            .windows(2)
            .all(|two| two[0].1 < two[1].1 && two[0].2 < two[1].2)
    );
    for (number, receive, send) in posts {
        let (received, sent) = (server.get_recv_completion()?, client.get_send_completion()?);
        assert_eq!((received.id(), received.data()), (receive, &[number][..]));
        assert_eq!((sent.id(), sent.data()), (send, &[number][..]));
    }
    Ok(())
}

fn send_completions_come_in_batches() -> Result<()> {
    let (mut client, _server) = small_pair()?;
    let mut ids = Vec::new();
    for _ in 0..5 {
        ids.push(client.post_send(client.alloc(0)?)?);
    }
    client.flush()?;
    let mut taken = Vec::new();
    for (max, expected) in [(0, 0), (3, 3), (3, 2)] {
        assert_eq!(
            client.get_send_completions(&mut taken, max, None)?,
            expected
        );
    }
    assert_error!(
        client.get_send_completions(&mut taken, 3, None),
        Error::NothingPosted
    );
    assert!(taken.iter().map(|sent| sent.id()).eq(ids));
    Ok(())
}

fn a_full_receive_queue_hands_the_buffer_back() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default().recv_depth(5), 5, 64)?;
    let refused = server
        .post_recv(holding(server.domain(), b"mine")?)
        .unwrap_err();
    assert!(matches!(refused.error, Error::QueueFull));
    assert_eq!(refused.buffer.as_deref(), Some(&b"mine"[..]));
    exchange(&mut client, &mut server)
}

fn a_full_send_queue_hands_the_buffer_back() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default().send_depth(5), 8, 64)?;
    for number in 0..5 {
        client.post_send(holding(client.domain(), &[number])?)?;
    }
    let refused = client
        .post_send(holding(client.domain(), &[5])?)
        .unwrap_err();
    assert!(matches!(refused.error, Error::QueueFull));
    // Waiting could never make room here.
    assert_error!(client.send(b"no room"), Error::QueueFull);

    client.get_send_completion()?;
    client.post_send(refused.buffer.expect("it comes back"))?;
    (0..6).try_for_each(|number| expect(&mut server, &[number]))
}

fn unsignalled_sends_never_clog_the_queue() -> Result<()> {
    const BURST: u32 = 100;
    let (mut client, mut server) = pair(&Config::default().send_depth(16), BURST as usize, 4)?;
    for first in (0..scaled(1_000_000, 10_000)).step_by(BURST as usize) {
        let numbers = (first..first + BURST).map(u32::to_le_bytes);
        numbers
            .clone()
            .try_for_each(|number| client.send(&number))?;
        numbers
            .into_iter()
            .try_for_each(|number| expect(&mut server, &number))?;
    }
    assert_error!(client.get_send_completion(), Error::NothingPosted);
    Ok(())
}

fn the_shallowest_queues_work() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default().send_depth(1).recv_depth(1), 1, 64)?;
    (0..20).try_for_each(|_| exchange(&mut client, &mut server))?;

    let (mut client, _server) = pair(&Config::default().send_depth(0).recv_depth(0), 0, 0)?;
    assert_error!(client.send(b"ping"), Error::QueueFull);
    assert_error!(
        client.post_recv(client.alloc(1)?).map_err(Error::from),
        Error::QueueFull
    );
    Ok(client.disconnect()?)
}

fn a_send_waits_for_a_late_receive() -> Result<()> {
    let device = harness::device()?;
    if device.transport() == Transport::Iwarp && device.name() != "soft" {
        return skip("an iWARP device ends the connection instead");
    }
    // More than a socket's buffers can grow to hold.
    let size = scaled(16 << 20, 1 << 18) as usize;
    let (mut client, mut server) = pair(&Config::default().send_depth(2), 0, 0)?;
    let mut sent = 0;
    let full = loop {
        match client.send_timeout(&pattern(sent, size), MOMENT) {
            Ok(()) => sent += 1,
            error => break error,
        }
    };
    assert_error!(full, Error::TimedOut { .. });
    assert_error!(client.flush_timeout(MOMENT), Error::TimedOut { .. });
    assert!(!client.try_flush()?);

    server.post_recv(server.alloc(size)?)?;
    (0..sent).try_for_each(|number| expect(&mut server, &pattern(number, size)))?;
    assert_eq!(client.wait(Interest::SEND, None)?, Interest::SEND);
    client.flush()?;
    client.try_send(b"last")?;
    expect(&mut server, b"last")
}

fn a_message_longer_than_the_receive_is_an_error() -> Result<()> {
    for (capacity, length) in [(64, 65), (100, 101), (20_000, 40_000)] {
        let (mut client, mut server) = pair(&Config::default(), 3, capacity)?;
        client.send(b"fits")?;
        client.send(&pattern(0, length))?;
        expect(&mut server, b"fits")?;
        for _ in 0..2 {
            let text = assert_error!(server.get_recv_completion(), Error::MessageTooLong { .. });
            assert!(text.contains(&format!("{capacity} bytes")), "{text}");
        }
        assert!(client.get_recv_completion().is_err());
    }
    Ok(())
}

fn a_queue_deeper_than_the_device_allows_is_refused() -> Result<()> {
    let (listener, default) = (bind(&Config::default())?, Config::default());
    for config in [
        default.clone().send_depth(u32::MAX),
        default.clone().recv_depth(u32::MAX),
    ] {
        let connector = rdma_cm::Connector::resolve(listener.local_addr(), &config)?;
        assert_error!(connector.connect(), Error::TooLarge { size, .. } if size == u64::from(u32::MAX));
    }
    connect_pair(&listener, &default, |_| Ok(()), |_| Ok(())).map(drop)
}

fn stats_count_traffic() -> Result<()> {
    let (mut client, mut server) = small_pair()?;
    client.send(b"one")?;
    client.post_send(holding(client.domain(), b"three")?)?;
    client.send(b"")?;
    client.flush()?;
    [&b"one"[..], b"three", b""]
        .iter()
        .try_for_each(|text| expect(&mut server, text))?;
    let (client, server) = (client.stats(), server.stats());
    assert_eq!((client.send.messages, client.send.bytes), (3, 8));
    assert_eq!((server.recv.messages, server.recv.bytes), (3, 8));
    assert_eq!((client.recv.messages, server.send.messages), (0, 0));
    assert!(client.send.polls > 0 && server.recv.polls > 0);
    Ok(())
}
