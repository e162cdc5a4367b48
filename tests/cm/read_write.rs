//! RDMA Reads and Writes.

use harness::{Result, assert_error, bind, connect_pair, device, pair};
use rdma_cm::{Access, Config, Error, RemoteSlice};

use crate::fixtures::{content, deliver, holding, pattern};

harness::tests![
    every_size_is_written_and_read_back,
    an_offset_reaches_only_its_own_bytes,
    reads_beyond_the_read_depth_queue_up,
    both_sides_read_at_once,
    reads_writes_and_sends_complete_in_the_order_of_posting,
    a_send_is_delivered_after_the_writes_before_it,
    what_does_not_fit_is_refused_at_the_post,
    a_read_without_any_read_depth_is_refused_at_the_post,
    a_connection_can_be_dropped_with_reads_in_flight,
];

fn every_size_is_written_and_read_back() -> Result<()> {
    let (mut client, server) = pair(&Config::default(), 0, 0)?;
    for size in [0, 1, 3, 64, 129, 4096, 4097, 65_536, 65_537, (5 << 20) + 1] {
        let region = server.domain().region(size, Access::READ | Access::WRITE)?;
        let bytes = pattern(size, size);
        client.post_write(holding(client.domain(), &bytes)?, region.remote())?;
        let mut sink = client.alloc(size + 5)?;
        sink.extend_from_slice(b"stale")?;
        client.post_read(sink, region.remote())?;
        client.get_send_completion()?;
        assert!(client.get_send_completion()?.data() == bytes, "{size}");
        assert!(content(&region)? == bytes, "{size}");
    }
    Ok(())
}

fn an_offset_reaches_only_its_own_bytes() -> Result<()> {
    let (mut client, server) = pair(&Config::default(), 0, 0)?;
    let mut region = server.domain().region(10, Access::READ | Access::WRITE)?;
    region.write_at(0, b"0123456789")?;
    let remote = region.remote();
    client.post_write(holding(client.domain(), b"abc")?, remote.slice(3..)?)?;
    client.post_read(client.alloc(64)?, remote.slice(5..8)?)?;
    client.get_send_completion()?;
    assert_eq!(client.get_send_completion()?.data(), b"c67");
    assert_eq!(content(&region)?, b"012abc6789");
    Ok(())
}

fn reads_beyond_the_read_depth_queue_up() -> Result<()> {
    const SIZE: usize = 9000;
    let bytes = pattern(1, SIZE + 100);
    for (ours, theirs) in [(1, 16), (16, 1), (3, 3), (16, 5), (16, 16)] {
        let (mut client, server) = connect_pair(
            &bind(&Config::default().responder_resources(theirs))?,
            &Config::default().initiator_depth(ours),
            |_| Ok(()),
            |_| Ok(()),
        )?;
        let mut region = server.domain().region(bytes.len(), Access::READ)?;
        region.write_at(0, &bytes)?;
        for start in 0..100 {
            let from = region.remote().slice(start..start + SIZE as u64)?;
            client.post_read(client.alloc(SIZE)?, from)?;
        }
        for start in 0..100 {
            let read = client.get_send_completion();
            let read = read.inspect_err(|_| eprintln!("with depths {ours} and {theirs}"))?;
            assert!(read.data() == &bytes[start..][..SIZE]);
        }
    }
    Ok(())
}

fn both_sides_read_at_once() -> Result<()> {
    let bytes = pattern(2, 200_000);
    let (client, server) = pair(&Config::default(), 0, 0)?;
    let mut sides = [client, server];
    let mut regions = Vec::new();
    for side in &sides {
        let mut region = side.domain().region(bytes.len(), Access::READ)?;
        region.write_at(0, &bytes)?;
        regions.insert(0, region);
    }
    for turn in 0..48 {
        let side = &mut sides[turn % 2];
        side.post_read(side.alloc(bytes.len())?, regions[turn % 2].remote())?;
    }
    for turn in 0..48 {
        assert!(sides[turn % 2].get_send_completion()?.data() == bytes);
    }
    Ok(())
}

fn reads_writes_and_sends_complete_in_the_order_of_posting() -> Result<()> {
    const ROUNDS: usize = 25;
    let (mut client, mut server) = pair(&Config::default(), 2 * ROUNDS, 8)?;
    let bytes = pattern(3, 100_000);
    let mut source = server.domain().region(bytes.len(), Access::READ)?;
    source.write_at(0, &bytes)?;
    let sink = server.domain().region(ROUNDS, Access::WRITE)?;

    let mut expected = Vec::new();
    for round in 0..ROUNDS as u8 {
        let read = client.post_read(client.alloc(bytes.len())?, source.remote())?;
        client.send(&[round])?;
        let to = sink.remote().slice(u64::from(round)..)?;
        let write = client.post_write(holding(client.domain(), &[round])?, to)?;
        let send = client.post_send(holding(client.domain(), &[round; 2])?)?;
        expected.push((read, bytes.clone()));
        expected.extend([(write, vec![round]), (send, vec![round; 2])]);
    }
    for (id, data) in expected {
        let completion = client.get_send_completion()?;
        assert_eq!(completion.id(), id);
        assert!(completion.data() == data);
    }
    for round in 0..ROUNDS as u8 {
        assert_eq!(server.get_recv_completion()?.data(), [round]);
        assert_eq!(server.get_recv_completion()?.data(), [round; 2]);
    }
    assert!(content(&sink)?.into_iter().eq(0..ROUNDS as u8));
    Ok(())
}

fn a_send_is_delivered_after_the_writes_before_it() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
    let region = server.domain().region(300_000, Access::WRITE)?;
    for round in 0..10 {
        let bytes = pattern(round, region.len());
        client.post_write(holding(client.domain(), &bytes)?, region.remote())?;
        deliver(&mut client, &mut server)?;
        assert!(content(&region)? == bytes);
    }
    Ok(())
}

fn what_does_not_fit_is_refused_at_the_post() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
    let region = server.domain().region(9, Access::READ | Access::WRITE)?;
    let remote = region.remote();
    assert_error!(remote.slice(10..), Error::InvalidInput(_));
    assert_error!(remote.slice(..=u64::MAX), Error::InvalidInput(_));

    // Cut to 32 bits, this length would fit.
    let huge = RemoteSlice::new(remote.address(), remote.key(), (1 << 32) + 1);
    let wrapping = RemoteSlice::new(u64::MAX - 3, remote.key(), 8);
    let domain = client.domain().clone();
    let eight = || holding(&domain, b"8 bytes!");
    for (refusal, cause) in [
        (
            client.post_write(eight()?, remote.slice(2..)?),
            "limit is 7",
        ),
        (client.post_read(eight()?, remote), "limit is 8"),
        (client.post_read(eight()?, huge), "limit is 8"),
        (client.post_write(eight()?, wrapping), "address space"),
        (client.post_read(eight()?, wrapping), "address space"),
    ] {
        let refusal = refusal.expect_err(cause);
        assert!(refusal.to_string().contains(cause), "{refusal}");
        assert_eq!(refusal.buffer.as_deref(), Some(&b"8 bytes!"[..]));
    }
    assert_error!(client.get_send_completion(), Error::NothingPosted);
    deliver(&mut client, &mut server)?;
    assert_eq!(content(&region)?, [0; 9]);
    Ok(())
}

fn a_read_without_any_read_depth_is_refused_at_the_post() -> Result<()> {
    // When it accepts, kernel siw grants as many Reads as the client asks for.
    let raised = device()?.name().starts_with("siw");
    let usual = Config::default;
    for reader_connects in [true, false] {
        for (peer_forbids, mut configs) in [
            (false, [usual().initiator_depth(0), usual()]),
            (true, [usual(), usual().responder_resources(0)]),
        ] {
            configs.rotate_left(usize::from(!reader_connects));
            let listener = bind(&configs[1])?;
            let pair = connect_pair(&listener, &configs[0], |_| Ok(()), |_| Ok(()))?;
            let (mut reader, mut owner) = match reader_connects {
                true => pair,
                false => (pair.1, pair.0),
            };
            let region = owner.domain().region(8, Access::READ)?;
            let posted = reader.post_read(reader.alloc(8)?, region.remote());
            if raised && reader_connects && peer_forbids {
                assert_eq!(reader.get_send_completion()?.id(), posted?);
            } else {
                assert_error!(posted.map_err(Error::from), Error::InvalidInput(_));
            }
            deliver(&mut reader, &mut owner)?;
        }
    }
    Ok(())
}

fn a_connection_can_be_dropped_with_reads_in_flight() -> Result<()> {
    let (mut client, server) = pair(&Config::default(), 0, 0)?;
    let domain = client.domain().clone();
    let mut region = server.domain().region(1 << 20, Access::READ)?;
    region.write_at(0, &pattern(4, 1 << 20))?;
    for _ in 0..8 {
        client.post_read(domain.alloc(region.len())?, region.remote())?;
    }
    client.abort();
    drop((client, region));
    domain.trim();
    assert_eq!(domain.pinned_bytes(), 0);
    Ok(())
}
