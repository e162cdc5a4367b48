//! Frames that break the protocol, from a client built on rdma-cm alone.

use std::net::SocketAddr;

use harness::{Result, Usage, assert_error};
use rdma_cm::{Connector, Endpoint};
use rdma_msg::{Config, Connection, Error, Listener};

use crate::support::*;

harness::tests![
    a_bad_frame_ends_only_its_own_connection,
    a_claimed_length_costs_no_memory,
];

/// A connection on which nothing has been sent yet.
pub fn shake_hands(address: SocketAddr) -> Result<Endpoint> {
    let mut connector = Connector::resolve(address, &Default::default())?;
    for _ in 0..32 {
        connector.post_recv(connector.alloc(256)?)?;
    }
    Ok(connector.connect_with(b"RMSG\x01\0\0\0\xff\xff\xff\xff")?)
}

/// A raw client that has granted its receives and sent one message, and its server.
fn raw_pair(listener: &Listener) -> Result<(Endpoint, Connection)> {
    let address = listener.local_addr();
    let client = spawn(move || shake_hands(address));
    let server = listener.accept()?;
    let mut client = client.join()?;
    client.send(b"\0\x08\x20\x08\0\0\0\0\0\0\0\x04good")?;
    Ok((client, server))
}

fn a_bad_frame_ends_only_its_own_connection() -> Result<()> {
    let listener = bind(&Config::default())?;
    let (mut bystander, mut its_server) = pair_through(&listener, &Config::default())?;
    for (frame, problem) in [
        (&b"\x01\x08\0\0\0\0\0\0\x40\0\0\x01"[..], "1073741825 bytes"),
        (b"\0\x08\xff\x08\0\0\0\0", "more than 255 credits"),
        (b"\0\x08\x01\x40\0\0\0\0", "2^64"),
        (b"\0\x08\0\0\0\0\0\x09", "never sent"),
        (b"\0\x08\0", "cut off"),
        (b"\0\x08\0\0\0\0\0\0\0\0\0\x05abc", "cut off"),
        (&[0; 257], "longer than the posted receive"),
    ] {
        let (mut client, mut server) = raw_pair(&listener)?;
        assert_eq!(next(&mut server)?, "good");
        client.send(frame)?;
        let text = assert_error!(server.recv(), Error::Protocol(_) | Error::Transport(_));
        assert!(text.contains(problem), "{text}");
        assert!(server.send("x").is_err() && client.get_recv_completion().is_err());

        bystander.send("still here")?;
        assert_eq!(next(&mut its_server)?, "still here");
    }
    Ok(())
}

fn a_claimed_length_costs_no_memory() -> Result<()> {
    let (mut client, mut server) = raw_pair(&bind(&Config::default())?)?;
    next(&mut server)?;
    let before = Usage::status("VmSize")?;
    // The start of 1 GiB, with a wish for many receives of 1 GiB, and enough frames for a grant.
    client.send(b"\x11\x1e\0\0\0\0\0\0\x40\0\0\0x")?;
    (0..28).try_for_each(|_| client.send(b"\x11\x1e\0\0\0\0\0\0x"))?;
    while server.stats().frames_received < 30 {
        assert_error!(server.recv_timeout(BRIEFLY), Error::TimedOut { .. });
    }
    client.get_recv_completion()?;
    assert!(server.stats().pinned_bytes <= 25 * MIB);
    // Another thread's first allocation may reserve 128 MiB meanwhile.
    assert!(Usage::status("VmSize")?.saturating_sub(before) << 10 < 200 * MIB);
    Ok(())
}
