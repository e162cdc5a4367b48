//! How a connection ends, and what is delivered first.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use harness::{Result, Sleeper, assert_error, bounded, eventually, pair};
use rdma_cm::{Access, Config, Endpoint, Error, Interest, Provider};
use rustix::process::Signal;

use crate::event_loop::Loop;
use crate::fixtures::{exchange, expect, holding, pattern, small_pair};
use crate::remote::Remote;

harness::tests![
    a_waiter_hears_that_the_peer_disconnected,
    a_waiter_hears_that_the_peer_exited,
    a_waiter_hears_that_the_peer_was_killed,
    every_form_of_call_notices_the_end,
    siw_is_not_awaited_for_a_send_that_missed_its_flush,
    the_last_messages_come_before_the_end,
    the_last_messages_survive_a_flush_and_an_exit,
    the_last_messages_survive_a_disconnect_and_an_exit,
    the_last_messages_survive_a_drop_and_an_exit,
    after_the_end_every_call_returns_its_cause,
    halves_that_hear_of_the_end_together_both_get_its_cause,
    what_had_arrived_outlasts_our_own_disconnect,
    both_sides_can_disconnect_at_once_and_twice,
    disconnecting_does_not_wait_for_a_busy_stopped_or_dead_peer,
    disconnecting_gives_up_on_sends_that_cannot_finish,
];

const SECOND: Duration = Duration::from_secs(1);

fn a_waiter_hears(leave: impl FnOnce(&mut Remote) -> Result<()>) -> Result<()> {
    let (mut remote, mut server) = Remote::connect(&Config::default(), 4, 64)?;
    let waiter = Sleeper::spawn(move || server.get_recv_completion())?;
    leave(&mut remote)?;
    assert_error!(bounded(SECOND, || waiter.join()), Error::Disconnected);
    Ok(())
}

fn a_waiter_hears_that_the_peer_disconnected() -> Result<()> {
    a_waiter_hears(|remote| remote.tell("disconnect"))
}

fn a_waiter_hears_that_the_peer_exited() -> Result<()> {
    a_waiter_hears(|remote| remote.tell("exit"))
}

fn a_waiter_hears_that_the_peer_was_killed() -> Result<()> {
    a_waiter_hears(|remote| remote.child.signal(Signal::KILL))
}

fn every_form_of_call_notices_the_end() -> Result<()> {
    type Form = fn(&mut Endpoint) -> rdma_cm::Result<()>;
    let forms: [(&str, Form); 9] = [
        ("try to receive", |e| e.try_get_recv_completion().map(drop)),
        ("try for a send", |e| e.try_get_send_completion().map(drop)),
        ("zero timeout", |e| {
            e.get_recv_completion_timeout(Duration::ZERO).map(drop)
        }),
        ("batch", |e| {
            e.get_recv_completions(&mut Vec::new(), 4, None).map(drop)
        }),
        ("nothing posted", |e| e.get_send_completion().map(drop)),
        ("wait", |e| e.wait(Interest::SEND, None).map(drop)),
        ("prepare", |e| e.prepare_to_wait().map(drop)),
        ("send", |e| e.send(b"ping")),
        ("try to send", |e| e.try_send(b"ping")),
    ];
    for (name, form) in forms {
        println!("{name}");
        let (mut client, mut server) = small_pair()?;
        server.disconnect()?;
        let end = bounded(SECOND, || {
            loop {
                match form(&mut client) {
                    Ok(())
                    | Err(Error::TimedOut { .. } | Error::NothingPosted | Error::QueueFull) => {}
                    end => break end,
                }
            }
        });
        assert_error!(end, Error::Disconnected);
    }
    Ok(())
}

/// A wait for it would hold up every drop whose peer has gone unnoticed.
fn siw_is_not_awaited_for_a_send_that_missed_its_flush() -> Result<()> {
    if !harness::device()?.name().starts_with("siw") {
        return harness::skip("only siw leaves such a send unflushed");
    }
    for _ in 0..10 {
        let (mut client, server) = small_pair()?;
        let news = Loop::level(client.as_fd()?)?;
        assert!(client.prepare_to_wait()?);
        drop(server);
        news.sleep();
        // Whether this fails depends on how far siw has got with closing.
        let posted = client.post_send(client.alloc(1)?).is_ok();
        assert_error!(client.wait(Interest::NONE, None), Error::Disconnected);
        let mut next = client.try_get_send_completion();
        if posted && matches!(next, Ok(Some(_))) {
            next = client.try_get_send_completion();
        }
        assert_error!(next, Error::Disconnected);
    }
    Ok(())
}

fn the_last_messages_come_before_the_end() -> Result<()> {
    // More than one poll takes, and as many as there are receives, or fewer.
    for (count, heard_first) in [(1, false), (1, true), (40, false), (40, true)] {
        let (mut client, mut server) = pair(&Config::default(), 40, 1)?;
        (0..count).try_for_each(|number| client.send(&[number]))?;
        client.disconnect()?;
        if heard_first {
            assert_error!(server.wait(Interest::NONE, None), Error::Disconnected);
        }
        (0..count).try_for_each(|number| expect(&mut server, &[number]))?;
        assert_error!(server.get_recv_completion(), Error::Disconnected);
    }
    Ok(())
}

fn the_last_messages_survive(steps: &str) -> Result<()> {
    let (mut remote, mut server) = Remote::connect(&Config::default(), 4, 500_000)?;
    remote.tell(&format!("1 500000 5 {steps}"))?;
    assert!(remote.child.wait()?.success());
    for size in [1, 500_000, 5] {
        expect(&mut server, &pattern(size, size))?;
    }
    assert_error!(server.get_recv_completion(), Error::Disconnected);
    Ok(())
}

fn the_last_messages_survive_a_flush_and_an_exit() -> Result<()> {
    the_last_messages_survive("flush exit")
}

fn the_last_messages_survive_a_disconnect_and_an_exit() -> Result<()> {
    the_last_messages_survive("disconnect exit")
}

fn the_last_messages_survive_a_drop_and_an_exit() -> Result<()> {
    the_last_messages_survive("drop exit")
}

/// One half takes the news, while the other sees only the flush and looks for its reason.
fn halves_that_hear_of_the_end_together_both_get_its_cause() -> Result<()> {
    if harness::device()?.provider() != Provider::Soft {
        return harness::skip("a kernel device may flush before it reports the cause");
    }
    for _ in 0..1000 {
        let (client, mut server) = small_pair()?;
        let region = client.domain().region(8, Access::READ)?;
        let (mut sender, mut receiver) = client.split();
        let sending = thread::spawn(move || sender.wait(None).unwrap_err());
        let receiving = thread::spawn(move || receiver.get_recv_completion().unwrap_err());
        let mut byte = server.alloc(1)?;
        byte.set_len(1)?;
        server.post_write(byte, region.remote().slice(..1)?)?;
        for half in [sending, receiving] {
            let cause = half.join().unwrap();
            assert!(!matches!(cause, Error::Disconnected), "{cause}");
        }
    }
    Ok(())
}

fn after_the_end_every_call_returns_its_cause() -> Result<()> {
    let (client, mut server) = small_pair()?;
    drop(client);
    for _ in 0..2 {
        assert_error!(server.get_recv_completion(), Error::Disconnected);
        assert_error!(server.try_get_recv_completion(), Error::Disconnected);
        assert_error!(server.get_send_completion(), Error::Disconnected);
        assert_error!(server.try_get_send_completion(), Error::Disconnected);
        assert_error!(server.wait(Interest::BOTH, None), Error::Disconnected);
        assert_error!(server.prepare_to_wait(), Error::Disconnected);
        assert_error!(server.send(b"ping"), Error::Disconnected);
        let send = server.post_send(holding(server.domain(), b"mine")?);
        for refused in [send, server.post_recv(holding(server.domain(), b"mine")?)] {
            let refused = refused.unwrap_err();
            assert!(matches!(refused.error, Error::Disconnected));
            assert_eq!(refused.buffer.as_deref(), Some(&b"mine"[..]));
        }
        // The first cause stands.
        server.disconnect()?;
    }
    Ok(())
}

fn what_had_arrived_outlasts_our_own_disconnect() -> Result<()> {
    let (mut client, mut server) = small_pair()?;
    client.send(b"ping")?;
    server.wait(Interest::RECV, None)?;
    let id = server.post_send(holding(server.domain(), b"pong")?)?;
    server.disconnect()?;
    assert_error!(server.send(b"more"), Error::Closed);
    assert_eq!(server.get_send_completion()?.id(), id);
    expect(&mut server, b"ping")?;
    assert_error!(server.get_send_completion(), Error::Closed);
    assert_error!(server.get_recv_completion(), Error::Closed);
    expect(&mut client, b"pong")
}

fn both_sides_can_disconnect_at_once_and_twice() -> Result<()> {
    for round in 0..10 {
        let (mut client, mut server) = small_pair()?;
        if round % 2 == 0 {
            exchange(&mut client, &mut server)?;
        }
        let start = Barrier::new(2);
        thread::scope(|scope| {
            for endpoint in [&mut client, &mut server] {
                scope.spawn(|| {
                    start.wait();
                    endpoint.disconnect().unwrap();
                    endpoint.disconnect().unwrap();
                });
            }
        });
        assert_error!(
            client.get_recv_completion(),
            Error::Closed | Error::Disconnected
        );
    }
    Ok(())
}

fn disconnecting_does_not_wait_for_a_busy_stopped_or_dead_peer() -> Result<()> {
    // Were it to wait for the peer at all, this would outlast the test.
    let config = Config::default().linger(Duration::MAX);
    for state in ["busy", "stopped", "dead"] {
        let (mut remote, mut server) = Remote::connect(&config, 4, 64)?;
        remote.tell("1")?;
        server.get_recv_completion()?;
        match state {
            "stopped" => remote.child.stop()?,
            "dead" => {
                remote.child.signal(Signal::KILL)?;
                eventually(|| Ok(remote.child.process.try_wait()?.is_some()))?;
            }
            _ => {}
        }
        let sent = server.send(b"last");
        assert!(sent.is_ok() || state == "dead");
        bounded(SECOND, || server.disconnect())?;
        bounded(Duration::ZERO, || drop(server));
    }
    Ok(())
}

fn disconnecting_gives_up_on_sends_that_cannot_finish() -> Result<()> {
    const LINGER: Duration = Duration::from_millis(200);
    let device = harness::device()?;
    if device.transport() == rdma_cm::Transport::Iwarp && device.name() != "soft" {
        return harness::skip("an iWARP device ends the connection when a send finds no receive");
    }
    let (mut client, _server) = pair(&Config::default().linger(LINGER), 0, 0)?;
    let shared = holding(client.domain(), &pattern(0, 1 << 20))?.freeze();
    for _ in 0..64 {
        client.post_send(shared.clone())?;
    }
    assert_error!(
        bounded(LINGER, || client.disconnect()),
        Error::TimedOut { .. }
    );
    client.disconnect()?;
    bounded(Duration::ZERO, || drop(client));
    Ok(())
}
