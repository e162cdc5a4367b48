//! `Region`: who may reach it, and until when.

use harness::{Result, assert_error, bind, connect_pair, device, pair, skip};
use rdma_cm::{Access, Config, Endpoint, Error, Region, RemoteSlice};

use crate::fixtures::{await_end, content, deliver, holding, new_domain};

harness::tests![
    copies_in_and_out_stay_within_it,
    an_empty_region_works,
    revoking_hands_over_what_the_peer_wrote,
    a_key_that_was_given_to_another_client_fails_only_its_user,
    a_revoked_key_fails_its_user,
    the_key_of_a_dropped_region_fails_its_user,
    a_range_that_leaves_the_region_fails_its_user,
    a_region_for_reading_cannot_be_written,
    a_region_for_writing_cannot_be_read,
];

const SECRET: [u8; 64] = [b's'; 64];

fn secret(owner: &Endpoint, access: Access) -> Result<Region> {
    let mut region = owner.domain().region(SECRET.len(), access)?;
    region.write_at(0, &SECRET)?;
    Ok(region)
}

type Attempt = fn(&mut Endpoint, RemoteSlice) -> Result<()>;

fn read_fails(client: &mut Endpoint, from: RemoteSlice) -> Result<()> {
    client.post_read(client.alloc(SECRET.len())?, from)?;
    assert!(client.get_send_completion().is_err());
    await_end(client);
    Ok(())
}

/// On iWARP the Write itself completes, and the connection fails afterwards.
fn write_fails(client: &mut Endpoint, to: RemoteSlice) -> Result<()> {
    client.post_write(holding(client.domain(), &[b'x'; SECRET.len()])?, to)?;
    await_end(client);
    Ok(())
}

const BOTH_FAIL: [Attempt; 2] = [read_fails, write_fails];

fn copies_in_and_out_stay_within_it() -> Result<()> {
    let domain = new_domain()?;
    let mut region = domain.region(6, Access::READ)?;
    assert_eq!(*region.domain(), domain);
    assert_eq!((region.len(), region.remote().len()), (6, 6));
    region.write_at(2, b"ab")?;
    region.write_at(6, b"")?;
    for offset in [5, 7, usize::MAX] {
        assert_error!(region.write_at(offset, b"xy"), Error::InvalidInput(_));
        assert_error!(region.read_at(offset, &mut [0; 2]), Error::InvalidInput(_));
    }
    assert_eq!(content(&region)?, b"\0\0ab\0\0");
    Ok(())
}

fn an_empty_region_works() -> Result<()> {
    let region = new_domain()?.region(0, Access::WRITE)?;
    assert!(region.is_empty() && region.remote().is_empty());
    assert_eq!(content(&region)?, b"");
    assert_eq!(region.revoke()?.capacity(), 0);
    Ok(())
}

fn revoking_hands_over_what_the_peer_wrote() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
    let region = server.domain().region(5000, Access::WRITE)?;
    let remote = RemoteSlice::from_bytes(&region.remote().to_bytes())?;
    client.post_write(holding(client.domain(), &[7; 5000])?, remote)?;
    deliver(&mut client, &mut server)?;

    let pinned = server.domain().pinned_bytes();
    let buffer = region.revoke()?;
    assert_eq!(buffer.as_ptr().addr() as u64, remote.address());
    client.post_recv(client.alloc(5000)?)?;
    server.post_send(buffer)?;
    assert!(client.get_recv_completion()?.data() == [7; 5000]);
    server.get_send_completion()?;
    assert_eq!(server.domain().pinned_bytes(), pinned - 5000);
    Ok(())
}

fn a_key_that_was_given_to_another_client_fails_only_its_user() -> Result<()> {
    let listener = bind(&Config::default())?;
    let connect = || connect_pair(&listener, &Config::default(), |_| Ok(()), |_| Ok(()));
    let (mut owner, mut owners_server) = connect()?;
    let region = secret(&owners_server, Access::READ | Access::WRITE)?;
    for attempt in BOTH_FAIL {
        let (mut other, mut others_server) = connect()?;
        let _its_own = secret(&others_server, Access::READ | Access::WRITE)?;
        attempt(&mut other, region.remote())?;
        await_end(&mut others_server);

        owner.post_read(owner.alloc(SECRET.len())?, region.remote())?;
        assert_eq!(owner.get_send_completion()?.data(), SECRET);
        deliver(&mut owner, &mut owners_server)?;
    }
    Ok(())
}

fn a_revoked_key_fails_its_user() -> Result<()> {
    for attempt in BOTH_FAIL {
        let (mut client, server) = pair(&Config::default(), 0, 0)?;
        let region = secret(&server, Access::READ | Access::WRITE)?;
        let remote = region.remote();
        let buffer = region.revoke()?;
        attempt(&mut client, remote)?;
        assert_eq!(*buffer, SECRET);
    }
    Ok(())
}

fn the_key_of_a_dropped_region_fails_its_user() -> Result<()> {
    for attempt in BOTH_FAIL {
        let (mut client, server) = pair(&Config::default(), 0, 0)?;
        let remote = secret(&server, Access::READ | Access::WRITE)?.remote();
        // This is likely to get the same address.
        let successor = secret(&server, Access::READ | Access::WRITE)?;
        attempt(&mut client, remote)?;
        assert_eq!(content(&successor)?, SECRET);
    }
    Ok(())
}

fn a_range_that_leaves_the_region_fails_its_user() -> Result<()> {
    for attempt in BOTH_FAIL {
        for shift in [-1, 1] {
            let (mut client, server) = pair(&Config::default(), 0, 0)?;
            let region = secret(&server, Access::READ | Access::WRITE)?;
            let remote = region.remote();
            let address = remote.address().wrapping_add_signed(shift);
            let shifted = RemoteSlice::new(address, remote.key(), remote.len());
            attempt(&mut client, shifted)?;
            assert_eq!(content(&region)?, SECRET);
        }
    }
    Ok(())
}

fn a_region_for_reading_cannot_be_written() -> Result<()> {
    let (mut client, server) = pair(&Config::default(), 0, 0)?;
    let region = secret(&server, Access::READ)?;
    write_fails(&mut client, region.remote())?;
    assert_eq!(content(&region)?, SECRET);
    Ok(())
}

fn a_region_for_writing_cannot_be_read() -> Result<()> {
    // The kernel of scripts/rdma-vm is new enough.
    if device()?.name().starts_with("siw") && std::env::var_os("RDMA_SIW_ADDR").is_none() {
        return skip("siw in older kernels does not check the permission to read");
    }
    let (mut client, server) = pair(&Config::default(), 0, 0)?;
    let region = secret(&server, Access::WRITE)?;
    read_fails(&mut client, region.remote())
}
