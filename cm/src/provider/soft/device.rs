//! The one soft device.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use super::domain::Domain;
use super::protocol::handshake::MAX_READ_DEPTH;
use crate::error::{During, Result};
use crate::provider::{self, Capabilities, Provider, Transport};

pub(super) const CAPABILITIES: Capabilities = Capabilities {
    immediate_data: false,
    atomics: false,
    solicited_only_waits: false,
    shared_receive_queues: false,
    datagrams: false,
    answers_empty_reads: true,
    pins_memory: false,
    max_queue_depth: 1 << 16,
    max_segments: 32,
    max_read_depth: MAX_READ_DEPTH,
    max_message_size: 1 << 31,
    read_sink_is_remote: false,
    detects_silence: true,
    runs_in_kernel_threads: false,
    strands_receives: false,
    flushes_unsolicited: false,
    flushes_at_once: false,
    connect_blocks: false,
};

struct Device;

pub(super) fn get() -> Arc<dyn provider::Device> {
    static DEVICE: LazyLock<Arc<Device>> = LazyLock::new(|| Arc::new(Device));
    DEVICE.clone()
}

impl provider::Device for Device {
    fn name(&self) -> &str {
        "soft"
    }

    fn provider(&self) -> Provider {
        Provider::Soft
    }

    fn transport(&self) -> Transport {
        Transport::Iwarp
    }

    fn capabilities(&self) -> &Capabilities {
        &CAPABILITIES
    }

    fn addresses(&self) -> Result<Vec<IpAddr>> {
        let interfaces = if_addrs::get_if_addrs().during("list the host's addresses")?;
        let mut addresses: Vec<_> = interfaces.iter().map(if_addrs::Interface::ip).collect();
        // These are of no use without a scope.
        addresses.retain(|ip| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local()));
        addresses.sort_by_key(|address| (address.is_ipv6(), !address.is_loopback()));
        Ok(addresses)
    }

    fn create_domain(self: Arc<Self>) -> Result<Arc<dyn provider::Domain>> {
        Ok(Arc::new(Domain::default()))
    }
}
