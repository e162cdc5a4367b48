//! The instructions in a post and its ready completion, over a do-nothing device.
//!
//! Each count includes the device's own few instructions, and the loop's.

use std::hint::black_box;

use anyhow::{Context, Result};
use harness::NullDevice;
use rdma_cm::{Buffer, Config, Endpoint, Listener};

use super::single_step::{charge, count_instructions};
use super::{Args, Job, filled};

const POST: usize = 0;
const COMPLETION: usize = 1;

type Rounds = fn(&mut Endpoint, &NullDevice, Buffer, u64) -> Result<Buffer>;

/// The mean for the post, and for the completion.
pub fn run(args: &Args) -> Result<[f64; 2]> {
    let rounds: Rounds = black_box(match args.job {
        Job::RawPostSend => raw_post_send,
        Job::RawPostRecv => raw_post_recv,
        Job::NullSend => send,
        Job::NullPostSend => post_send,
        _ => post_recv,
    });
    let config = Config::default();
    let listener = Listener::bind(args.address, &config)?;
    let (mut client, _server) = harness::connect_pair(&listener, &config, |_| Ok(()), |_| Ok(()))?;
    let device = NullDevice::replace(&client)?;
    let (buffer, count) = (filled(client.domain(), args.size)?, args.count as u64);
    let buffer = rounds(&mut client, &device, buffer, count)?;
    let mut outcome = None;
    let steps = count_instructions(|| outcome = Some(rounds(&mut client, &device, buffer, count)))?;
    outcome.transpose()?;
    Ok(steps.map(|steps| steps as f64 / count as f64))
}

fn raw_post_send(_: &mut Endpoint, raw: &NullDevice, buffer: Buffer, count: u64) -> Result<Buffer> {
    for id in 0..count {
        charge(POST);
        raw.post_send(id);
        charge(COMPLETION);
        raw.poll_send(id);
    }
    Ok(buffer)
}

fn raw_post_recv(_: &mut Endpoint, raw: &NullDevice, buffer: Buffer, count: u64) -> Result<Buffer> {
    for id in 0..count {
        charge(POST);
        raw.post_recv(id);
        charge(COMPLETION);
        raw.poll_recv(id);
    }
    Ok(buffer)
}

/// It reaps its own completions, which counts towards the post.
fn send(endpoint: &mut Endpoint, _: &NullDevice, buffer: Buffer, count: u64) -> Result<Buffer> {
    for _ in 0..count {
        charge(POST);
        endpoint.send(&buffer)?;
    }
    Ok(buffer)
}

fn post_send(
    endpoint: &mut Endpoint,
    _: &NullDevice,
    mut buffer: Buffer,
    count: u64,
) -> Result<Buffer> {
    for _ in 0..count {
        charge(POST);
        endpoint.post_send(buffer)?;
        charge(COMPLETION);
        let sent = endpoint.get_send_completion()?;
        buffer = sent.into_buffer().context("a buffer was posted")?;
    }
    Ok(buffer)
}

fn post_recv(
    endpoint: &mut Endpoint,
    _: &NullDevice,
    mut buffer: Buffer,
    count: u64,
) -> Result<Buffer> {
    for _ in 0..count {
        charge(POST);
        endpoint.post_recv(buffer)?;
        charge(COMPLETION);
        buffer = endpoint.get_recv_completion()?.into_buffer();
    }
    Ok(buffer)
}
