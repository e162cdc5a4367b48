//! Dropping each type at each stage.

use std::os::fd::AsFd;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use harness::{
    Child, Result, Usage, assert_error, bind, bounded, eventually, ip, pair_through, vacant_address,
};
use rdma_cm::{Config, Connector, Endpoint, Error, Interest, Listener, Provider};
use rustix::process::Signal;

use crate::event_loop::Loop;
use crate::fixtures::{exchange, holding, small_pair};

harness::tests![
    nothing_leaks_from_a_listener_or_a_connector,
    a_connect_that_meets_a_closing_listener_is_turned_away,
    nothing_leaks_from_a_request,
    nothing_leaks_from_an_endpoint_with_events_unread_and_work_posted,
    nothing_leaks_when_a_thread_panics,
    an_unconfirmed_client_hears_of_the_end_without_being_waited_for,
    connections_and_requests_outlive_their_listener,
    a_listeners_port_is_free_once_it_is_dropped
    ; peers: be_left
];

/// Runs `stages`, and waits for the process to hold no more than before.
fn without_leaks(stages: impl FnOnce() -> Result<()>) -> Result<()> {
    // A device stays open once it has been used, with one thread for its errors.
    if Provider::detect()? == Provider::Verbs {
        harness::device()?;
    }
    let mut seen = Usage::now()?;
    let before = seen;
    println!("before: {before:?}");
    stages()?;
    eventually(|| {
        let now = Usage::now()?;
        if std::mem::replace(&mut seen, now) != now {
            println!("after: {now:?}");
        }
        Ok(now.is_within(before))
    })
}

fn start_client(listener: &Listener) -> Result<JoinHandle<rdma_cm::Result<Endpoint>>> {
    let mut connector = Connector::resolve(listener.local_addr(), &Config::default())?;
    connector.post_recv(connector.alloc(64)?)?;
    Ok(thread::spawn(|| connector.connect()))
}

fn nothing_leaks_from_a_listener_or_a_connector() -> Result<()> {
    without_leaks(|| {
        let config = Config::default();
        let address = vacant_address(ip())?;
        let listener = Listener::bind(address, &config)?;
        drop(Connector::resolve(address, &config)?);

        let mut connector = Connector::resolve(address, &config)?;
        let outlives_it = connector.alloc(64)?;
        connector.post_recv(connector.alloc(64)?)?;
        drop((connector, outlives_it));

        let mut hasty = Connector::resolve(address, &config)?;
        hasty.configure(&config.clone().connect_timeout(Duration::from_millis(300)))?;
        assert_error!(hasty.connect(), Error::Unreachable { .. });
        drop(listener.get_request()?);

        let unread = start_client(&listener)?;
        Loop::level(listener.as_fd())?.sleep();
        drop(listener);
        assert_error!(unread.join().unwrap(), Error::Rejected { .. });
        assert_error!(
            Connector::resolve(address, &config)?.connect(),
            Error::Refused { .. }
        );
        Ok(())
    })
}

fn a_connect_that_meets_a_closing_listener_is_turned_away() -> Result<()> {
    let (config, address) = (Config::default(), vacant_address(ip())?);
    let is_siw = harness::device()?.name().starts_with("siw");
    for step in 0..60 {
        let listener = Listener::bind(address, &config)?;
        let client = start_client(&listener)?;
        // The close falls at ever later points of the handshake.
        thread::sleep(Duration::from_micros(step * step));
        drop(listener);
        match client.join().unwrap() {
            // The kernel forgets a request that is between the device and its listener.
            Err(Error::Unreachable { reason, .. }) if is_siw && reason.contains("no answer") => {
                break;
            }
            outcome => drop(assert_error!(
                outcome,
                Error::Refused { .. } | Error::Rejected { .. }
            )),
        }
    }
    Ok(())
}

fn nothing_leaks_from_a_request() -> Result<()> {
    without_leaks(|| {
        let listener = bind(&Config::default())?;
        for posts in [0, 2] {
            let client = start_client(&listener)?;
            let mut request = listener.get_request()?;
            for _ in 0..posts {
                request.post_recv(request.alloc(64)?)?;
            }
            drop(request);
            assert_error!(client.join().unwrap(), Error::Rejected { .. });
        }
        let client = start_client(&listener)?;
        drop(listener.get_request()?.accept_nowait(&[])?);
        let outcome = client
            .join()
            .unwrap()
            .and_then(|mut client| client.get_recv_completion());
        assert_error!(outcome, Error::Disconnected | Error::Rejected { .. });
        Ok(())
    })
}

fn busy_pair() -> Result<(Endpoint, Endpoint)> {
    let (mut client, mut server) = small_pair()?;
    for endpoint in [&mut client, &mut server] {
        endpoint.canceller()?;
        endpoint.prepare_to_wait()?;
    }
    for endpoint in [&mut client, &mut server] {
        endpoint.post_send(holding(endpoint.domain(), b"posted")?)?;
        endpoint.send(b"copied")?;
        endpoint.flush()?;
    }
    Ok((client, server))
}

fn nothing_leaks_from_an_endpoint_with_events_unread_and_work_posted() -> Result<()> {
    without_leaks(|| {
        drop(busy_pair()?);

        let (client, mut server) = busy_pair()?;
        let outlives_it = server.get_recv_completion()?;
        drop((server, client));
        assert_eq!(outlives_it.data(), b"posted");

        let (mut client, mut server) = busy_pair()?;
        client.post_send(holding(client.domain(), b"in flight")?)?;
        client.abort();
        assert_error!(server.wait(Interest::NONE, None), Error::Disconnected);

        let (client, server) = busy_pair()?;
        let (client, server) = (client.split(), server.split());
        drop((client.0, server.1, client.1, server.0));
        Ok(())
    })
}

fn nothing_leaks_when_a_thread_panics() -> Result<()> {
    without_leaks(|| {
        let (client, mut server) = busy_pair()?;
        let unwinding = thread::spawn(move || {
            let _held = client;
            std::panic::resume_unwind(Box::new(()));
        });
        assert!(unwinding.join().is_err());
        assert_error!(server.wait(Interest::NONE, None), Error::Disconnected);
        Ok(())
    })
}

fn an_unconfirmed_client_hears_of_the_end_without_being_waited_for() -> Result<()> {
    let listener = bind(&Config::default())?;
    let address = listener.local_addr().to_string();
    for kept in [false, true] {
        let mut client = Child::spawn(harness::peer(be_left)?.arg(&address))?;
        let request = listener.get_request()?;
        client.stop()?;
        let mut server = request.accept_nowait(&[])?;
        let _server = bounded(Duration::from_secs(1), || {
            server.disconnect().map(|()| kept.then_some(server))
        })?;
        client.signal(Signal::CONT)?;
        assert!(client.wait()?.success());
    }
    Ok(())
}

fn be_left(arguments: &[String]) -> Result<()> {
    let connector = Connector::resolve(&arguments[0], &Config::default())?;
    let outcome = connector
        .connect()
        .and_then(|mut client| client.wait(Interest::NONE, None));
    assert_error!(outcome, Error::Disconnected | Error::Rejected { .. });
    Ok(())
}

fn connections_and_requests_outlive_their_listener() -> Result<()> {
    let listener = bind(&Config::default())?;
    let (mut client, mut server) = pair_through(&listener, &Config::default(), 1, 64)?;
    let (welcome, mut to_accept) = (start_client(&listener)?, listener.get_request()?);
    let (unwelcome, to_reject) = (start_client(&listener)?, listener.get_request()?);
    drop(listener);

    exchange(&mut client, &mut server)?;
    to_reject.reject(b"no")?;
    assert_error!(unwelcome.join().unwrap(), Error::Rejected { data, .. } if data.starts_with(b"no"));
    to_accept.post_recv(to_accept.alloc(64)?)?;
    let mut server = to_accept.accept()?;
    exchange(&mut welcome.join().unwrap()?, &mut server)
}

fn a_listeners_port_is_free_once_it_is_dropped() -> Result<()> {
    let config = Config::default();
    let address = vacant_address(ip())?;
    let listener = Listener::bind(address, &config)?;
    let (mut client, mut server) = pair_through(&listener, &config, 1, 64)?;
    exchange(&mut client, &mut server)?;
    // A restarting server closes first, which leaves TCP's TIME-WAIT on its port.
    drop((listener, server));
    assert_error!(client.get_recv_completion(), Error::Disconnected);
    drop(client);

    let (mut client, mut server) =
        pair_through(&Listener::bind(address, &config)?, &config, 1, 64)?;
    exchange(&mut client, &mut server)
}
