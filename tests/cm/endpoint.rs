//! Posting and completing.

use harness::{Result, pair};
use rdma_cm::Config;

harness::tests![a_message_arrives_in_the_posted_buffer];

fn a_message_arrives_in_the_posted_buffer() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 1, 64)?;
    client.send(b"ping")?;
    assert_eq!(server.get_recv_completion()?.data(), b"ping");
    Ok(())
}
