//! Running one of our examples, or the C program that it was ported from.

use std::net::SocketAddr;
use std::process::Command;
use std::{env, fs, iter};

use anyhow::{Context, ensure};
use harness::{Child, Result, example, skip};

/// Whose program plays one side of an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Our example, on the device under test.
    Ours,
    /// Our example, on the soft provider whatever the device.
    Soft,
    /// librdmacm's.
    Stock,
}

impl Side {
    /// Skips the test if this side cannot run `name` here.
    pub fn command(self, name: &str) -> Result<Command> {
        if self != Self::Stock {
            let mut command = example(name)?;
            command.envs((self == Self::Soft).then_some(("RDMA_CM_PROVIDER", "soft")));
            return Ok(command);
        }
        if env::var_os("RDMA_TEST_ADDR").is_none() {
            return skip("librdmacm's programs need an RDMA device; set RDMA_TEST_ADDR");
        }
        tool("rdma", "iproute2")?;
        let name = if name == "cmatose" { "ucmatose" } else { name };
        tool(name, "rdmacm-utils")
    }

    /// Blocks until `server` listens, and returns its port.
    pub fn port_of(self, server: &mut Child) -> Result<u16> {
        let address = match self {
            Self::Stock => observe_listener(server)?,
            _ => server.line()?.replace("listening at ", ""),
        };
        let address: SocketAddr = address.parse().context(address)?;
        Ok(address.port())
    }
}

/// A program from `PATH`. Without it the test is skipped.
pub fn tool(name: &str, package: &str) -> Result<Command> {
    let folders = env::var_os("PATH").unwrap_or_default();
    let mut paths = env::split_paths(&folders).map(|folder| folder.join(name));
    match paths.find(|path| path.exists()) {
        Some(path) => Ok(Command::new(path)),
        None => skip(format!("{name} is not installed; it is in {package}")),
    }
}

/// Everything that `child` has yet to print. It must exit with success.
pub fn finish(mut child: Child) -> Result<Vec<String>> {
    let lines: Vec<_> = iter::from_fn(|| child.line().ok()).collect();
    let status = child.wait()?;
    ensure!(status.success(), "{status} after printing {lines:.80?}");
    Ok(lines)
}

/// The C programs do not say when they listen, so this asks the kernel.
fn observe_listener(server: &mut Child) -> Result<String> {
    let pid = server.process.id();
    let mut address = None;
    loop {
        ensure!(server.process.try_wait()?.is_none(), "the server exited");
        if address.is_none() {
            address = listening_address(pid)?;
        }
        // The kernel shows the state from the start of `rdma_listen`, a call that never sleeps
        // interruptibly. So a server that does has got past it.
        let asleep = fs::read_to_string(format!("/proc/{pid}/stat"))?.contains(") S ");
        if let Some(address) = address.take_if(|_| asleep) {
            return Ok(address);
        }
    }
}

fn listening_address(pid: u32) -> Result<Option<String>> {
    let shown = Command::new("rdma")
        .args(["resource", "show", "cm_id", "pid", &pid.to_string()])
        .output()?;
    ensure!(shown.status.success(), "rdma failed: {shown:?}");
    let shown = String::from_utf8(shown.stdout)?;
    let listeners = shown.lines().filter(|line| line.contains("state LISTEN"));
    let mut words = listeners.flat_map(str::split_whitespace);
    words.find(|&word| word == "src-addr");
    Ok(words.next().map(str::to_owned))
}
