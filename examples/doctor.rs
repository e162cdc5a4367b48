//! Says what RDMA this machine has, which provider a program would get, and what to fix.

mod common;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use rdma_cm::{Config, Connector, Device, Provider};
use rustix::process::{Resource, getrlimit};

/// Lists devices, libraries and limits, with the fix for anything that is wrong
#[derive(clap::Parser)]
#[command(name = "doctor")]
struct Args {}

/// What rdma-msg needs for 100 idle connections and one bulk transfer.
const ENOUGH_MEMLOCK: u64 = 8 << 20;

fn main() -> ExitCode {
    common::run(|Args {}| {
        let provider = Provider::detect()?;
        println!("provider    {provider}");
        let mut problems = Vec::new();
        match rdma_cm::devices() {
            Ok(devices) if devices.is_empty() => {
                println!("devices     none; for a software one, see docs/providers.md");
            }
            Ok(devices) => devices
                .iter()
                .for_each(|device| problems.extend(examine(device).err())),
            Err(error) => problems.push(error.into()),
        }
        print_libraries()?;
        problems.extend(check_limits().err());
        // Only verbs suffers from any of these.
        let label = if provider == Provider::Verbs {
            "problem"
        } else {
            "for verbs"
        };
        problems
            .iter()
            .for_each(|problem| println!("{label:<11} {problem:#}"));
        ensure!(
            problems.is_empty() || provider != Provider::Verbs,
            "RDMA needs the fixes above"
        );
        Ok(())
    })
}

fn examine(device: &Device) -> Result<()> {
    let (can, addresses) = (device.capabilities(), device.addresses()?);
    let features = [
        (can.immediate_data, "immediate data"),
        (can.atomics, "atomics"),
        (can.solicited_only_waits, "solicited-only waits"),
        (can.shared_receive_queues, "shared receive queues"),
        (can.datagrams, "datagrams"),
    ];
    let features: Vec<_> = features
        .iter()
        .filter_map(|&(has, name)| has.then_some(name))
        .collect();
    println!("device      {device:?}");
    println!("  addresses {addresses:?}");
    println!("  features  {}", features.join(", "));
    println!(
        "  limits    {} requests a queue, {} buffers a request, {} Reads at once, {} bytes a message",
        can.max_queue_depth, can.max_segments, can.max_read_depth, can.max_message_size
    );

    let name = device.name();
    let address = addresses.into_iter().find(common::is_routable);
    let address = address.ok_or_else(|| {
        anyhow::anyhow!("{name} has no IP address; bring its interface up, and give it one")
    })?;
    // This resolves a route, registers memory and makes queues, but sends no request.
    let mut connector =
        Connector::resolve((address, 1), &Config::default().provider(Provider::Verbs))?;
    connector.post_recv(connector.alloc(4096)?)?;
    Ok(())
}

/// Listing the devices has loaded whichever of them are needed and there.
fn print_libraries() -> Result<()> {
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let is_rdma = |path: &&str| {
        ["librdmacm", "libibverbs"]
            .iter()
            .any(|name| path.contains(&format!("/{name}.so")))
    };
    let mut paths: Vec<_> = maps
        .lines()
        .filter_map(|line| line.split_whitespace().last())
        .filter(is_rdma)
        .collect();
    paths.dedup();
    println!(
        "libraries   {}",
        if paths.is_empty() {
            "none loaded".into()
        } else {
            paths.join(", ")
        }
    );
    Ok(())
}

fn check_limits() -> Result<()> {
    let [memlock, descriptors] =
        [Resource::Memlock, Resource::Nofile].map(|resource| getrlimit(resource).current);
    let show = |limit: Option<u64>, unit: u64| {
        limit.map_or("unlimited".into(), |limit| (limit / unit).to_string())
    };
    println!("ulimit -l   {} (KiB of pinned memory)", show(memlock, 1024));
    println!("ulimit -n   {} (descriptors)", show(descriptors, 1));
    ensure!(
        memlock.is_none_or(|limit| limit >= ENOUGH_MEMLOCK) || rustix::process::geteuid().is_root(),
        "little memory can be pinned; raise `ulimit -l` to 8192 or more, or LimitMEMLOCK= for a systemd service"
    );
    Ok(())
}
