//! The instructions in a post and its ready completion, over a do-nothing device.

use anyhow::{Context, Result};
use harness::NullDevice;
use rdma_cm::{Buffer, Config, Endpoint, Listener};

use super::single_step::count_instructions;
use super::{Args, Job, filled};

pub fn run(args: &Args) -> Result<f64> {
    let config = Config::default();
    let listener = Listener::bind(args.address, &config)?;
    let (mut client, _server) = harness::connect_pair(&listener, &config, |_| Ok(()), |_| Ok(()))?;
    let device = NullDevice::replace(&client)?;
    let buffer = filled(client.domain(), args.size)?;
    let buffer = rounds(args, &mut client, &device, buffer)?;
    let mut outcome = None;
    let count = count_instructions(|| outcome = Some(rounds(args, &mut client, &device, buffer)))?;
    outcome.transpose()?;
    Ok(count as f64 / args.count as f64)
}

#[inline(never)]
fn rounds(
    args: &Args,
    endpoint: &mut Endpoint,
    device: &NullDevice,
    mut buffer: Buffer,
) -> Result<Buffer> {
    match args.job {
        Job::RawVerbs => (0..args.count as u64).for_each(|id| device.raw_round(id)),
        Job::NullSend => (0..args.count).try_for_each(|_| endpoint.send(&buffer))?,
        Job::NullPostSend => {
            for _ in 0..args.count {
                endpoint.post_send(buffer)?;
                buffer = endpoint
                    .get_send_completion()?
                    .into_buffer()
                    .context("a buffer was posted")?;
            }
        }
        _ => {
            for _ in 0..args.count {
                endpoint.post_recv(buffer)?;
                buffer = endpoint.get_recv_completion()?.into_buffer();
            }
        }
    }
    Ok(buffer)
}
