//! Sending and receiving.

use harness::{Result, assert_error, skip};
use rdma_msg::{Config, Error};

use crate::support::*;

harness::tests![
    messages_of_every_size_come_back_whole,
    the_server_can_speak_first,
    every_way_of_sending_keeps_the_order,
    fed_messages_share_work_requests,
    waiting_for_a_reply_flushes_what_was_fed,
    a_round_trip_needs_no_frame_but_its_messages,
    recv_into_reuses_the_buffer,
    both_sides_send_64_mib_at_once: 120,
    both_sides_send_many_messages_at_once,
    a_message_of_1_gib_arrives: 120,
    an_oversize_send_is_refused_and_the_connection_goes_on,
];

fn messages_of_every_size_come_back_whole() -> Result<()> {
    let (mut client, server) = pair()?;
    let server = spawn(|| echo(server));
    let edges = (4..=19)
        .chain([22])
        .flat_map(|order| [13, 12, 11, 0].map(|less| (1 << order) - less));
    let sizes: Vec<usize> = [0, 1, 68, 69, 7156, 7157]
        .into_iter()
        .chain(edges)
        .collect();
    // Upwards, each finds the receives too small; downwards, too large.
    for &size in sizes.iter().chain(sizes.iter().rev().skip(3)) {
        let message = pattern(size, size);
        client.send(message.clone())?;
        assert!(next(&mut client)? == message, "{size} bytes");
    }
    client.close()?;
    server.join()
}

fn the_server_can_speak_first() -> Result<()> {
    let listener = bind(&Config::default())?;
    let address = listener.local_addr();
    let server = spawn(move || {
        (0..20).try_for_each(|_| {
            let mut connection = listener.accept()?;
            connection.send("welcome")?;
            Ok(connection.close()?)
        })
    });
    for _ in 0..20 {
        // With keepalive, a probe could rescue a first frame that was overlooked.
        let mut client = rdma_msg::connect_with(address, &Config::default().keepalive(None))?;
        assert_eq!(next(&mut client)?, "welcome");
        assert_eq!(client.recv()?, None);
    }
    server.join()
}

fn every_way_of_sending_keeps_the_order() -> Result<()> {
    let message = |number: usize| pattern(number, number.pow(3) % [50, 700, 40_000][number % 3]);
    let (mut client, mut server) = pair()?;
    let client = spawn(move || {
        for number in 0..1000 {
            match number % 7 {
                0 => client.send(message(number))?,
                1 => client.send_slice(&message(number))?,
                2 => client.feed(message(number)).and_then(|()| client.flush())?,
                _ => client.feed(message(number))?,
            }
        }
        Ok(client.close()?)
    });
    for number in 0..1000 {
        assert!(next(&mut server)? == message(number), "message {number}");
    }
    assert_eq!(server.recv()?, None);
    client.join()
}

fn fed_messages_share_work_requests() -> Result<()> {
    let (mut client, mut server) = pair()?;
    let client = spawn(move || {
        (0..100_000u64).try_for_each(|number| client.feed(number.to_be_bytes()))?;
        let stats = client.stats();
        client.close()?;
        Ok(stats)
    });
    for number in 0..100_000u64 {
        assert_eq!(next(&mut server)?, number.to_be_bytes()[..]);
    }
    let (sent, received) = (client.join()?, server.stats());
    assert_eq!((sent.messages_sent, sent.bytes_sent), (100_000, 800_000));
    assert_eq!(
        (received.messages_received, received.bytes_received),
        (100_000, 800_000)
    );
    assert!(sent.frames_sent < 1000, "{sent:?}");
    Ok(())
}

fn waiting_for_a_reply_flushes_what_was_fed() -> Result<()> {
    let (mut client, server) = pair()?;
    let server = spawn(|| echo(server));
    client.feed("ping")?;
    assert_eq!(next(&mut client)?, "ping");
    client.close()?;
    server.join()
}

fn a_round_trip_needs_no_frame_but_its_messages() -> Result<()> {
    let (mut client, mut server) = pair()?;
    for _ in 0..200 {
        client.send("ping")?;
        next(&mut server)?;
        server.send("pong")?;
        next(&mut client)?;
    }
    let stats = client.stats();
    assert_eq!(
        (
            stats.frames_sent,
            stats.frames_received,
            stats.credit_stalls
        ),
        (201, 200, 0)
    );
    Ok(())
}

fn recv_into_reuses_the_buffer() -> Result<()> {
    let (mut client, mut server) = pair()?;
    let mut buffer = Vec::with_capacity(5000);
    let start = buffer.as_ptr();
    for size in [5000, 0, 10] {
        client.send(pattern(size, size))?;
        assert_eq!(server.recv_into(&mut buffer)?, Some(size));
        assert_eq!(
            (&buffer[..], buffer.as_ptr()),
            (&pattern(size, size)[..], start)
        );
    }
    // The first comes in many frames, and the last in one.
    let client = spawn(move || {
        (0..9).try_for_each(|seed| client.send(pattern(seed, 100_000)))?;
        Ok(client.close()?)
    });
    for seed in 0..9 {
        assert_eq!(server.recv_into(&mut buffer)?, Some(100_000));
        assert!(buffer == pattern(seed, 100_000));
    }
    assert_eq!(server.recv_into(&mut buffer)?, None);
    client.join()
}

/// Each side sends everything before it receives anything.
fn exchange(count: usize, size: usize) -> Result<()> {
    let (client, server) = pair()?;
    let sides = [(client, 0), (server, 1)].map(|(mut connection, side)| {
        spawn(move || {
            (0..count).try_for_each(|number| connection.send(pattern(number + side, size)))?;
            connection.finish()?;
            for number in 0..count {
                assert!(next(&mut connection)? == pattern(number + 1 - side, size));
            }
            assert_eq!(connection.recv()?, None);
            Ok(connection.close()?)
        })
    });
    sides.into_iter().try_for_each(Thread::join)
}

fn both_sides_send_64_mib_at_once() -> Result<()> {
    exchange(1, 64 * MIB)
}

fn both_sides_send_many_messages_at_once() -> Result<()> {
    exchange(3000, 100)?;
    exchange(if is_soft()? { 1024 } else { 128 }, 64 << 10)
}

fn a_message_of_1_gib_arrives() -> Result<()> {
    if !is_soft()? {
        return skip("it needs more memory than the guest has");
    }
    let (mut client, mut server) = pair()?;
    // Pages that are never written cost no memory.
    let mut message = vec![0; 1024 * MIB];
    (0..1024).for_each(|index| message[index * MIB + index] = index as u8 | 1);
    let message = rdma_msg::Bytes::from(message);
    let expected = message.clone();
    let client = spawn(move || Ok(client.send(message).and_then(|()| client.close())?));
    assert!(next(&mut server)? == expected);
    client.join()
}

fn an_oversize_send_is_refused_and_the_connection_goes_on() -> Result<()> {
    let listener = bind(&Config::default().max_message_size(1000))?;
    let (mut client, mut server) = pair_through(&listener, &Config::default())?;
    for side in [&mut client, &mut server] {
        assert_eq!(side.max_message_size(), 1000);
        assert_error!(
            side.send(vec![0; 1001]),
            Error::TooLarge {
                size: 1001,
                limit: 1000
            }
        );
        assert_error!(side.feed([0; 1001]), Error::TooLarge { .. });
        side.send(pattern(1, 1000))?;
    }
    assert_eq!(next(&mut server)?, pattern(1, 1000));
    assert_eq!(next(&mut client)?, pattern(1, 1000));
    Ok(())
}
