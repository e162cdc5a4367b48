//! Connecting, accepting and rejecting.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Context;
use harness::{Result, assert_error, bind, bounded, ip, pair_through, vacant_address};
use rdma_cm::{Canceller, Config, Connector, Endpoint, Error, Listener, Transport};

use crate::fixtures::{MOMENT, exchange, expect, pattern, scaled};

harness::tests![
    a_client_can_send_the_instant_it_is_connected,
    a_frame_that_siw_overlooks_is_delivered,
    siw_sends_nothing_behind_a_reply_that_is_still_unread,
    a_connect_survives_the_loss_of_its_source_port,
    a_listener_that_siw_has_closed_says_so,
    a_server_can_speak_first,
    private_data_up_to_the_limit_crosses_both_ways,
    private_data_past_the_limit_is_an_error_that_states_it,
    no_listener_is_a_refusal_and_a_retry_works,
    a_reject_carries_its_reason_as_data,
    an_unanswered_connect_times_out_and_harms_no_one,
    a_client_that_gives_up_at_any_point_is_a_disconnect,
    waiting_for_a_client_times_out,
    accept_nowait_serves_clients_in_any_order,
    a_request_can_be_given_its_own_settings,
];

const MPA_REQUEST: &[u8] = b"MPA ID Req Frame\x10\x02\0\x04\0\x10\0\x10";

type Client = JoinHandle<rdma_cm::Result<Endpoint>>;

fn connector(listener: &Listener) -> Result<Connector> {
    let mut connector = Connector::resolve(listener.local_addr(), &Config::default())?;
    connector.post_recv(connector.alloc(64)?)?;
    Ok(connector)
}

fn start_client(listener: &Listener, private_data: &[u8]) -> Result<Client> {
    let (connector, private_data) = (connector(listener)?, private_data.to_vec());
    Ok(thread::spawn(move || connector.connect_with(&private_data)))
}

/// The most private data in a connect, an accept and a reject.
fn limits() -> Result<[usize; 3]> {
    Ok(match harness::device()?.transport() {
        Transport::Iwarp => [251; 3],
        _ => [56, 196, 148],
    })
}

fn a_client_can_send_the_instant_it_is_connected() -> Result<()> {
    let listener = bind(&Config::default())?;
    for _ in 0..scaled(200, 30) {
        let connector = connector(&listener)?;
        // It then stays quiet, so that nothing later can shake a stuck message loose.
        let client = thread::spawn(|| {
            let mut client = connector.connect()?;
            client.send(b"at once").map(|()| client)
        });
        let mut request = listener.get_request()?;
        request.post_recv(request.alloc(64)?)?;
        let mut server = request.accept()?;
        expect(&mut server, b"at once")?;
        client.join().unwrap()?;
    }
    Ok(())
}

/// A frame that comes before the accept is overlooked just as one that comes during it.
fn a_frame_that_siw_overlooks_is_delivered() -> Result<()> {
    const PING: &[u8] = b"\0\x16\x41\x43\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\0ping\0\0\0\0";
    if !harness::device()?.name().starts_with("siw") {
        return harness::skip("only siw overlooks a frame");
    }
    let listener = bind(&Config::default())?;
    let mut socket = TcpStream::connect(listener.local_addr())?;
    socket.set_nodelay(true)?;
    socket.write_all(MPA_REQUEST)?;
    let mut request = listener.get_request()?;
    socket.write_all(PING)?;
    request.post_recv(request.alloc(64)?)?;
    let mut server = request.accept_nowait(&[])?;
    let _client = thread::spawn(move || -> Result<_> {
        let mut read = [0; 52];
        socket.read_exact(&mut [0; MPA_REQUEST.len()])?;
        socket.read_exact(&mut read)?;
        let sink = &read[20..32];
        socket.write_all(&[b"\0\x0e\xc1\x42", sink, &[0; 4]].concat())?;
        Ok(socket)
    });
    expect(&mut server, b"ping")
}

/// A siw client fails its connect if it finds more than the reply, and a busy one can be late.
fn siw_sends_nothing_behind_a_reply_that_is_still_unread() -> Result<()> {
    if !harness::device()?.name().starts_with("siw") {
        return harness::skip("only siw can see what its client has read");
    }
    let listener = bind(&Config::default())?;
    let mut socket = TcpStream::connect(listener.local_addr())?;
    socket.write_all(MPA_REQUEST)?;
    let request = listener.get_request()?;
    let start = Instant::now();
    let mut server = request.accept()?;
    let speaker = thread::spawn(move || server.send(b"hello").map(|()| server));
    thread::sleep(Duration::from_millis(300));
    let length = socket.read(&mut [0; 100])?;
    // The server's patience does have an end.
    assert!(length == MPA_REQUEST.len() || start.elapsed() > Duration::from_millis(1900));
    speaker.join().unwrap()?;
    Ok(())
}

/// It also loses it if the process is stopped, and the kernel starts the connect again.
fn a_connect_survives_the_loss_of_its_source_port() -> Result<()> {
    if !harness::device()?.name().starts_with("siw") {
        return harness::skip("only siw takes its source port from TCP after choosing it");
    }
    let listener = bind(&Config::default())?;
    let connector = connector(&listener)?;
    let ids = Command::new("rdma")
        .args(["resource", "show", "cm_id"])
        .output()?;
    let (ids, ours) = (
        String::from_utf8(ids.stdout)?,
        format!(" pid {} ", std::process::id()),
    );
    let id = ids
        .lines()
        .find(|id| id.contains(&ours) && !id.contains("LISTEN"));
    let source = id.and_then(|id| id.split(' ').skip_while(|&word| word != "src-addr").nth(1));
    let thief = TcpListener::bind(source.context("the connector is not listed")?)?;

    let client = thread::spawn(|| connector.connect());
    let mut server = listener.get_request()?.accept()?;
    let mut client = client.join().unwrap()?;
    assert_ne!(client.local_addr(), thief.local_addr()?);
    server.send(b"into the first receive")?;
    expect(&mut client, b"into the first receive")
}

fn a_listener_that_siw_has_closed_says_so() -> Result<()> {
    if !harness::device()?.name().starts_with("siw") {
        return harness::skip("only siw closes a listener after a port scan");
    }
    if std::env::var_os("RDMA_TEST_KERNEL_FAULTS").is_none() {
        return harness::skip("it corrupts the kernel; set RDMA_TEST_KERNEL_FAULTS=1 in a guest");
    }
    let listener = bind(&Config::default())?;
    while TcpStream::connect(listener.local_addr()).is_ok() {}
    let text = assert_error!(listener.get_request(), Error::Device(_));
    assert!(text.contains("port scan"), "{text}");
    let address = listener.local_addr();
    drop(listener);
    let again = Listener::bind(address, &Config::default()).map(drop);
    assert_eq!(again.unwrap_err().kind(), ErrorKind::AddrInUse);
    Ok(())
}

fn a_server_can_speak_first() -> Result<()> {
    let listener = bind(&Config::default())?;
    for waits in [true, false] {
        let client = start_client(&listener, &[])?;
        let request = listener.get_request()?;
        let mut server = if waits {
            request.accept()?
        } else {
            request.accept_nowait(&[])?
        };
        server.send(b"hello")?;
        server.disconnect()?;
        expect(&mut client.join().unwrap()?, b"hello")?;
    }
    Ok(())
}

fn private_data_up_to_the_limit_crosses_both_ways() -> Result<()> {
    let listener = bind(&Config::default())?;
    let [connect, accept, reject] = limits()?.map(|limit| pattern(limit, limit));
    let client = start_client(&listener, &connect)?;
    let request = listener.get_request()?;
    assert_eq!(request.private_data(), connect);
    let server = request.accept_with(&accept)?;
    assert_eq!(server.private_data(), connect);
    assert_eq!(client.join().unwrap()?.private_data(), accept);

    let client = start_client(&listener, b"short")?;
    let request = listener.get_request()?;
    let padding = request.private_data().strip_prefix(b"short");
    assert!(padding.is_some_and(|padding| padding.iter().all(|&byte| byte == 0)));
    request.reject(&reject)?;
    assert_error!(client.join().unwrap(), Error::Rejected { data, .. } if data == reject);
    Ok(())
}

fn private_data_past_the_limit_is_an_error_that_states_it() -> Result<()> {
    let listener = bind(&Config::default())?;
    let states = |outcome: rdma_cm::Result<()>, limit: usize| {
        let text = assert_error!(outcome, Error::TooLarge { .. });
        assert!(
            text.contains("private data") && text.ends_with(&format!("limit is {limit}")),
            "{text}"
        );
    };
    let [connect, accept, reject] = limits()?;
    states(
        connector(&listener)?
            .connect_with(&vec![1; connect + 1])
            .map(drop),
        connect,
    );

    let client = start_client(&listener, &[])?;
    states(
        listener
            .get_request()?
            .accept_with(&vec![1; accept + 1])
            .map(drop),
        accept,
    );
    assert_error!(client.join().unwrap(), Error::Rejected { .. });

    let client = start_client(&listener, &[])?;
    states(listener.get_request()?.reject(&vec![1; reject + 1]), reject);
    assert_error!(client.join().unwrap(), Error::Rejected { .. });
    Ok(())
}

fn no_listener_is_a_refusal_and_a_retry_works() -> Result<()> {
    let config = Config::default();
    let address = vacant_address(ip())?;
    for _ in 0..3 {
        let text = assert_error!(
            Connector::resolve(address, &config)?.connect(),
            Error::Refused { .. }
        );
        assert!(
            text.contains(&format!("nothing listens at {address}")),
            "{text}"
        );
        assert!(
            text.contains(&harness::device()?.provider().to_string()),
            "{text}"
        );
    }
    let (mut client, mut server) =
        pair_through(&Listener::bind(address, &config)?, &config, 1, 64)?;
    exchange(&mut client, &mut server)
}

fn a_reject_carries_its_reason_as_data() -> Result<()> {
    let listener = bind(&Config::default())?;
    let client = start_client(&listener, &[])?;
    listener.get_request()?.reject(b"too\nbusy\x1b")?;
    let text = assert_error!(client.join().unwrap(), Error::Rejected { .. });
    assert!(text.ends_with(r#": "too\nbusy\x1b""#), "{text}");
    Ok(())
}

fn an_unanswered_connect_times_out_and_harms_no_one() -> Result<()> {
    const TIMEOUT: Duration = Duration::from_millis(500);
    let listener = bind(&Config::default())?;
    let mut connector = Connector::resolve(listener.local_addr(), &Config::default())?;
    connector.configure(&Config::default().connect_timeout(TIMEOUT))?;
    let start = Instant::now();
    let client = thread::spawn(|| bounded(TIMEOUT, || connector.connect()));
    let mut request = listener.get_request()?;
    let text = assert_error!(client.join().unwrap(), Error::Unreachable { .. });
    assert!(
        start.elapsed() >= TIMEOUT && text.contains("500ms"),
        "{text}"
    );

    let late = bounded(Duration::ZERO, || {
        request.post_recv(request.alloc(64)?)?;
        request.accept()?.get_recv_completion()
    });
    assert_error!(late, Error::Disconnected);
    let (mut client, mut server) = pair_through(&listener, &Config::default(), 1, 64)?;
    exchange(&mut client, &mut server)
}

fn a_client_that_gives_up_at_any_point_is_a_disconnect() -> Result<()> {
    let listener = bind(&Config::default())?;
    for step in 0..60 {
        let canceller = Canceller::new()?;
        let config = Config::default().canceller(&canceller);
        let connector = Connector::resolve(listener.local_addr(), &config)?;
        let client = thread::spawn(|| connector.connect().map(drop));
        let mut request = listener.get_request()?;
        let leaver = thread::spawn(move || {
            thread::sleep(Duration::from_micros(step * step));
            canceller.cancel();
            client.join().unwrap()
        });
        let serve = || {
            request.post_recv(request.alloc(64)?)?;
            request.accept()?.get_recv_completion()
        };
        assert_error!(serve(), Error::Disconnected);
        let left = leaver.join().unwrap();
        assert!(matches!(left, Ok(()) | Err(Error::Cancelled)), "{left:?}");
    }
    Ok(())
}

fn waiting_for_a_client_times_out() -> Result<()> {
    let listener = bind(&Config::default())?;
    for timeout in [Duration::ZERO, MOMENT] {
        let start = Instant::now();
        assert_error!(
            listener.get_request_timeout(timeout),
            Error::TimedOut { .. }
        );
        assert!(start.elapsed() >= timeout);
    }
    let client = start_client(&listener, &[])?;
    let _server = listener.get_request_timeout(Duration::MAX)?.accept()?;
    Ok(client.join().unwrap().map(drop)?)
}

fn accept_nowait_serves_clients_in_any_order() -> Result<()> {
    let listener = bind(&Config::default())?;
    let mut waiting = Vec::new();
    for number in 0..3 {
        waiting.push((
            number,
            start_client(&listener, &[number])?,
            listener.get_request()?,
        ));
    }
    for (number, client, mut request) in waiting.into_iter().rev() {
        request.post_recv(request.alloc(64)?)?;
        let mut server = request.accept_nowait(&[number])?;
        let mut client = client.join().unwrap()?;
        assert_eq!(
            (client.private_data()[0], server.private_data()[0]),
            (number, number)
        );
        exchange(&mut client, &mut server)?;
    }
    Ok(())
}

fn a_request_can_be_given_its_own_settings() -> Result<()> {
    let listener = bind(&Config::default())?;
    let client = start_client(&listener, &[])?;
    let mut request = listener.get_request()?;
    request.configure(&Config::default().recv_depth(1))?;
    request.post_recv(request.alloc(64)?)?;
    assert_error!(
        request.post_recv(request.alloc(64)?).map_err(Error::from),
        Error::QueueFull
    );
    assert_error!(
        request.configure(&Config::default()),
        Error::InvalidInput(_)
    );
    let mut server = request.accept()?;
    exchange(&mut client.join().unwrap()?, &mut server)
}
