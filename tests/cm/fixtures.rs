//! Data and steps that the tests of memory and of optional features share.

use harness::{Result, device, skip};
use rdma_cm::{Buffer, Capabilities, Domain, Endpoint, Error, Interest, Region};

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
