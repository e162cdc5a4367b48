//! Stopping waits from another thread.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use harness::{Result, Sleeper, assert_error, bind, eventually, pair};
use rdma_cm::{Canceller, Config, Connector, Error, Interest};

use crate::fixtures::{MOMENT, exchange, expect, small_pair};

harness::tests![
    a_blocked_waiter_stops_and_the_connection_still_works,
    it_stays_set_until_reset_and_loses_nothing,
    one_stops_many_waiters,
    it_stops_a_listener_and_a_connect,
    it_does_not_cut_a_disconnect_short,
    it_stops_a_connect_whose_peer_accepts_and_falls_silent,
];

fn a_blocked_waiter_stops_and_the_connection_still_works() -> Result<()> {
    let (mut client, mut server) = small_pair()?;
    let canceller = server.canceller()?;
    for _ in 0..20 {
        let waiter = Sleeper::spawn(move || (server.get_recv_completion(), server))?;
        canceller.cancel();
        let outcome;
        (outcome, server) = waiter.join();
        assert_error!(outcome, Error::Cancelled);
        canceller.reset();
    }
    assert_eq!(server.stats().recv.arms, 1);
    exchange(&mut client, &mut server)
}

fn it_stays_set_until_reset_and_loses_nothing() -> Result<()> {
    let (mut client, mut server) = small_pair()?;
    let canceller = server.canceller()?;
    canceller.cancel();
    client.send(b"first")?;
    client.send(b"second")?;
    eventually(|| Ok(server.try_get_recv_completion()?.is_some()))?;
    assert_error!(server.get_recv_completion(), Error::Cancelled);
    assert_error!(
        server.get_recv_completion_timeout(Duration::MAX),
        Error::Cancelled
    );
    assert_error!(server.wait(Interest::BOTH, None), Error::Cancelled);

    canceller.reset();
    expect(&mut server, b"second")?;
    let before = server.stats().recv.sleeps;
    assert_error!(
        server.get_recv_completion_timeout(MOMENT),
        Error::TimedOut { .. }
    );
    assert!(
        server.stats().recv.sleeps <= before + 3,
        "the reset left it readable"
    );
    Ok(())
}

fn one_stops_many_waiters() -> Result<()> {
    let canceller = Canceller::new()?;
    let (mut client, server) = pair(&Config::default().canceller(&canceller), 1, 64)?;
    let (mut sender, mut receiver) = server.split();
    let whole = Sleeper::spawn(move || (client.get_recv_completion(), client))?;
    let sending = Sleeper::spawn(move || (sender.wait(None), sender))?;
    let receiving = Sleeper::spawn(move || (receiver.get_recv_completion(), receiver))?;
    canceller.cancel();
    let (whole, sending, receiving) = (whole.join(), sending.join(), receiving.join());
    assert_error!(whole.0, Error::Cancelled);
    assert_error!(sending.0, Error::Cancelled);
    assert_error!(receiving.0, Error::Cancelled);
    Ok(())
}

fn it_stops_a_listener_and_a_connect() -> Result<()> {
    let canceller = Canceller::new()?;
    let config = Config::default()
        .canceller(&canceller)
        .connect_timeout(Duration::MAX);
    let (unvisited, unattended) = (bind(&config)?, bind(&Config::default())?);
    let connector = Connector::resolve(unattended.local_addr(), &config)?;
    let listening = Sleeper::spawn(move || unvisited.get_request())?;
    let connecting = Sleeper::spawn(move || connector.connect())?;
    canceller.cancel();
    assert_error!(listening.join(), Error::Cancelled);
    assert_error!(
        harness::bounded(Duration::ZERO, || connecting.join()),
        Error::Cancelled
    );
    Ok(())
}

fn it_does_not_cut_a_disconnect_short() -> Result<()> {
    let (mut client, mut server) = small_pair()?;
    client.canceller()?.cancel();
    client.send(b"last")?;
    client.disconnect()?;
    expect(&mut server, b"last")
}

fn it_stops_a_connect_whose_peer_accepts_and_falls_silent() -> Result<()> {
    const REPLY: &[u8] = b"MPA ID Rep Frame\x10\x02\0\x04\0\x10\0\x10";
    if !harness::device()?.name().starts_with("siw") {
        return harness::skip("only on siw does a connect wait for more than the accept");
    }
    let canceller = Canceller::new()?;
    let config = Config::default()
        .canceller(&canceller)
        .connect_timeout(Duration::MAX);
    let listener = TcpListener::bind(harness::address())?;
    let connector = Connector::resolve(listener.local_addr()?, &config)?;
    let connecting = thread::spawn(move || connector.connect());
    let (mut socket, _) = listener.accept()?;
    socket.read_exact(&mut [0; REPLY.len()])?;
    socket.write_all(REPLY)?;
    // The first frame, which is never answered.
    socket.read_exact(&mut [0])?;
    canceller.cancel();
    assert_error!(connecting.join().unwrap(), Error::Cancelled);
    Ok(())
}
