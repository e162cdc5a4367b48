//! `Read` and `Write` over a connection.

use std::io::{BufRead, ErrorKind, Read, Write};

use harness::Result;
use rdma_msg::{ByteStream, Config};

use crate::support::*;

harness::tests![
    bytes_come_back_however_they_are_cut,
    only_a_finish_is_the_end_of_the_stream,
    a_timeout_loses_nothing,
];

fn bytes_come_back_however_they_are_cut() -> Result<()> {
    let (client, server) = pair_with(&Config::default().max_message_size(100_000))?;
    let server = spawn(move || {
        let (mut writer, mut reader) = ByteStream::new(server).split()?;
        std::io::copy(&mut reader, &mut writer)?;
        Ok(writer.get_mut().finish()?)
    });
    let (mut stream, bytes) = (ByteStream::new(client), pattern(1, 3 * MIB));
    let mut rest = &bytes[..];
    for size in [0, 1, 244, 245, 5000, MIB] {
        stream.write_all(rest.split_off(..size).expect("there is enough"))?;
    }
    stream.write_all(rest)?;
    stream.get_mut().finish()?;
    let mut back = Vec::new();
    stream.read_to_end(&mut back)?;
    assert!(back == bytes);
    server.join()
}

fn only_a_finish_is_the_end_of_the_stream() -> Result<()> {
    let (mut client, server) = pair()?;
    ["one\ntw", "", "o\n"]
        .into_iter()
        .try_for_each(|piece| client.send(piece))?;
    drop(client);
    let mut lines = ByteStream::new(server)
        .lines()
        .map(|line| line.map_err(|error| error.kind()));
    let expected = [
        Ok("one".into()),
        Ok("two".into()),
        Err(ErrorKind::ConnectionReset),
    ];
    assert_eq!([(); 3].map(|()| lines.next()), expected.map(Some));
    Ok(())
}

fn a_timeout_loses_nothing() -> Result<()> {
    let (client, server) = pair()?;
    let (mut writer, mut reader) = (ByteStream::new(client), ByteStream::new(server));
    reader.set_read_timeout(Some(BRIEFLY));
    assert_eq!(reader.read(&mut [])?, 0);
    assert_eq!(
        reader.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    reader.set_read_timeout(None);

    writer.set_write_timeout(Some(BRIEFLY));
    let (bytes, mut written) = (pattern(1, MIB), 0);
    while let Ok(count) = writer.write(&bytes[written..][..1000]) {
        written += count;
    }
    let writer = spawn(move || Ok(writer.into_inner().close()?));
    let mut read = Vec::new();
    reader.read_to_end(&mut read)?;
    assert!(written > 0 && read == bytes[..written]);
    writer.join()
}
