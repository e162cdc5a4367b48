//! The host's devices, and what each can do.

use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use super::alarm::Alarms;
use super::completion_queue::CompletionQueue;
use super::context::{Context, initialise};
use super::domain::Domain;
use super::ffi::set_nonblocking;
use super::monitor::Monitor;
use super::{addresses, diagnosis, sys};
use crate::error::{During, Error, Result};
use crate::os::lock;
use crate::provider::{self, Capabilities, Provider, Transport};

static HOST: Mutex<Host> = Mutex::new(Host {
    devices: Vec::new(),
    monitor: None,
});

struct Host {
    /// Those that were present at the last look, less any that have been retired since.
    devices: Vec<Arc<Device>>,
    monitor: Option<Monitor>,
}

const SIW_VENDOR: u32 = 0x62_6d74;
const RXE_VENDOR: u32 = 0xff_ffff;

/// libsiw takes the mapping offset 0x90000 for "no mapping", so a queue that the kernel puts
/// there cannot be made. A completion queue this deep, made first, covers that offset.
const SIW_PLUG_DEPTH: u32 = 32768;

pub(super) struct Device {
    name: String,
    transport: Transport,
    capabilities: Capabilities,
    pub(super) is_siw: bool,
    pub(super) alarms: Arc<Alarms>,
    _plug: Option<CompletionQueue>,
    pub(super) context: Arc<Context>,
}

impl Device {
    /// Every device that is present now. Having none is an error that says why.
    pub(super) fn all() -> Result<Vec<Arc<Self>>> {
        initialise()?;
        // If netlink fails during a listing, libibverbs turns to sysfs, takes each device for a
        // new one and opens it a second time. So it is asked only when something has changed.
        let known = Self::known();
        let unchanged = !known.is_empty()
            && known.len() == diagnosis::verbs_nodes().len()
            && known.iter().all(|device| device.context.is_present());
        if unchanged { Ok(known) } else { Self::list() }
    }

    fn list() -> Result<Vec<Arc<Self>>> {
        let Host { devices, monitor } = &mut *lock(&HOST);
        let contexts = Context::all().map_err(diagnosis::cannot_open)?;
        let monitor = match monitor {
            Some(monitor) => monitor,
            None => monitor.insert(Monitor::start()?),
        };
        // The monitor retires those that are missing.
        monitor.devices_changed();
        let present = contexts.into_iter().map(|context| {
            if let Some(known) = find(devices, context.as_ptr()) {
                return Ok(known);
            }
            let device = Arc::new(Self::new(context)?);
            devices.push(device.clone());
            Ok(device)
        });
        present.collect()
    }

    /// The devices found so far, without a new look.
    pub(super) fn known() -> Vec<Arc<Self>> {
        lock(&HOST).devices.clone()
    }

    /// The device that librdmacm chose for an id.
    pub(super) fn with_context(context: *mut sys::ibv_context) -> Result<Arc<Self>> {
        match find(&Self::known(), context) {
            Some(device) => Ok(device),
            None => find(&Self::list()?, context).ok_or_else(removed),
        }
    }

    /// Ends everything on a device that is going away, which then closes with its last user.
    pub(super) fn retire(&self, cause: &Error) {
        self.context.mark_removed();
        let mut host = lock(&HOST);
        host.devices.retain(|device| !std::ptr::eq(&**device, self));
        host.monitor.iter().for_each(Monitor::devices_changed);
        self.alarms.device_failed(cause);
    }

    fn new(context: Context) -> Result<Self> {
        let context = Arc::new(context);
        set_nonblocking(context.as_fd()).during("open the RDMA device")?;
        let attributes = context.attributes()?;
        let port = context.port(1)?;
        let transport = match port.link_layer {
            _ if context.is_iwarp() => Transport::Iwarp,
            sys::IBV_LINK_LAYER_ETHERNET => Transport::Roce,
            _ => Transport::InfiniBand,
        };
        let is_siw = attributes.vendor_id == SIW_VENDOR;
        let plug = is_siw.then(|| CompletionQueue::new(&context, SIW_PLUG_DEPTH, false));
        Ok(Self {
            name: context.name(),
            transport,
            capabilities: capabilities(&attributes, &port, transport, is_siw),
            is_siw,
            alarms: Arc::default(),
            _plug: plug.transpose()?,
            context,
        })
    }

    pub(super) fn is_iwarp(&self) -> bool {
        self.transport == Transport::Iwarp
    }
}

fn find(devices: &[Arc<Device>], context: *mut sys::ibv_context) -> Option<Arc<Device>> {
    let found = devices
        .iter()
        .find(|device| device.context.as_ptr() == context);
    found.cloned()
}

pub(super) fn removed() -> Error {
    Error::Device("the device was removed".into())
}

fn capabilities(
    device: &sys::ibv_device_attr,
    port: &sys::ibv_port_attr,
    transport: Transport,
    is_siw: bool,
) -> Capabilities {
    let iwarp = transport == Transport::Iwarp;
    let read_depth = device.max_qp_rd_atom.min(device.max_qp_init_rd_atom);
    Capabilities {
        immediate_data: !iwarp,
        atomics: !iwarp && device.atomic_cap != sys::ibv_atomic_cap::IBV_ATOMIC_NONE,
        // siw marks no receive as solicited, so such a wait would never wake.
        solicited_only_waits: !is_siw,
        shared_receive_queues: device.max_srq > 0,
        datagrams: !iwarp,
        answers_empty_reads: !is_siw,
        pins_memory: true,
        max_queue_depth: device.max_qp_wr.min(device.max_cqe).max(0) as u32,
        max_segments: device.max_sge.max(0) as u32,
        // To librdmacm, 255 means "the device's limit".
        max_read_depth: read_depth.clamp(0, 254) as u8,
        max_message_size: port.max_msg_sz.min(1 << 31),
        read_sink_is_remote: iwarp && !is_siw,
        detects_silence: false,
        runs_in_kernel_threads: device.vendor_id == RXE_VENDOR,
        strands_receives: device.vendor_id == RXE_VENDOR,
        flushes_unsolicited: device.vendor_id == RXE_VENDOR,
        flushes_at_once: is_siw,
        connect_blocks: iwarp,
    }
}

impl provider::Device for Device {
    fn name(&self) -> &str {
        &self.name
    }

    fn provider(&self) -> Provider {
        Provider::Verbs
    }

    fn transport(&self) -> Transport {
        self.transport
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn addresses(&self) -> Result<Vec<IpAddr>> {
        addresses::of(self)
    }

    fn create_domain(self: Arc<Self>) -> Result<Arc<dyn provider::Domain>> {
        Ok(Arc::new(Domain::new(self)?))
    }
}
