//! Keepalive. A socket filter that drops every packet stands in for a host that has gone.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use harness::{Result, assert_error, bounded};
use rdma_cm::{Endpoint, Error};
use socket2::{SockFilter, SockRef};

use crate::tcp_peer::{PING, config, post_flood, with_socket};

harness::tests![
    an_idle_connection_notices_within_a_bound_in_seconds,
    an_idle_connection_notices_within_a_shorter_bound,
    a_connection_with_bytes_in_flight_notices,
    a_stalled_connection_notices,
    a_peer_that_does_not_read_lives_until_it_goes_silent,
    a_disconnect_needs_no_answer_once_every_message_is_acknowledged,
    a_disconnect_waits_for_a_message_that_is_not_acknowledged,
];

/// The shortest bound that the kernel's own keepalive serves is a little under this.
const LONG: Duration = Duration::from_secs(4);
const SHORT: Duration = Duration::from_secs(1);

fn connect(bound: Duration) -> Result<(TcpStream, Endpoint)> {
    let (mut socket, mut endpoint) = with_socket(&config().keepalive(bound))?;
    for _ in 0..2 {
        endpoint.post_recv(endpoint.alloc(4)?)?;
    }
    socket.write_all(PING)?;
    endpoint.get_recv_completion()?;
    // The answer acknowledges it. The socket would not be silent if it had to retransmit.
    endpoint.send(b"ping")?;
    socket.read_exact(&mut [0; PING.len()])?;
    Ok((socket, endpoint))
}

fn silence(socket: &TcpStream) -> Result<()> {
    const RETURN: u16 = 0x06;
    Ok(SockRef::from(socket).attach_filter(&[SockFilter::new(RETURN, 0, 0, 0)])?)
}

fn assert_found_silent(endpoint: &mut Endpoint, bound: Duration) {
    let start = Instant::now();
    let outcome = bounded(bound, || endpoint.get_recv_completion());
    assert_error!(outcome, Error::PeerSilent(stated) if stated == bound);
    println!("found after {:?} of {bound:?}", start.elapsed());
}

fn an_idle_connection_notices_within_a_bound_in_seconds() -> Result<()> {
    let (socket, mut endpoint) = connect(LONG)?;
    silence(&socket)?;
    assert_found_silent(&mut endpoint, LONG);
    Ok(())
}

fn an_idle_connection_notices_within_a_shorter_bound() -> Result<()> {
    let (socket, mut endpoint) = connect(SHORT)?;
    assert_error!(
        endpoint.get_recv_completion_timeout(2 * SHORT),
        Error::TimedOut { .. }
    );
    silence(&socket)?;
    assert_found_silent(&mut endpoint, SHORT);
    Ok(())
}

fn a_connection_with_bytes_in_flight_notices() -> Result<()> {
    let (socket, mut endpoint) = connect(LONG)?;
    silence(&socket)?;
    endpoint.send(b"anyone?")?;
    assert_found_silent(&mut endpoint, LONG);
    Ok(())
}

fn a_stalled_connection_notices() -> Result<()> {
    let (mut socket, mut endpoint) = with_socket(&config().keepalive(LONG))?;
    socket.write_all(PING)?;
    endpoint.send(b"ping")?;
    socket.read_exact(&mut [0; PING.len()])?;
    silence(&socket)?;
    let outcome = bounded(LONG, || endpoint.wait(rdma_cm::Interest::NONE, None));
    assert_error!(outcome, Error::PeerSilent(_));
    Ok(())
}

fn a_peer_that_does_not_read_lives_until_it_goes_silent() -> Result<()> {
    let (socket, mut endpoint) = connect(SHORT)?;
    post_flood(&mut endpoint)?;
    assert_error!(
        endpoint.get_send_completion_timeout(3 * SHORT),
        Error::TimedOut { .. }
    );
    silence(&socket)?;
    // It takes two probes of the closed window, and the kernel decides when those go.
    assert_error!(endpoint.get_send_completion(), Error::PeerSilent(_));
    Ok(())
}

/// An endpoint whose one message was answered by a peer that has gone silent since.
fn answered_and_left() -> Result<(TcpStream, Endpoint)> {
    let (mut socket, mut endpoint) = with_socket(&config())?;
    endpoint.post_recv(endpoint.alloc(4)?)?;
    endpoint.send(b"ping")?;
    socket.read_exact(&mut [0; PING.len()])?;
    socket.write_all(PING)?;
    endpoint.get_recv_completion()?;
    silence(&socket)?;
    Ok((socket, endpoint))
}

fn a_disconnect_needs_no_answer_once_every_message_is_acknowledged() -> Result<()> {
    let (_socket, mut endpoint) = answered_and_left()?;
    Ok(endpoint.disconnect()?)
}

fn a_disconnect_waits_for_a_message_that_is_not_acknowledged() -> Result<()> {
    let (_socket, mut endpoint) = answered_and_left()?;
    endpoint.send(b"")?;
    assert_error!(endpoint.disconnect(), Error::TimedOut { .. });
    Ok(())
}
