//! Posting and collecting over a do-nothing device.

use std::time::Duration;

use anyhow::Context;
use harness::{NullDevice, Result, pair};
use rdma_cm::{Buffer, Config, Endpoint};

use crate::watchdog::{allocations, exit_after_no_system_call};

harness::tests![ready_completions_cost_no_allocation_and_no_system_call];

fn rounds(endpoint: &mut Endpoint, mut buffer: Buffer, bytes: &[u8]) -> Result<Buffer> {
    for _ in 0..1000 {
        endpoint.send(bytes)?;
        endpoint.post_send(buffer)?;
        buffer = endpoint
            .get_send_completion()?
            .into_buffer()
            .context("a buffer was posted")?;
        endpoint.post_recv(buffer)?;
        buffer = endpoint
            .get_recv_completion_timeout(Duration::from_secs(1))?
            .into_buffer();
    }
    Ok(buffer)
}

fn ready_completions_cost_no_allocation_and_no_system_call() -> Result<()> {
    let (mut client, _server) = pair(&Config::default().keepalive(Duration::from_secs(10)), 0, 0)?;
    NullDevice::replace(&client)?;
    let buffer = client.alloc(64)?;
    // One is sent inline, and the other is copied.
    let mut inline_and_copied = |buffer| {
        let buffer = rounds(&mut client, buffer, &[1; 64])?;
        rounds(&mut client, buffer, &[1; 1000])
    };
    let buffer = inline_and_copied(buffer)?;
    let before = allocations();
    exit_after_no_system_call(|| {
        inline_and_copied(buffer).map(std::mem::forget).is_ok() && allocations() == before
    })
}
