//! Data and steps that many tests share.

use std::time::Duration;

use harness::{Result, device, skip};
use rdma_cm::{Buffer, Capabilities, Config, Domain, Endpoint, Error, Interest, Region};

/// For a wait that is meant to time out.
pub const MOMENT: Duration = Duration::from_millis(20);

/// Bytes that differ with the seed and do not repeat at any power of two.
pub fn pattern(seed: usize, length: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|index| (index + seed * 7) as u8).collect();
    let mut bytes = period.repeat(length.div_ceil(period.len()));
    bytes.truncate(length);
    bytes
}

pub fn new_domain() -> Result<Domain> {
    Ok(Domain::new(&device()?)?)
}

/// A buffer that is full of `bytes`.
pub fn holding(domain: &Domain, bytes: &[u8]) -> Result<Buffer> {
    let mut buffer = domain.alloc(bytes.len())?;
    buffer.extend_from_slice(bytes)?;
    Ok(buffer)
}

pub fn content(region: &Region) -> Result<Vec<u8>> {
    let mut bytes = vec![0; region.len()];
    region.read_at(0, &mut bytes)?;
    Ok(bytes)
}

/// Skips the test on a device that lacks `feature`.
pub fn require(feature: &str, has: impl Fn(&Capabilities) -> bool) -> Result<()> {
    match has(device()?.capabilities()) {
        true => Ok(()),
        false => skip(format!("the device has no {feature}")),
    }
}

/// Proves that a message gets through. `to` has no receive posted, before or after.
pub fn deliver(from: &mut Endpoint, to: &mut Endpoint) -> Result<()> {
    to.post_recv(to.alloc(16)?)?;
    from.send(b"still working")?;
    assert_eq!(to.get_recv_completion()?.data(), b"still working");
    Ok(())
}

/// Blocks until the connection ends, dropping whatever completes before that.
pub fn await_end(endpoint: &mut Endpoint) -> Error {
    loop {
        match endpoint.wait(Interest::BOTH, None) {
            Ok(ready) if ready.is_send() => drop(endpoint.try_get_send_completion()),
            Ok(_) => drop(endpoint.try_get_recv_completion()),
            Err(error) => return error,
        }
    }
}

/// A client and a server with default settings, each with 8 receives of 64 bytes posted.
pub fn small_pair() -> Result<(Endpoint, Endpoint)> {
    harness::pair(&Config::default(), 8, 64)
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
            Err(Error::Disconnected) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

/// `on_soft`, or fewer on a device, which may well be emulated. `RDMA_TEST_FULL=1` turns that off.
pub fn scaled(on_soft: u32, on_a_device: u32) -> u32 {
    match ["RDMA_TEST_ADDR", "RDMA_TEST_FULL"].map(std::env::var_os) {
        [Some(_), None] => on_a_device,
        _ => on_soft,
    }
}
