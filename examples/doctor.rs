//! Says what RDMA this machine has, which provider a program would get, and what to fix.

mod common;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use rdma_cm::{Config, Connector, Device, Provider};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// Lists devices, libraries and limits, with the fix for anything that is wrong
#[derive(clap::Parser)]
#[command(name = "doctor")]
struct Args {}

/// What rdma-msg needs for 100 idle connections and one bulk transfer.
const ENOUGH_MEMLOCK: u64 = 8 << 20;

fn main() -> ExitCode {
    common::run(|Args {}| {
        let provider = Provider::detect()?;
        show("provider", provider);
        let mut problems = Vec::new();
        match rdma_cm::devices() {
            Ok(devices) if devices.is_empty() => {
                show("devices", "none");
                // This loads the libraries, and the error says what is missing.
                problems.extend(try_verbs(Ipv4Addr::LOCALHOST.into()).err());
            }
            Ok(devices) => problems.extend(devices.iter().filter_map(|it| examine(it).err())),
            Err(error) => problems.push(error.into()),
        }
        show("libraries", list(loaded_libraries()?));
        problems.extend(check_limits().err());

        // Only verbs suffers from any of these.
        let matters = provider == Provider::Verbs;
        for problem in &problems {
            let label = if matters { "problem" } else { "for verbs" };
            show(label, format!("{problem:#}"));
        }
        ensure!(
            problems.is_empty() || !matters,
            "RDMA needs the fixes above"
        );
        Ok(())
    })
}

fn show(label: &str, value: impl Display) {
    println!("{label:<11} {value}");
}

fn list(items: impl IntoIterator<Item: Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() {
        return "none".into();
    }
    items.join(", ")
}

fn examine(device: &Device) -> Result<()> {
    let (can, addresses) = (device.capabilities(), device.addresses()?);
    let features = [
        can.immediate_data.then_some("immediate data"),
        can.atomics.then_some("atomics"),
        can.solicited_only_waits.then_some("solicited-only waits"),
        can.shared_receive_queues.then_some("shared receive queues"),
        can.datagrams.then_some("datagrams"),
    ];
    let limits = [
        format!("{} requests a queue", can.max_queue_depth),
        format!("{} buffers a request", can.max_segments),
        format!("{} Reads at once", can.max_read_depth),
        format!("{} bytes a message", can.max_message_size),
    ];
    show("device", device);
    show("  addresses", list(&addresses));
    show("  features", list(features.iter().flatten()));
    show("  limits", list(limits));

    let name = device.name();
    let remedy = format!("{name} has no IP address; bring its interface up, and give it one");
    try_verbs(*addresses.first().context(remedy)?).context(name.to_owned())
}

/// Resolves a route, registers memory and makes queues, but sends no request.
fn try_verbs(own_address: IpAddr) -> Result<()> {
    let config = Config::default().provider(Provider::Verbs);
    let mut connector = Connector::resolve((own_address, 1), &config)?;
    connector.post_recv(connector.alloc(4096)?)?;
    Ok(())
}

fn loaded_libraries() -> Result<BTreeSet<String>> {
    let maps = std::fs::read_to_string("/proc/self/maps").context("cannot read /proc/self/maps")?;
    let paths = maps.lines().filter_map(|line| line.split(' ').next_back());
    let is_rdma = |path: &&str| path.contains("/librdmacm.so") || path.contains("/libibverbs.so");
    Ok(paths.filter(is_rdma).map(str::to_owned).collect())
}

fn check_limits() -> Result<()> {
    let memlock = getrlimit(Resource::Memlock).current;
    let descriptors = getrlimit(Resource::Nofile).current;
    let or_unlimited = |limit: Option<String>| limit.unwrap_or("unlimited".into());
    let pinned = memlock.map(|bytes| format!("{} KiB of pinned memory", bytes >> 10));
    show("ulimit -l", or_unlimited(pinned));
    show(
        "ulimit -n",
        or_unlimited(descriptors.map(|count| format!("{count} descriptors"))),
    );

    // Being root is not enough: a container's root usually lacks this capability.
    let is_exempt = capabilities(None)?
        .effective
        .contains(CapabilitySet::IPC_LOCK);
    ensure!(
        is_exempt || memlock.is_none_or(|limit| limit >= ENOUGH_MEMLOCK),
        "little memory can be pinned; raise `ulimit -l` to 8192 or more, or LimitMEMLOCK= for a \
         systemd service"
    );
    Ok(())
}
