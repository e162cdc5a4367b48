//! Small steps that many tests take.

use std::time::Duration;

use harness::Result;
use rdma_cm::{Buffer, Config, Domain, Endpoint};

/// For a wait that is meant to time out.
pub const MOMENT: Duration = Duration::from_millis(20);

/// A client and a server with default settings, each with 8 receives of 64 bytes posted.
pub fn small_pair() -> Result<(Endpoint, Endpoint)> {
    harness::pair(&Config::default(), 8, 64)
}

pub fn filled(domain: &Domain, bytes: &[u8]) -> Result<Buffer> {
    let mut buffer = domain.alloc(bytes.len())?;
    buffer.extend_from_slice(bytes)?;
    Ok(buffer)
}

/// Bytes that differ with `seed`.
pub fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Takes the next message, which must be `expected`, and posts its buffer again.
pub fn expect(endpoint: &mut Endpoint, expected: &[u8]) -> Result<()> {
    let message = endpoint.get_recv_completion()?;
    assert!(message.data() == expected, "the wrong message: {message:?}");
    endpoint.post_recv(message.into_buffer())?;
    Ok(())
}

/// Shows that a connection works in both directions.
pub fn exchange(client: &mut Endpoint, server: &mut Endpoint) -> Result<()> {
    client.send(b"ping")?;
    expect(server, b"ping")?;
    server.send(b"pong")?;
    expect(client, b"pong")
}

/// Sends every message back until the peer leaves.
pub fn echo(mut endpoint: Endpoint) -> Result<()> {
    let mut once = || {
        let message = endpoint.get_recv_completion()?;
        endpoint.send(message.data())?;
        Ok(endpoint.post_recv(message.into_buffer())?)
    };
    loop {
        match once() {
            Ok(_) => {}
            Err(rdma_cm::Error::Disconnected) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

/// `on_soft`, or fewer on a device, which may well be emulated.
pub fn scaled(on_soft: u32, on_a_device: u32) -> u32 {
    match std::env::var_os("RDMA_TEST_ADDR") {
        None => on_soft,
        Some(_) => on_a_device,
    }
}
