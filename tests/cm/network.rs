//! A network that loses packets, splits, or loses a device.

use std::thread;
use std::time::{Duration, Instant};

use harness::{Network, Result, Side, Sleeper, assert_error, bounded, eventually, pair_through};
use rdma_cm::{Config, Connector, Endpoint, Error, Interest};
use rustix::event::{PollFd, PollFlags, poll};

use crate::event_loop::Loop;
use crate::fixtures::{MOMENT, echo, exchange, expect, pattern, scaled};

harness::tests![
    messages_survive_loss_a_small_mtu_and_a_partition,
    the_first_connection_to_a_neighbour_succeeds,
    silence_holds_up_no_connect_or_disconnect_past_its_bound,
    a_last_message_that_must_be_sent_again_survives_the_disconnect,
    removing_the_device_ends_every_wait,
];

fn messages_survive_loss_a_small_mtu_and_a_partition() -> Result<()> {
    let network = Network::new()?;
    network.set_mtu(576)?;
    let config = Config::default()
        .crc(true)
        .ack_timeout(Duration::from_millis(130));
    let (mut client, mut server) = network.pair(&config, 8, 20_000)?;

    network.lose(2)?;
    let mut random = fastrand::Rng::with_seed(12);
    for _ in 0..scaled(20, 2) {
        let burst: Vec<_> = (0..4)
            .map(|_| {
                pattern(
                    random.usize(..251),
                    random.usize(..scaled(20_000, 4000) as usize),
                )
            })
            .collect();
        for message in &burst {
            client.send(message)?;
            server.send(message)?;
        }
        for message in &burst {
            expect(&mut server, message)?;
            expect(&mut client, message)?;
        }
    }
    network.restore()?;

    let (mut client, mut server) = network.pair(&Config::default(), 1, 20_000)?;
    network.silence()?;
    client.send(&pattern(0, 20_000))?;
    assert_error!(
        server.get_recv_completion_timeout(10 * MOMENT),
        Error::TimedOut { .. }
    );
    network.restore()?;
    expect(&mut server, &pattern(0, 20_000))?;
    exchange(&mut client, &mut server)
}

fn the_first_connection_to_a_neighbour_succeeds() -> Result<()> {
    let network = Network::new()?;
    network.forget_neighbour()?;
    let (mut client, mut server) = bounded(Duration::from_secs(2), || {
        network.pair(&Config::default(), 1, 64)
    })?;
    exchange(&mut client, &mut server)
}

fn silence_holds_up_no_connect_or_disconnect_past_its_bound() -> Result<()> {
    const BOUND: Duration = Duration::from_millis(500);
    let network = Network::new()?;
    let config = network.client_config(&Config::default().linger(BOUND));
    let listener = network.bind(&Config::default().linger(BOUND))?;
    let (mut client, server) = pair_through(&listener, &config, 1, 64)?;
    network.silence()?;

    let start = Instant::now();
    let hasty = config.clone().connect_timeout(BOUND);
    let outcome = bounded(BOUND, || {
        Connector::resolve(listener.local_addr(), &hasty)?.connect()
    });
    assert_error!(outcome, Error::Unreachable { .. });
    assert!(start.elapsed() >= BOUND);

    client.send(b"lost")?;
    assert_error!(
        bounded(BOUND, || client.disconnect()),
        Error::TimedOut { .. }
    );
    bounded(BOUND, || drop((client, server, listener)));
    network.restore()
}

/// On siw the send completes at once, and closing the socket then lets the peer's next frame draw a
/// reset that discards it.
fn a_last_message_that_must_be_sent_again_survives_the_disconnect() -> Result<()> {
    let network = Network::new()?;
    let patient = Config::default()
        .linger(Duration::MAX)
        .ack_timeout(Duration::from_secs(1));
    for blocks in [true, false] {
        let (mut client, mut server) = network.pair(&patient, 1, 64)?;
        network.silence()?;
        server.send(b"crossing")?;
        client.send(b"last")?;
        let leaver = thread::spawn(move || -> Result<()> {
            while !blocks && !client.try_disconnect()? {
                poll(&mut [PollFd::new(&client.as_fd()?, PollFlags::IN)], None)?;
            }
            Ok(client.disconnect()?)
        });
        thread::sleep(MOMENT);
        network.restore()?;
        expect(&mut server, b"last")?;
        leaver.join().unwrap()?;
    }
    Ok(())
}

fn removing_the_device_ends_every_wait() -> Result<()> {
    type Form = fn(Endpoint) -> Result<()>;
    let forms: [Form; 4] = [
        |mut whole| Ok(whole.get_recv_completion().map(drop)?),
        |mut whole| eventually(|| Ok(whole.try_get_recv_completion()?.is_some())),
        |mut whole| Ok(Loop::edge(whole.as_fd()?)?.until_error(|| whole.prepare_to_wait())?),
        |whole| {
            let (mut sender, mut receiver) = whole.split();
            let sending = thread::spawn(move || sender.wait(None));
            assert!(receiver.get_recv_completion().is_err());
            Ok(sending.join().unwrap()?)
        },
    ];
    let network = Network::new()?;
    let listener = network.bind(&Config::default())?;
    let (address, config) = (
        listener.local_addr(),
        network.client_config(&Config::default()),
    );
    let connect = || pair_through(&listener, &config, 4, 64);
    let (mut waiters, mut clients) = (Vec::new(), Vec::new());
    for form in forms {
        let (client, server) = connect()?;
        waiters.push(thread::spawn(move || form(server)));
        clients.push(client);
    }
    let (_client, mut unattended) = connect()?;
    let (mut client, server) = connect()?;
    waiters.push(thread::spawn(move || echo(server)));
    client.send(b"ping")?;
    expect(&mut client, b"ping")?;
    let canceller = client.canceller()?;
    let traffic = thread::spawn(move || -> Result<()> {
        loop {
            client.send(b"ping")?;
            expect(&mut client, b"ping")?;
        }
    });
    let listening = Sleeper::spawn(move || listener.get_request())?;

    let mut removal = network.remove_device(Side::Server)?;
    assert_error!(listening.join(), Error::Device(_));
    for waiter in waiters {
        // iWARP closes the sockets first, which `echo` takes for a goodbye.
        if let Err(error) = waiter.join().unwrap() {
            assert!(
                matches!(
                    error.downcast_ref(),
                    Some(Error::Device(_) | Error::Disconnected)
                ),
                "{error}"
            );
        }
    }
    assert_error!(
        unattended.wait(Interest::BOTH, None),
        Error::Device(_) | Error::Disconnected
    );
    assert!(unattended.send(b"ping").is_err());
    drop(unattended);
    // The kernel finishes only once we have let go of the device.
    assert!(removal.wait()?.success());
    canceller.cancel();
    assert!(traffic.join().unwrap().is_err());

    assert_error!(
        rdma_cm::Listener::bind(address, &Config::default()),
        Error::NoDevice(_)
    );
    assert!(
        rdma_cm::devices()?
            .iter()
            .all(|device| device.name() != "server")
    );
    let (mut client, mut server) = crate::fixtures::small_pair()?;
    exchange(&mut client, &mut server)
}
