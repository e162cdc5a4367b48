//! Finds out why no device can serve a request, and says what to do about it.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::net::IpAddr;

use super::addresses;
use super::device::Device;
use crate::error::{Error, Result};
use crate::provider::Device as _;

const OR_SOFT: &str = "or set RDMA_CM_PROVIDER=soft to run over TCP";

/// librdmacm reports nearly every failure to open a device as `ENODEV`.
pub(super) fn cannot_open(cause: io::Error) -> Error {
    let devices = entries("/sys/class/infiniband").join(", ");
    let no_device = |why: String| Error::NoDevice(format!("{why}, {OR_SOFT}").into());
    let unusable = |why: &str| no_device(format!("cannot use {devices}: {why}"));

    if let Err(error) = fs::File::open("/dev/null")
        && matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
    {
        return Error::os("open the RDMA device", error);
    }
    if devices.is_empty() {
        return no_device(
            "this host has no RDMA device; add a software one with `rdma link add rxe0 type rxe \
             netdev INTERFACE`"
                .into(),
        );
    }
    let nodes = verbs_nodes();
    if nodes.is_empty() {
        return unusable("the kernel offers no verbs interface; run `modprobe ib_uverbs`");
    }
    if !fs::exists("/sys/class/misc/rdma_cm").unwrap_or(true) {
        return unusable("the kernel offers no connection manager; run `modprobe rdma_ucm`");
    }
    for node in ["rdma_cm".into()].into_iter().chain(nodes) {
        let path = format!("/dev/infiniband/{node}");
        match OpenOptions::new().read(true).write(true).open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return unusable(&format!(
                    "{path} is missing; in a container, pass /dev/infiniband in"
                ));
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return unusable(&format!(
                    "no permission to open {path}; give this user read and write access to it"
                ));
            }
            _ => {}
        }
    }
    match cause.raw_os_error() {
        Some(libc::ENODEV) => {
            unusable("libibverbs has no driver for it; install one (on Debian: ibverbs-providers)")
        }
        _ => Error::os("open the RDMA device", cause),
    }
}

/// The names of the device nodes that the kernel offers, one for each device.
pub(super) fn verbs_nodes() -> Vec<String> {
    let mut nodes = entries("/sys/class/infiniband_verbs");
    nodes.retain(|name| name.starts_with("uverbs"));
    nodes
}

/// `ip` was to be bound, and no device has it.
pub(super) fn not_on_a_device(ip: IpAddr) -> Error {
    with_choices(&format!("{ip} is not the address of an RDMA device"))
}

/// `ip` was to be reached, and the route to it goes through no device.
pub(super) fn not_behind_a_device(ip: IpAddr) -> Error {
    with_choices(&format!("the route to {ip} goes through no RDMA device"))
}

pub(super) fn check_loopback(ip: IpAddr) -> Result<()> {
    if addresses::loopback_works()? {
        return Ok(());
    }
    Err(with_choices(&format!(
        "{ip} stands for loopback, which RoCE and InfiniBand devices do not serve"
    )))
}

fn with_choices(problem: &str) -> Error {
    let remedy = match choices() {
        Ok(choices) if choices.is_empty() => "give an RDMA device's interface an address".into(),
        Ok(choices) => format!("this host's RDMA addresses are {}", choices.join(", ")),
        Err(error) => return error,
    };
    Error::NoDevice(format!("{problem} (verbs provider); {remedy}; {OR_SOFT}").into())
}

fn choices() -> Result<Vec<String>> {
    let mut choices = Vec::new();
    for device in Device::all()? {
        let addresses = device.addresses()?;
        choices.extend(
            addresses
                .iter()
                .map(|ip| format!("{ip} ({})", device.name())),
        );
    }
    Ok(choices)
}

fn entries(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}
