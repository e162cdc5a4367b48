//! Soft endpoints, and a bare socket that plays their peer.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use harness::Result;
use rdma_cm::{Config, Connector, Endpoint, Listener, Provider};

/// An MPA revision 1 request with no CRC and no private data.
pub const REQUEST: &[u8] = b"MPA ID Req Frame\0\x01\0\0";

/// The first Send of a connection, holding `ping`.
pub const PING: &[u8] = b"\0\x16\x41\x43\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\0ping\0\0\0\0";

pub fn config() -> Config {
    Config::default().provider(Provider::Soft)
}

pub fn bind(config: &Config) -> Result<Listener> {
    Ok(Listener::bind("127.0.0.1:0", config)?)
}

/// A client and a server with no receives posted.
pub fn pair(config: &Config) -> Result<(Endpoint, Endpoint)> {
    let listener = bind(config)?;
    let connector = Connector::resolve(listener.local_addr(), config)?;
    let client = thread::spawn(|| connector.connect());
    let server = listener.get_request()?.accept()?;
    Ok((client.join().unwrap()?, server))
}

/// A socket that has been accepted, and the endpoint that accepted it.
pub fn with_socket(config: &Config) -> Result<(TcpStream, Endpoint)> {
    let listener = bind(config)?;
    let mut socket = TcpStream::connect(listener.local_addr())?;
    socket.write_all(REQUEST)?;
    let endpoint = listener.get_request()?.accept()?;
    let mut reply = [0; 20];
    socket.read_exact(&mut reply)?;
    assert_eq!(&reply, b"MPA ID Rep Frame\0\x01\0\0");
    Ok((socket, endpoint))
}

/// Posts a Send that is too long for the sockets of both sides to hold.
pub fn post_flood(endpoint: &mut Endpoint) -> Result<usize> {
    const LENGTH: usize = 64 << 20;
    let mut buffer = endpoint.alloc(LENGTH)?;
    buffer.set_len(LENGTH)?;
    endpoint.post_send(buffer)?;
    Ok(LENGTH)
}
