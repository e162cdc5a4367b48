//! Gathered sends and Writes, and scattered receives.

use harness::{Result, assert_error, pair};
use rdma_cm::{Access, Buffer, Config, Domain, Error};

use crate::fixtures::{content, deliver, holding, pattern};

harness::tests![
    a_message_is_the_same_however_it_is_gathered_and_scattered,
    a_write_gathers_shared_buffers,
    too_many_buffers_are_refused_and_handed_back_in_order,
    a_message_longer_than_all_the_buffers_is_an_error,
];

fn buffers(domain: &Domain, capacities: &[usize]) -> Result<Vec<Buffer>> {
    let buffers = capacities.iter().map(|&capacity| domain.alloc(capacity));
    Ok(buffers.collect::<Result<_, _>>()?)
}

fn a_message_is_the_same_however_it_is_gathered_and_scattered() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
    let cases: [(&[usize], &[usize]); 7] = [
        (&[], &[4, 4]),
        (&[0, 0], &[0, 0]),
        (&[1, 2, 3, 4], &[10]),
        (&[10], &[4, 3, 2, 1]),
        (&[0, 30, 0, 40], &[0, 64, 0, 64]),
        (&[5000, 1], &[3, 6000, 100]),
        (&[70_001, 3, 200_000, 9], &[1, 150_000, 4096, 150_000]),
    ];
    for (sizes, capacities) in cases {
        let parts: Vec<_> = sizes.iter().map(|&size| pattern(size, size)).collect();
        let gathered = parts.iter().map(|part| holding(client.domain(), part));
        let gathered = gathered.collect::<Result<Vec<_>>>()?;
        server.post_recv_scattered(buffers(server.domain(), capacities)?)?;
        client.post_send(gathered)?;

        let (received, message) = (server.get_recv_completion()?, parts.concat());
        assert_eq!(received.byte_len(), message.len());
        let (filled, mut rest) = (received.into_buffers(), &message[..]);
        assert_eq!(filled.len(), capacities.len());
        for (buffer, &capacity) in filled.iter().zip(capacities) {
            let expected = rest.split_off(..capacity.min(rest.len()));
            assert!(Some(&**buffer) == expected, "{sizes:?} into {capacities:?}");
        }
        let returned = client.get_send_completion()?.into_buffers();
        assert!(returned.iter().map(|buffer| &**buffer).eq(&parts));
    }
    Ok(())
}

fn a_write_gathers_shared_buffers() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
    let region = server.domain().region(30_000, Access::WRITE)?;
    let mut bytes = pattern(1, 30_000);
    let whole = client.domain().register(bytes.clone())?;
    let swapped = vec![whole.slice(777..)?, whole.slice(..777)?];
    client.post_write(swapped, region.remote())?;
    deliver(&mut client, &mut server)?;
    bytes.rotate_left(777);
    assert!(content(&region)? == bytes);
    Ok(())
}

fn too_many_buffers_are_refused_and_handed_back_in_order() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default().max_segments(2), 0, 0)?;
    for refusal in [
        client.post_send(buffers(client.domain(), &[1, 2, 3])?),
        client.post_recv_scattered(buffers(client.domain(), &[1, 2, 3])?),
    ] {
        let refusal = refusal.expect_err("it took three buffers");
        assert!(matches!(refusal.error, Error::TooLarge { limit: 2, .. }));
        let returned = refusal.buffer.iter().flatten();
        assert!(returned.map(Buffer::capacity).eq([1, 2, 3]));
    }
    let none = client.post_recv_scattered(Vec::new());
    assert_error!(none.map_err(Error::from), Error::InvalidInput(_));
    deliver(&mut client, &mut server)?;
    deliver(&mut server, &mut client)
}

fn a_message_longer_than_all_the_buffers_is_an_error() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
    server.post_recv_scattered(buffers(server.domain(), &[10, 20])?)?;
    client.send(&[0; 31])?;
    assert_error!(
        server.get_recv_completion(),
        Error::MessageTooLong { capacity: 30 }
    );
    Ok(())
}
