//! What the examples share: arguments, logging, failing in one line, and a local address.

#![allow(dead_code, reason = "each example uses a part of this")]

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process::ExitCode;

use anyhow::{Context, Result};
use rdma_cm::Provider;

/// Parses the arguments and runs `job`. Any failure is one line and exit status 1.
pub fn run<Args: clap::Parser>(job: impl FnOnce(Args) -> Result<()>) -> ExitCode {
    env_logger::init();
    let failure = match Args::try_parse().map(job) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => format!("error: {error:#}"),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(usage) => {
            let usage = usage.to_string();
            let problem = usage
                .lines()
                .take_while(|line| !line.is_empty())
                .map(str::trim);
            format!("{}; see --help", problem.collect::<Vec<_>>().join(" "))
        }
    };
    eprintln!("{failure}");
    ExitCode::FAILURE
}

/// Where to run both ends in one process: the first RDMA device's address, or else loopback.
pub fn local_address() -> Result<SocketAddr> {
    if Provider::detect()? == Provider::Soft {
        return Ok((Ipv4Addr::LOCALHOST, 0).into());
    }
    let mut addresses = Vec::new();
    for device in rdma_cm::devices()? {
        addresses.extend(device.addresses()?);
    }
    let usable = addresses.into_iter().find(is_routable);
    let remedy = "no RDMA device has an IP address; give it one, or set RDMA_CM_PROVIDER=soft";
    Ok((usable.context(remedy)?, 0).into())
}

/// A link-local address is of no use without its interface.
pub fn is_routable(address: &IpAddr) -> bool {
    !matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}
