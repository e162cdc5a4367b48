//! What the examples share: arguments, logging, failing in one line, and a local address.

#![allow(dead_code, unused_imports, reason = "each example uses a part of this")]

mod ends;
mod measuring;

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::panic;
use std::process::{self, ExitCode};

use anyhow::{Context, Result};
use rdma_cm::Provider;

pub use ends::Ends;
pub use measuring::{Latency, Load};

/// Parses the arguments and runs `job`. Any failure is one line and exit status 1.
pub fn run<Args: clap::Parser>(job: impl FnOnce(Args) -> Result<()>) -> ExitCode {
    env_logger::init();
    report_lost_output();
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

/// `println!` panics when it cannot write, as after `| head`. That is a failure like any other.
fn report_lost_output() {
    let report_bug = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        match panic.payload().downcast_ref::<String>() {
            Some(text) if text.starts_with("failed printing to") => {
                let _ = writeln!(io::stderr(), "error: {text}");
                process::exit(1)
            }
            _ => report_bug(panic),
        }
    }));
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
    let remedy = "no RDMA device has an IP address; give it one, or set RDMA_CM_PROVIDER=soft";
    Ok((*addresses.first().context(remedy)?, 0).into())
}
