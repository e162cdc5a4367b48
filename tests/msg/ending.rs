//! Finishing, closing, and peers that leave or fall silent.

use std::io::Read;
use std::time::{Duration, Instant};

use harness::{Network, Result, assert_error};
use rdma_msg::{Config, Error, Listener};
use rustix::process::Signal;

use crate::support::*;

harness::tests![
    the_last_messages_arrive_before_the_end,
    finishing_leaves_the_other_direction_open,
    a_drop_is_an_error_after_the_last_message,
    half_a_message_is_never_delivered,
    a_killed_peer_ends_a_blocked_send,
    a_caller_that_only_sends_learns_that_the_peer_has_left,
    closing_does_not_wait_for_the_peers_program,
    closing_succeeds_however_the_peer_leaves_once_it_has_everything,
    closing_fails_if_messages_were_lost,
    closing_succeeds_while_the_peer_is_transmitting,
    a_stopped_peer_is_not_declared_dead,
    silence_ends_a_recv_a_send_and_a_close;
    peers: sends_and_exits, waits_to_be_killed, echoes,
];

fn sends_and_exits(arguments: &[String]) -> Result<()> {
    let mut connection = connect_to_parent(arguments)?;
    (0..20).try_for_each(|number| connection.send(pattern(number, 100)))?;
    connection.close()?;
    std::process::exit(0)
}

fn waits_to_be_killed(arguments: &[String]) -> Result<()> {
    let mut connection = connect_to_parent(arguments)?;
    connection.send("ready")?;
    connection.try_send(&pattern(0, 64 * MIB))?;
    std::io::stdin().read_exact(&mut [0])?;
    Ok(())
}

fn echoes(arguments: &[String]) -> Result<()> {
    echo(connect_to_parent(arguments)?)
}

fn the_last_messages_arrive_before_the_end() -> Result<()> {
    let (mut connection, mut peer) = with_peer(sends_and_exits, &Config::default())?;
    assert!(peer.wait()?.success());
    for number in 0..20 {
        assert_eq!(next(&mut connection)?, pattern(number, 100));
    }
    assert_eq!((connection.recv()?, connection.recv()?), (None, None));
    Ok(())
}

fn finishing_leaves_the_other_direction_open() -> Result<()> {
    let (mut client, mut server) = pair()?;
    client.feed("request")?;
    client.finish()?;
    client.finish()?;
    assert_error!(client.send("more"), Error::Finished);
    let server = spawn(move || {
        assert_eq!(next(&mut server)?, "request");
        assert_eq!(server.recv()?, None);
        server.send(pattern(1, 3 * MIB))?;
        Ok(server.close()?)
    });
    assert!(next(&mut client)? == pattern(1, 3 * MIB));
    assert_eq!(client.recv()?, None);
    client.close()?;
    server.join()
}

fn a_drop_is_an_error_after_the_last_message() -> Result<()> {
    let (mut client, mut server) = pair()?;
    client.send("sent")?;
    client.feed("fed")?;
    drop(client);
    assert_eq!(next(&mut server)?, "sent");
    assert_eq!(next(&mut server)?, "fed");
    assert_error!(server.recv(), Error::CutOff);
    assert_error!(server.try_recv(), Error::CutOff);
    assert_error!(server.prepare_to_wait(), Error::CutOff);
    assert_error!(server.send("x"), Error::PeerLeft);
    Ok(())
}

/// On RoCE a send to a dead peer can fail before the news of its death arrives.
macro_rules! assert_gone {
    ($result:expr, $expected:pat) => {
        assert_error!(
            $result,
            $expected | Error::Transport(rdma_cm::Error::Failed { .. })
        )
    };
}

fn half_a_message_is_never_delivered() -> Result<()> {
    let (mut connection, peer) = with_peer(waits_to_be_killed, &Config::default())?;
    assert_eq!(next(&mut connection)?, "ready");
    while connection.stats().frames_received < 20 {
        assert_error!(connection.recv_timeout(BRIEFLY), Error::TimedOut { .. });
    }
    peer.signal(Signal::KILL)?;
    assert_gone!(connection.recv(), Error::CutOff);
    Ok(())
}

fn a_killed_peer_ends_a_blocked_send() -> Result<()> {
    let (mut connection, peer) = with_peer(waits_to_be_killed, &Config::default())?;
    next(&mut connection)?;
    peer.stop()?;
    let (mut sender, receiver) = connection.split()?;
    let blocked = spawn(move || {
        Ok(assert_gone!(
            sender.send(pattern(1, 64 * MIB)),
            Error::PeerLeft
        ))
    });
    while receiver.stats().credit_stalls == 0 {
        std::thread::yield_now();
    }
    peer.signal(Signal::KILL)?;
    blocked.join().map(drop)
}

/// It is slow, so it has credits left, and nothing else makes it look at the connection.
fn a_caller_that_only_sends_learns_that_the_peer_has_left() -> Result<()> {
    let (mut client, mut server) = pair_with(&Config::default().keepalive(None))?;
    client.send("first")?;
    next(&mut server)?;
    drop(server);
    let mut accepted = 0;
    while client.send("unheard").is_ok() {
        accepted += 1;
        std::thread::sleep(Duration::from_millis(200));
    }
    assert!(accepted < 20, "{accepted} messages went to nobody");
    Ok(())
}

fn closing_does_not_wait_for_the_peers_program() -> Result<()> {
    let (mut client, mut server) = pair()?;
    while client.try_send_slice(b"x").is_ok() {}
    let sent = client.stats().messages_sent;
    client.close()?;
    (0..sent).try_for_each(|_| next(&mut server).map(drop))?;
    assert_eq!(server.recv()?, None);
    Ok(())
}

fn closing_succeeds_however_the_peer_leaves_once_it_has_everything() -> Result<()> {
    let listener = bind(&Config::default())?;
    for round in 0..30 {
        let (mut client, mut server) = pair_through(&listener, &Config::default())?;
        let server = spawn(move || {
            next(&mut server)?;
            match round % 3 {
                0 => assert_eq!(server.recv()?, None),
                1 => server.close()?,
                _ => {}
            }
            Ok(())
        });
        client.send("last words")?;
        client.close()?;
        server.join()?;
    }
    Ok(())
}

fn closing_fails_if_messages_were_lost() -> Result<()> {
    let (mut client, mut server) = pair()?;
    client.try_send(&pattern(1, MIB))?;
    assert_error!(client.try_close(), Error::WouldBlock);
    server.abort();
    assert_gone!(client.close(), Error::PeerLeft);

    let (mut client, mut server) = pair()?;
    client.try_send(&pattern(1, MIB))?;
    assert_error!(client.close_timeout(BRIEFLY), Error::TimedOut { .. });
    assert_gone!(server.recv(), Error::CutOff);
    Ok(())
}

fn a_stopped_peer_is_not_declared_dead() -> Result<()> {
    let bound = Duration::from_secs(1);
    let (mut connection, mut peer) = with_peer(echoes, &Config::default().keepalive(bound))?;
    connection.send("ping")?;
    next(&mut connection)?;
    peer.stop()?;
    assert_error!(connection.recv_timeout(2 * bound), Error::TimedOut { .. });
    assert_error!(
        connection.send_timeout(pattern(1, MIB), 2 * bound),
        Error::TimedOut { .. }
    );
    peer.signal(Signal::CONT)?;
    connection.send("again")?;
    assert_eq!(next(&mut connection)?, "again");
    connection.close()?;
    assert!(peer.wait()?.success());
    Ok(())
}

fn silence_ends_a_recv_a_send_and_a_close() -> Result<()> {
    let network = Network::new()?;
    let listener = network.at_server(|| Ok(Listener::bind(network.server_address())?))?;
    let config = Config::default().transport(|transport| network.client_config(&transport));
    let mut pairs = Vec::new();
    for _ in 0..3 {
        let (mut client, mut server) = pair_through(&listener, &config)?;
        server.send("hello")?;
        next(&mut client)?;
        pairs.push((client, server));
    }
    network.silence()?;
    let start = Instant::now();
    let (clients, _servers): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    let calls = clients.into_iter().enumerate().map(|(index, mut client)| {
        spawn(move || {
            let outcome = match index {
                0 => client.recv().map(drop),
                1 => client.send(pattern(1, MIB)),
                _ => client.send("unheard").and_then(|()| client.close()),
            };
            assert_gone!(outcome, Error::Transport(rdma_cm::Error::PeerSilent(_)));
            Ok(start.elapsed())
        })
    });
    for call in calls.collect::<Vec<_>>() {
        let took = call.join()?;
        assert!(
            took < Duration::from_secs(19),
            "the bound is 15 s, but it took {took:?}"
        );
    }
    Ok(())
}

/// siw answers a zero-length Read with stale bytes if it is in the middle of sending.
fn closing_succeeds_while_the_peer_is_transmitting() -> Result<()> {
    let (mut client, mut server) = pair()?;
    let server = spawn(move || {
        let message = pattern(0, 1 << 20);
        while server.send(message.clone()).is_ok() {}
        Ok((server.recv()?, server.recv()?))
    });
    (0..8).try_for_each(|_| next(&mut client).map(drop))?;
    client.send("last")?;
    client.close()?;
    assert_eq!(server.join()?, (Some("last".into()), None));
    Ok(())
}
