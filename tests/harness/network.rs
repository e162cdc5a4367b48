//! A private network between a client and a server, which a test may break.
//!
//! For the soft provider it is two network namespaces. rxe and siw work only in the first
//! namespace, so under `scripts/rdma-vm` it is two extra devices, and the test runs alone.

use std::fs::File;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::process::{self, Command};
use std::{env, panic, thread};

use anyhow::ensure;
use rdma_cm::{Config, Endpoint, Listener};
use rustix::io::Errno;
use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::target::pair_through;
use crate::{Child, Result, alone, skip};

const CLIENT: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);
const SERVER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 2);
const ADD_LINK: &str = "ip link add name client type veth peer name server";

/// A link whose client side is the calling thread, with the threads and processes that it starts.
///
/// Listen inside [`at_server`](Self::at_server), and connect with
/// [`client_config`](Self::client_config). It lasts until the test ends.
#[derive(Debug)]
pub struct Network(Kind);

#[derive(Debug)]
enum Kind {
    Namespaces { server: File },
    Devices { driver: &'static str },
}

/// The end of the link that a fault applies to.
#[derive(Clone, Copy, Debug)]
pub enum Side {
    /// The one that connects.
    Client,
    /// The one that listens.
    Server,
}

impl Network {
    /// Call this first in a test. It skips the test without root, and on a real device.
    pub fn new() -> Result<Self> {
        match (env::var_os("RDMA_TEST_ADDR"), guest_driver()) {
            (None, _) => Self::of_namespaces(),
            (_, Some(driver)) => Self::of_devices(driver),
            _ => skip("this breaks its network, so it needs soft or scripts/rdma-vm"),
        }
    }

    fn of_namespaces() -> Result<Self> {
        let server = enter_new_namespace()?;
        enter_new_namespace()?;
        for tool in ["ip", "nft"] {
            let found = Command::new(tool).arg("-V").output();
            if found.is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                return skip(format!("{tool} is not installed"));
            }
        }
        let other = format!("/proc/{}/fd/{}", process::id(), server.as_raw_fd());
        shell(&format!("{ADD_LINK} netns {other}"))?;
        let network = Self(Kind::Namespaces { server });
        shell(&raise(Side::Client))?;
        network.at_server(|| shell(&raise(Side::Server)))?;
        Ok(network)
    }

    fn of_devices(driver: &'static str) -> Result<Self> {
        alone();
        let (client, server) = (raise(Side::Client), raise(Side::Server));
        // Both ends are this host's, which by default would not let them meet on the wire.
        shell(&format!(
            "{ADD_LINK}; {client}; {server}
             for end in client server; do
               cd /proc/sys/net/ipv4/conf/$end
               echo 1 >accept_local; echo 0 >rp_filter; echo 1 >arp_ignore
               rdma link add $end type {driver} netdev $end
             done"
        ))?;
        Ok(Self(Kind::Devices { driver }))
    }

    /// Any free port on the server's side.
    pub fn server_address(&self) -> SocketAddr {
        (SERVER, 0).into()
    }

    /// The client's address, for [`Config::source`].
    pub fn client_ip(&self) -> IpAddr {
        CLIENT.into()
    }

    /// `config`, made to connect across the link.
    pub fn client_config(&self, config: &Config) -> Config {
        config.clone().source(self.client_ip())
    }

    /// Runs `job` on the server's side. Listeners and processes that it makes stay there.
    pub fn at_server<T: Send>(&self, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let Kind::Namespaces { server } = &self.0 else {
            return job();
        };
        let visit = || {
            move_into_link_name_space(server.as_fd(), None)?;
            job()
        };
        thread::scope(|scope| scope.spawn(visit).join()).unwrap_or_else(|p| panic::resume_unwind(p))
    }

    /// Listens on the server's side.
    pub fn bind(&self, config: &Config) -> Result<Listener> {
        self.at_server(|| Ok(Listener::bind(self.server_address(), config)?))
    }

    /// As [`pair`](crate::pair), across the link.
    pub fn pair(
        &self,
        config: &Config,
        receives: usize,
        size: usize,
    ) -> Result<(Endpoint, Endpoint)> {
        pair_through(
            &self.bind(config)?,
            &self.client_config(config),
            receives,
            size,
        )
    }

    /// Drops this share of the packets in each direction, without telling their sender.
    pub fn lose(&self, percent: u8) -> Result<()> {
        let netem = |name| format!("tc qdisc replace dev {name} root netem loss {percent}%\n");
        match self.0 {
            Kind::Namespaces { .. } => {
                let rules = format!(
                    "nft 'flush ruleset; add table ip loss
                     add chain ip loss in {{ type filter hook input priority 0; }}
                     add rule ip loss in numgen random mod 100 offset 1 <= {} drop'",
                    percent
                );
                let rules = if percent == 0 {
                    "nft flush ruleset"
                } else {
                    &rules
                };
                self.at_server(|| shell(rules))?;
                shell(rules)
            }
            // TCP between two addresses of one host goes through loopback.
            Kind::Devices { driver: "siw" } => shell(&netem("lo")),
            Kind::Devices { .. } => shell(&(netem("client") + &netem("server"))),
        }
    }

    /// Drops every packet from now on.
    pub fn silence(&self) -> Result<()> {
        self.lose(100)
    }

    /// Lets every packet through again.
    pub fn restore(&self) -> Result<()> {
        self.lose(0)
    }

    /// Makes the client ask for the server's hardware address, as on first contact.
    pub fn forget_neighbour(&self) -> Result<()> {
        shell(&format!("ip neighbour delete {SERVER} dev client"))
    }

    /// Sets the MTU at both ends.
    pub fn set_mtu(&self, bytes: u32) -> Result<()> {
        self.at_server(|| shell(&format!("ip link set server mtu {bytes}")))?;
        shell(&format!("ip link set client mtu {bytes}"))
    }

    /// Starts removing one side's RDMA device, or skips the test on the soft provider.
    ///
    /// The command may not exit until every process has let go of the device.
    pub fn remove_device(&self, side: Side) -> Result<Child> {
        let name = match (&self.0, side) {
            (Kind::Namespaces { .. }, _) => {
                return skip("the soft provider has no device to remove");
            }
            (_, Side::Client) => "client",
            (_, Side::Server) => "server",
        };
        Child::spawn(Command::new("rdma").args(["link", "delete", name]))
    }
}

/// The command that brings one end up.
///
/// With one segment to a packet, loss and the MTU apply as on a wire. With a fixed neighbour,
/// silence does not turn into an ARP failure.
fn raise(side: Side) -> String {
    let (name, ours, theirs) = match side {
        Side::Client => ("client", CLIENT, SERVER),
        Side::Server => ("server", SERVER, CLIENT),
    };
    let mac = |ip: Ipv4Addr| format!("02:00:00:00:00:{:02x}", ip.octets()[3]);
    format!(
        "echo 'link set lo up
               link set {name} address {} gso_max_segs 1 up
               address add {ours}/24 dev {name}
               neighbour add {theirs} dev {name} lladdr {}' | ip -batch -",
        mac(ours),
        mac(theirs)
    )
}

/// Which of the guest's devices is under test, if this is `scripts/rdma-vm`.
fn guest_driver() -> Option<&'static str> {
    let tested = env::var_os("RDMA_TEST_ADDR")?;
    [("RDMA_RXE_ADDR", "rxe"), ("RDMA_SIW_ADDR", "siw")]
        .into_iter()
        .find(|(variable, _)| env::var_os(variable).is_some_and(|address| address == tested))
        .map(|(_, driver)| driver)
}

/// Undoes `of_devices`. The runner does this, since a test that hangs is killed.
pub(crate) fn remove_leftovers() -> Result<()> {
    if guest_driver().is_none() || !std::fs::exists("/sys/class/net/client")? {
        return Ok(());
    }
    shell(
        "tc qdisc delete dev lo root || true
         for end in client server; do rdma link delete $end || true; done
         ip link delete client",
    )
}

#[allow(unsafe_code)]
fn enter_new_namespace() -> Result<File> {
    // SAFETY: the descriptor table, which is what makes this call unsafe, stays shared.
    match unsafe { unshare_unsafe(UnshareFlags::NEWNET) } {
        Err(Errno::PERM) => return skip("a private network needs root"),
        result => result?,
    }
    Ok(File::open("/proc/thread-self/ns/net")?)
}

fn shell(script: &str) -> Result<()> {
    let output = Command::new("sh").args(["-ec", script]).output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{script}` failed: {complaint}");
    Ok(())
}
