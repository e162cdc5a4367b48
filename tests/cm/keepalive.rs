//! Finding a peer that has gone silent, and only such a peer.

use std::thread;
use std::time::{Duration, Instant};

use harness::{Network, Result, Sleeper, assert_error, bounded, eventually, pair};
use rdma_cm::{Access, Config, Endpoint, Error, Interest, Status};

use crate::event_loop::Loop;
use crate::fixtures::{exchange, expect, pattern};
use crate::remote::Remote;

harness::tests![
    every_form_of_wait_finds_a_silent_peer,
    a_sender_finds_a_silent_peer,
    a_disconnect_finds_a_silent_peer,
    a_stopped_peer_is_not_declared_dead,
    a_peer_that_is_busy_or_slow_to_post_is_not_declared_dead,
    probes_take_no_room_and_show_no_completion,
    probes_do_not_harm_a_peer_that_is_transmitting,
];

const BOUND: Duration = Duration::from_secs(1);

fn config() -> Config {
    Config::default().keepalive(BOUND)
}

fn every_form_of_wait_finds_a_silent_peer() -> Result<()> {
    type Form = fn(Endpoint) -> Result<()>;
    let forms: [(&str, Form); 7] = [
        ("receive", |mut whole| {
            Ok(whole.get_recv_completion().map(drop)?)
        }),
        ("the end alone", |mut whole| {
            Ok(whole.wait(Interest::NONE, None).map(drop)?)
        }),
        ("try", |mut whole| {
            eventually(|| Ok(whole.try_get_recv_completion()?.is_some()))
        }),
        ("outside loop", |mut whole| {
            Ok(Loop::edge(whole.as_fd()?)?.until_error(|| whole.prepare_to_wait())?)
        }),
        ("receive half", |whole| {
            Ok(whole.split().1.get_recv_completion().map(drop)?)
        }),
        ("receive half's loop", |whole| {
            let (_sender, mut half) = whole.split();
            Ok(Loop::level(half.as_fd()?)?.until_error(|| half.prepare_to_wait())?)
        }),
        ("both halves", |whole| {
            let (mut sender, mut receiver) = whole.split();
            let sending = thread::spawn(move || sender.wait(None));
            let outcome = receiver.get_recv_completion();
            assert_error!(sending.join().unwrap(), Error::PeerSilent(_));
            Ok(outcome.map(drop)?)
        }),
    ];
    let network = Network::new()?;
    let mut waiters = Vec::new();
    for (index, (name, form)) in forms.into_iter().enumerate() {
        let (client, server) = network.pair(&config(), 1, 64)?;
        let (ours, theirs) = if index % 2 == 0 {
            (client, server)
        } else {
            (server, client)
        };
        waiters.push((name, thread::spawn(move || form(ours)), theirs));
    }
    thread::sleep(BOUND * 3 / 2);
    assert!(waiters.iter().all(|(_, waiter, _)| !waiter.is_finished()));

    network.silence()?;
    bounded(BOUND, || {
        eventually(|| Ok(waiters.iter().all(|(_, waiter, _)| waiter.is_finished())))
    })?;
    for (name, waiter, _) in waiters {
        let error = waiter.join().unwrap().unwrap_err();
        assert!(
            matches!(error.downcast_ref(), Some(Error::PeerSilent(BOUND))),
            "{name}: {error}"
        );
    }
    Ok(())
}

fn a_sender_finds_a_silent_peer() -> Result<()> {
    const RETRIES: Duration = Duration::from_secs(4);
    let network = Network::new()?;
    let (mut streaming, mut server) = network.pair(&config(), 1, 64)?;
    let (mut asking, _server) = network.pair(&config(), 1, 64)?;
    exchange(&mut streaming, &mut server)?;
    network.silence()?;
    bounded(RETRIES, || {
        let asked = thread::spawn(move || {
            asking.send(b"anyone?")?;
            asking.get_recv_completion().map(drop)
        });
        let message = pattern(0, 10_000);
        for outcome in [
            (0..).try_for_each(|_: u64| streaming.send(&message)),
            asked.join().unwrap(),
        ] {
            assert_error!(
                outcome,
                Error::PeerSilent(_)
                    | Error::Failed {
                        status: Status::RETRIES_EXCEEDED,
                        ..
                    }
            );
        }
    });
    Ok(())
}

fn a_disconnect_finds_a_silent_peer() -> Result<()> {
    let network = Network::new()?;
    let (mut client, _server) = network.pair(&config().linger(Duration::MAX), 1, 64)?;
    network.silence()?;
    client.send(b"anyone?")?;
    assert_error!(
        bounded(4 * BOUND, || client.disconnect()),
        Error::TimedOut { .. } | Error::Failed { .. }
    );
    Ok(())
}

fn a_stopped_peer_is_not_declared_dead() -> Result<()> {
    let (mut remote, mut server) = Remote::connect(&config(), 1, 64)?;
    remote.child.stop()?;
    server.send(b"unread")?;
    assert_error!(
        server.get_recv_completion_timeout(BOUND * 5 / 2),
        Error::TimedOut { .. }
    );
    remote.child.signal(rustix::process::Signal::CONT)?;
    remote.tell("5")?;
    expect(&mut server, &pattern(5, 5))
}

fn a_peer_that_is_busy_or_slow_to_post_is_not_declared_dead() -> Result<()> {
    let (mut client, mut server) = pair(&config(), 1, 64)?;
    let device = client.device();
    let can_wait = device.name() == "soft" || device.transport() != rdma_cm::Transport::Iwarp;
    let count = if can_wait { 3 } else { 1 };
    (0..count).try_for_each(|number| client.send(&[number]))?;
    assert_error!(
        client.get_recv_completion_timeout(BOUND * 5 / 2),
        Error::TimedOut { .. }
    );
    // The server made no call in all that time, which must not count against the client either.
    (0..count).try_for_each(|number| expect(&mut server, &[number]))?;
    assert_error!(
        server.get_recv_completion_timeout(BOUND / 10),
        Error::TimedOut { .. }
    );
    exchange(&mut client, &mut server)
}

fn probes_take_no_room_and_show_no_completion() -> Result<()> {
    let (mut client, mut server) = pair(&config().send_depth(1), 1, 64)?;
    let watcher = Sleeper::spawn(move || (server.wait(Interest::BOTH, None), server))?;
    assert_error!(
        client.wait(Interest::BOTH, Some(Instant::now() + BOUND * 3 / 4)),
        Error::TimedOut { .. }
    );
    let id = client.post_send(client.alloc(0)?)?;
    assert_eq!(client.get_send_completion()?.id(), id);
    assert_eq!(client.stats().send.messages, 1);
    assert_eq!(watcher.join().0?, Interest::RECV);
    Ok(())
}

/// siw answers a zero-length Read with stale bytes if it is in the middle of sending.
fn probes_do_not_harm_a_peer_that_is_transmitting() -> Result<()> {
    const SIZE: usize = 1 << 20;
    let (mut client, mut server) = pair(&config(), 0, 0)?;
    let region = client.domain().region(SIZE, Access::WRITE)?;
    let (target, end) = (region.remote(), Instant::now() + 2 * BOUND);
    let bytes = server.domain().register(vec![7; SIZE])?;
    let writer = thread::spawn(move || -> Result<Endpoint> {
        server.post_write(bytes.clone(), target)?;
        while Instant::now() < end {
            server.post_write(bytes.clone(), target)?;
            server.get_send_completion()?;
        }
        Ok(server)
    });
    assert_error!(
        client.wait(Interest::NONE, Some(end)),
        Error::TimedOut { .. }
    );
    writer.join().expect("the writer panicked").map(drop)
}
