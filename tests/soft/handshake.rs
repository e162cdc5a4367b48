//! MPA set-up with peers that are old, slow or not iWARP at all.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;
use std::{iter, thread};

use harness::{Result, Usage, assert_error, eventually};
use rdma_cm::{Connector, Error};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use socket2::{Domain, Socket, Type};

use crate::tcp_peer::{PING, REQUEST, bind, config, with_socket};

harness::tests![
    a_revision_1_client_exchanges_messages,
    a_responder_speaks_first_if_the_initiator_does_not,
    a_listener_that_is_not_iwarp_is_named_as_such,
    a_request_for_markers_is_rejected,
    stalled_and_foreign_clients_do_not_lock_out_a_good_one,
    a_stalled_handshake_is_dropped_at_its_deadline,
    a_listener_out_of_descriptors_says_so_rests_and_recovers,
];

fn a_revision_1_client_exchanges_messages() -> Result<()> {
    let (mut socket, mut endpoint) = with_socket(&config())?;
    endpoint.post_recv(endpoint.alloc(4)?)?;
    socket.write_all(PING)?;
    let message = endpoint.get_recv_completion()?;
    endpoint.send(message.data())?;
    let mut echo = [0; PING.len()];
    socket.read_exact(&mut echo)?;
    assert_eq!(echo, PING);
    Ok(())
}

fn a_responder_speaks_first_if_the_initiator_does_not() -> Result<()> {
    let (mut socket, mut endpoint) = with_socket(&config())?;
    endpoint.send(b"ping")?;
    let mut message = [0; PING.len()];
    socket.read_exact(&mut message)?;
    assert_eq!(message, PING);
    Ok(())
}

fn a_listener_that_is_not_iwarp_is_named_as_such() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let connector = Connector::resolve(listener.local_addr()?, &config())?;
    let client = thread::spawn(|| connector.connect());
    let (mut socket, _) = listener.accept()?;
    socket.write_all(b"220 hello\r\n")?;
    let text = assert_error!(client.join().unwrap(), Error::Unreachable { .. });
    assert!(
        text.ends_with(r#"does not speak iWARP (it sent "220 hello\r\n")"#),
        "{text}"
    );
    Ok(())
}

fn a_request_for_markers_is_rejected() -> Result<()> {
    let listener = bind(&config())?;
    let mut socket = TcpStream::connect(listener.local_addr())?;
    socket.write_all(b"MPA ID Req Frame\x80\x01\0\0")?;
    thread::spawn(move || listener.get_request().map(drop));
    let mut reply = Vec::new();
    socket.read_to_end(&mut reply)?;
    assert_eq!(reply, b"MPA ID Rep Frame\x20\x01\0\0");
    Ok(())
}

fn stalled_and_foreign_clients_do_not_lock_out_a_good_one() -> Result<()> {
    let listener = bind(&config().backlog(4).connect_timeout(Duration::MAX))?;
    let (before, mut sockets) = (Usage::now()?.descriptors, Vec::new());
    let bad: [&[u8]; 3] = [b"", &REQUEST[..18], b"GET / HTTP/1.1\r\n"];
    for start in bad.repeat(30).into_iter().chain([REQUEST]) {
        let mut socket = TcpStream::connect(listener.local_addr())?;
        socket.write_all(start)?;
        sockets.push(socket);
    }
    let request = listener.get_request()?;
    assert_eq!(request.peer_addr(), sockets[90].local_addr()?);
    assert!(Usage::now()?.descriptors <= before + sockets.len() + 4 + 2);
    Ok(())
}

fn a_stalled_handshake_is_dropped_at_its_deadline() -> Result<()> {
    let listener = bind(&config().connect_timeout(Duration::from_millis(50)))?;
    let mut socket = TcpStream::connect(listener.local_addr())?;
    socket.write_all(&REQUEST[..18])?;
    thread::spawn(move || listener.get_request().map(drop));
    assert_eq!(socket.read(&mut [0])?, 0);
    Ok(())
}

fn a_listener_out_of_descriptors_says_so_rests_and_recovers() -> Result<()> {
    const WAIT: Duration = Duration::from_millis(600);
    let listener = bind(&config())?;
    let [told, waiting] = [(); 2].map(|()| Socket::new(Domain::IPV4, Type::STREAM, None));
    let (told, waiting) = (told?, waiting?);
    let ask = |socket: Socket| -> Result<TcpStream> {
        socket.connect(&listener.local_addr().into())?;
        socket.send(REQUEST)?;
        Ok(socket.into())
    };
    let limit = getrlimit(Resource::Nofile);
    let allow = |current| setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    allow(Some(64))?;
    let _hoard: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();

    let mut told = ask(told)?;
    told.set_nonblocking(true)?;
    let mut reply = Vec::new();
    eventually(|| {
        Ok(listener.try_get_request()?.is_none() && told.read_to_end(&mut reply).is_ok())
    })?;
    let reply = String::from_utf8_lossy(&reply);
    assert!(
        reply.contains("the server cannot accept") && reply.contains("ulimit -n"),
        "{reply}"
    );

    // Now even the descriptor that it keeps for that is of no use.
    allow(Some(3))?;
    let waiting = ask(waiting)?;
    let before = clock_gettime(ClockId::ThreadCPUTime);
    assert_error!(listener.get_request_timeout(WAIT), Error::TimedOut { .. });
    let spent = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime) - before)?;
    assert!(spent < WAIT / 4, "it spun for {spent:?}");

    allow(limit.current)?;
    assert_eq!(listener.get_request()?.peer_addr(), waiting.local_addr()?);
    Ok(())
}
