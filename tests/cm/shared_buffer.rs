//! `SharedBuffer`, and registering memory that the user owns.

use std::io::Write;
use std::sync::Arc;

use harness::{Result, assert_error, pair};
use rdma_cm::{Access, Config, Error};

use crate::fixtures::{content, deliver, holding, new_domain, pattern};

harness::tests![
    slices_share_the_bytes_and_stay_within_them,
    one_buffer_can_be_posted_many_times_at_once,
    a_registered_vec_is_not_copied,
    registered_memory_lives_until_its_last_completion_is_dropped,
    empty_and_static_memory_can_be_registered,
    a_file_that_is_mapped_read_only_can_be_sent_and_written,
];

fn slices_share_the_bytes_and_stay_within_them() -> Result<()> {
    let mut buffer = new_domain()?.alloc(64)?;
    buffer.extend_from_slice(b"0123456789")?;
    let whole = buffer.freeze();
    let part = whole.slice(2..8)?.slice(1..=3)?;
    assert_eq!(part.as_ptr(), whole[3..].as_ptr());
    assert!(whole.slice(10..)?.is_empty());

    assert_error!(whole.slice(..11), Error::InvalidInput(_));
    assert_error!(part.slice(4..), Error::InvalidInput(_));
    assert_error!(part.slice(..=usize::MAX), Error::InvalidInput(_));
    drop(whole);
    assert_eq!(&*part, b"345");
    Ok(())
}

fn one_buffer_can_be_posted_many_times_at_once() -> Result<()> {
    let bytes = pattern(1, 20_000);
    let (mut client, mut server) = pair(&Config::default(), 20, bytes.len())?;
    let shared = holding(client.domain(), &bytes)?.freeze();
    let starts = (0..20).map(|index| index * 1052);
    for start in starts.clone() {
        client.post_send(shared.slice(start..)?)?;
    }
    drop(shared);
    for start in starts {
        assert!(server.get_recv_completion()?.data() == &bytes[start..]);
        assert!(client.get_send_completion()?.data() == &bytes[start..]);
    }
    Ok(())
}

fn a_registered_vec_is_not_copied() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 1, 100_001)?;
    let bytes = pattern(2, 100_001);
    let address = bytes.as_ptr();
    let shared = client.domain().register(bytes)?;
    assert_eq!(shared.as_ptr(), address);
    client.post_send(shared)?;
    assert!(server.get_recv_completion()?.data() == pattern(2, 100_001));
    Ok(())
}

fn registered_memory_lives_until_its_last_completion_is_dropped() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 1, 5000)?;
    let owner: Arc<[u8]> = pattern(3, 5000).into();
    let pinned = client.domain().pinned_bytes();
    client.post_send(client.domain().register(owner.clone())?)?;
    assert!(server.get_recv_completion()?.data() == &*owner);

    let completion = client.get_send_completion()?;
    assert_eq!(Arc::strong_count(&owner), 2);
    assert_eq!(client.domain().pinned_bytes(), pinned + 5000);
    drop(completion);
    assert_eq!(Arc::strong_count(&owner), 1);
    assert_eq!(client.domain().pinned_bytes(), pinned);
    Ok(())
}

fn empty_and_static_memory_can_be_registered() -> Result<()> {
    static CONSTANT: [u8; 3000] = [5; 3000];
    let (mut client, mut server) = pair(&Config::default(), 2, 3000)?;
    for bytes in [&[][..], &CONSTANT] {
        client.post_send(client.domain().register(bytes)?)?;
        assert!(server.get_recv_completion()?.data() == bytes);
    }
    Ok(())
}

fn a_file_that_is_mapped_read_only_can_be_sent_and_written() -> Result<()> {
    let bytes = pattern(4, 300_123);
    let mut file = tempfile::tempfile()?;
    file.write_all(&bytes)?;
    #[allow(unsafe_code)]
    // SAFETY: the file has no name, and nothing writes to it again.
    let mapping = unsafe { memmap2::Mmap::map(&file) }?;

    let (mut client, mut server) = pair(&Config::default(), 1, bytes.len())?;
    let shared = client.domain().register(mapping)?;
    client.post_send(shared.slice(1..)?)?;
    assert!(server.get_recv_completion()?.data() == &bytes[1..]);

    let region = server.domain().region(bytes.len(), Access::WRITE)?;
    client.post_write(shared, region.remote())?;
    deliver(&mut client, &mut server)?;
    assert!(content(&region)? == bytes);
    Ok(())
}
