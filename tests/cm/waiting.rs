//! The forms of waiting, and what each promises.

use std::thread;
use std::time::{Duration, Instant};

use harness::{Result, Sleeper, assert_error, eventually, pair};
use rdma_cm::{Config, Error, Interest, Spin};

use crate::fixtures::{MOMENT, echo, exchange, expect, holding, scaled, small_pair};

harness::tests![
    a_burst_is_drained_in_batches_with_no_further_traffic,
    no_wake_up_is_lost_when_replies_race_the_arm,
    the_two_completions_of_a_round_trip_come_in_either_order,
    an_event_whose_message_is_gone_leads_to_a_correct_sleep,
    timeouts_queue_at_most_one_event,
    a_timeout_never_comes_early_and_loses_nothing,
    extreme_timeouts_work,
    a_ready_completion_costs_no_arm_or_sleep,
    waiting_with_nothing_posted_is_an_error,
    try_calls_find_nothing_and_then_the_completion,
    wait_reports_the_ready_queues_and_collects_nothing,
    wait_sleeps_through_a_queue_of_no_interest,
    an_idle_waiter_never_wakes,
];

fn never_spin() -> Config {
    Config::default().spin(Spin::Never)
}

fn a_burst_is_drained_in_batches_with_no_further_traffic() -> Result<()> {
    let (mut client, mut server) = pair(&never_spin(), 32, 1)?;
    let receiver = Sleeper::spawn(move || -> Result<_> {
        let mut messages = Vec::new();
        while messages.len() < 32 {
            let count = server.get_recv_completions(&mut messages, 16, None)?;
            assert!((1..=16).contains(&count));
        }
        Ok((messages, server))
    })?;
    (0..32).try_for_each(|number| client.send(&[number]))?;
    let (messages, _server) = receiver.join()?;
    assert!(messages.iter().map(|message| message.data()[0]).eq(0..32));
    Ok(())
}

/// `arming` forces each order on a device. This reaches the soft provider too.
fn no_wake_up_is_lost_when_replies_race_the_arm() -> Result<()> {
    let (mut client, server) = pair(&never_spin(), 2, 4)?;
    let server = thread::spawn(move || echo(server));
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..scaled(20_000, 1_500) {
        client.send(&round.to_le_bytes())?;
        let until =
            Instant::now() + Duration::from_nanos(random.u64(..u64::from(scaled(30_000, 300_000))));
        while Instant::now() < until {}
        expect(&mut client, &round.to_le_bytes())?;
    }
    let stats = client.stats().recv;
    assert!(stats.arms <= stats.events + 1, "{stats:?}");
    client.disconnect()?;
    server.join().unwrap()
}

fn the_two_completions_of_a_round_trip_come_in_either_order() -> Result<()> {
    let (mut client, server) = pair(&never_spin(), 2, 1)?;
    let server = thread::spawn(move || echo(server));
    for round in 0..200 {
        let id = client.post_send(holding(client.domain(), &[round])?)?;
        if round % 2 == 0 {
            expect(&mut client, &[round])?;
            assert_eq!(client.get_send_completion()?.id(), id);
        } else {
            assert_eq!(client.get_send_completion()?.id(), id);
            expect(&mut client, &[round])?;
        }
    }
    client.disconnect()?;
    server.join().unwrap()
}

fn an_event_whose_message_is_gone_leads_to_a_correct_sleep() -> Result<()> {
    let (mut client, mut server) = pair(&never_spin(), 2, 64)?;
    assert_error!(
        server.get_recv_completion_timeout(Duration::ZERO),
        Error::TimedOut { .. }
    );
    assert_eq!(server.stats().recv.arms, 1);
    client.send(b"polled")?;
    eventually(|| Ok(server.try_get_recv_completion()?.is_some()))?;

    let receiver = Sleeper::spawn(move || expect(&mut server, b"awaited").map(|()| server))?;
    client.send(b"awaited")?;
    let stats = receiver.join()?.stats().recv;
    assert!(stats.empty_wakeups <= 1 && stats.sleeps <= 4, "{stats:?}");
    Ok(())
}

fn timeouts_queue_at_most_one_event() -> Result<()> {
    let (mut client, mut server) = small_pair()?;
    for round in 0..10_000 {
        let timeout = Duration::from_micros(if round % 100 == 0 { 100 } else { 0 });
        assert_error!(
            server.get_recv_completion_timeout(timeout),
            Error::TimedOut { .. }
        );
    }
    let stats = server.stats().recv;
    assert_eq!((stats.arms, stats.events), (1, 0));
    exchange(&mut client, &mut server)?;
    assert_error!(
        server.get_recv_completion_timeout(MOMENT),
        Error::TimedOut { .. }
    );
    assert!(server.stats().recv.events <= 1);
    Ok(())
}

fn a_timeout_never_comes_early_and_loses_nothing() -> Result<()> {
    let (mut client, mut server) = small_pair()?;
    let (start, mut messages) = (Instant::now(), Vec::new());
    assert_error!(
        server.get_recv_completion_timeout(MOMENT),
        Error::TimedOut { .. }
    );
    assert!(start.elapsed() >= MOMENT);
    assert_error!(
        server.get_recv_completions(&mut messages, 4, Some(MOMENT)),
        Error::TimedOut { .. }
    );
    assert!(start.elapsed() >= 2 * MOMENT && messages.is_empty());
    let deadline = Instant::now() + MOMENT;
    assert_error!(
        server.wait(Interest::BOTH, Some(deadline)),
        Error::TimedOut { .. }
    );
    assert!(Instant::now() >= deadline);
    exchange(&mut client, &mut server)
}

fn extreme_timeouts_work() -> Result<()> {
    let config = Config::default()
        .connect_timeout(Duration::MAX)
        .linger(Duration::MAX)
        .keepalive(Duration::MAX);
    let (mut client, mut server) = pair(&config, 2, 64)?;
    let receiver =
        Sleeper::spawn(move || (server.get_recv_completion_timeout(Duration::MAX), server))?;
    client.post_send(holding(client.domain(), b"first")?)?;
    client.get_send_completion_timeout(Duration::MAX)?;
    let (message, mut server) = receiver.join();
    assert_eq!(message?.data(), b"first");

    // What is there already is returned, however little time is left.
    let past = Instant::now();
    client.send(b"second")?;
    server.wait(Interest::RECV, None)?;
    assert_eq!(server.wait(Interest::RECV, Some(past))?, Interest::RECV);
    assert_eq!(
        server.get_recv_completion_timeout(Duration::ZERO)?.data(),
        b"second"
    );
    Ok(client.disconnect()?)
}

fn a_ready_completion_costs_no_arm_or_sleep() -> Result<()> {
    let (mut client, mut server) = pair(&never_spin(), 2, 64)?;
    client.post_send(holding(client.domain(), b"ready")?)?;
    client.flush()?;
    server.wait(Interest::RECV, None)?;
    let (sent, received) = (client.stats().send, server.stats().recv);

    client.get_send_completion()?;
    server.get_recv_completion()?;
    for (before, after) in [(sent, client.stats().send), (received, server.stats().recv)] {
        assert_eq!(
            (before.arms, before.events, before.sleeps),
            (after.arms, after.events, after.sleeps)
        );
    }
    Ok(())
}

fn waiting_with_nothing_posted_is_an_error() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
    assert_error!(client.get_recv_completion(), Error::NothingPosted);
    assert_error!(
        client.get_recv_completion_timeout(Duration::MAX),
        Error::NothingPosted
    );
    assert_error!(
        client.get_recv_completions(&mut Vec::new(), 1, None),
        Error::NothingPosted
    );
    assert_error!(client.get_send_completion(), Error::NothingPosted);
    client.flush()?;

    server.post_recv(server.alloc(64)?)?;
    client.send(b"no completion")?;
    assert_error!(client.get_send_completion(), Error::NothingPosted);
    expect(&mut server, b"no completion")
}

fn try_calls_find_nothing_and_then_the_completion() -> Result<()> {
    let (mut client, mut server) = small_pair()?;
    assert!(server.try_get_recv_completion()?.is_none());
    assert!(client.try_get_send_completion()?.is_none());
    let id = client.post_send(holding(client.domain(), b"ping")?)?;
    eventually(|| {
        Ok(client
            .try_get_send_completion()?
            .is_some_and(|sent| sent.id() == id))
    })?;
    eventually(|| {
        Ok(server
            .try_get_recv_completion()?
            .is_some_and(|got| got.data() == b"ping"))
    })?;
    client.send(b"copied")?;
    eventually(|| Ok(client.try_flush()?))?;
    for stats in [client.stats().send, server.stats().recv] {
        assert_eq!((stats.arms, stats.sleeps), (0, 0));
    }
    Ok(())
}

fn wait_reports_the_ready_queues_and_collects_nothing() -> Result<()> {
    let (mut client, mut server) = small_pair()?;
    client.post_send(holding(client.domain(), b"ping")?)?;
    assert_eq!(client.wait(Interest::BOTH, None)?, Interest::SEND);
    assert_eq!(server.wait(Interest::BOTH, None)?, Interest::RECV);
    server.send(b"pong")?;
    assert_eq!(client.wait(Interest::RECV, None)?, Interest::RECV);
    assert_eq!(client.wait(Interest::BOTH, None)?, Interest::BOTH);
    client.get_send_completion()?;
    assert_eq!(client.wait(Interest::BOTH, None)?, Interest::RECV);
    expect(&mut client, b"pong")
}

fn wait_sleeps_through_a_queue_of_no_interest() -> Result<()> {
    let (mut client, mut server) = pair(&never_spin(), 2, 64)?;
    client.send(b"ignored")?;
    server.wait(Interest::RECV, None)?;
    for interest in [Interest::SEND, Interest::NONE] {
        let outcome = server.wait(interest, Some(Instant::now() + MOMENT));
        assert_error!(outcome, Error::TimedOut { .. });
    }
    assert!(server.stats().send.sleeps <= 3, "{:?}", server.stats());

    let watcher = Sleeper::spawn(move || (server.wait(Interest::NONE, None), server))?;
    client.disconnect()?;
    let (outcome, mut server) = watcher.join();
    assert_error!(outcome, Error::Disconnected);
    expect(&mut server, b"ignored")
}

fn an_idle_waiter_never_wakes() -> Result<()> {
    let (mut client, mut server) = small_pair()?;
    exchange(&mut client, &mut server)?;
    // This takes any event that the exchange left behind.
    assert_error!(
        server.get_recv_completion_timeout(MOMENT),
        Error::TimedOut { .. }
    );
    let before = server.stats().recv;
    let receiver = Sleeper::spawn(move || expect(&mut server, b"at last").map(|()| server))?;
    let sleeps = receiver.sleeps()?;
    thread::sleep(Duration::from_millis(600));
    assert!(receiver.is_asleep());
    assert_eq!(receiver.sleeps()?, sleeps);

    client.send(b"at last")?;
    assert_eq!(receiver.join()?.stats().recv.sleeps, before.sleeps + 1);
    Ok(())
}
