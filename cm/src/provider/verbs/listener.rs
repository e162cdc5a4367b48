//! A listening id.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use bytes::Bytes;
use rustix::event::epoll;

use super::alarm::{Alarm, Subscription};
use super::channel::{Channel, CmEvent};
use super::device::{Device, removed};
use super::id::Id;
use super::link::Link;
use super::sys::rdma_cm_event_type::RDMA_CM_EVENT_DEVICE_REMOVAL;
use super::{addresses, diagnosis};
use crate::error::{During, Error, Result};
use crate::provider::{self, Options};

/// rdma_cm picks a free port without asking TCP, whose ports iWARP uses as well.
const PORT_ATTEMPTS: usize = 16;

pub(super) struct Listener {
    id: Id,
    /// Serves IPv4 when `id` is at `[::]`.
    _twin: Option<Id>,
    address: SocketAddr,
    datagram: bool,
    /// None when it listens on every device, and so outlives any one.
    tie: Option<Tie>,
}

/// What ends a listener along with its device.
struct Tie {
    _subscription: Subscription,
    device: Arc<Device>,
    alarm: Arc<Alarm>,
    /// An epoll set of the alarm and the listener's channel.
    either: OwnedFd,
}

impl Tie {
    fn new(device: Arc<Device>, channel: &Channel) -> Result<Self> {
        const STEP: &str = "watch a listener's device";
        let alarm = Arc::new(Alarm::new()?);
        let either = epoll::create(epoll::CreateFlags::CLOEXEC).during(STEP)?;
        for fd in [alarm.as_fd(), channel.as_fd()] {
            let data = epoll::EventData::new_u64(0);
            epoll::add(&either, fd, data, epoll::EventFlags::IN).during(STEP)?;
        }
        Ok(Self {
            _subscription: device.alarms.subscribe(&alarm, [])?,
            device,
            alarm,
            either,
        })
    }
}

impl Listener {
    pub(super) fn bind(address: SocketAddr, options: &Options) -> Result<Self> {
        let devices = Device::all()?;
        if address.ip().is_loopback() {
            diagnosis::check_loopback(address.ip())?;
        }
        let (id, twin) = listen(address, options)?;
        let device = (!id.context().is_null())
            .then(|| Device::with_context(id.context()))
            .transpose()?;
        let candidates = device.as_ref().map_or(&devices[..], std::slice::from_ref);
        if options.datagram && candidates.iter().all(|device| device.is_iwarp()) {
            return Err(Error::Unsupported("datagrams"));
        }
        Ok(Self {
            address: id.addresses().0,
            tie: device
                .map(|device| Tie::new(device, &id.channel))
                .transpose()?,
            id,
            _twin: twin,
            datagram: options.datagram,
        })
    }

    fn take(&self, event: CmEvent) -> Option<(Box<dyn provider::Link>, Bytes)> {
        if event.kind == RDMA_CM_EVENT_DEVICE_REMOVAL {
            self.tie
                .iter()
                .for_each(|tie| tie.device.retire(&removed()));
        }
        match Link::requested(event.request?, event.depths, self.datagram) {
            Ok(link) => Some((Box::new(link), event.private_data)),
            Err(error) => {
                log::warn!("dropped a connection request at {}: {error}", self.address);
                None
            }
        }
    }
}

impl provider::Listener for Listener {
    fn local_addr(&self) -> SocketAddr {
        self.address
    }

    fn fd(&self) -> BorrowedFd<'_> {
        (self.tie.as_ref()).map_or(self.id.channel.as_fd(), |tie| tie.either.as_fd())
    }

    fn next_request(&self) -> Result<Option<(Box<dyn provider::Link>, Bytes)>> {
        loop {
            if let Some(error) = self.tie.as_ref().and_then(|tie| tie.alarm.cause()) {
                return Err(error);
            }
            // The kernel queues nothing for a request's id before it is accepted, and by then
            // the id has a channel of its own.
            let Some(event) = self.id.channel.next_event()? else {
                return Ok(None);
            };
            if let Some(request) = self.take(event) {
                return Ok(Some(request));
            }
        }
    }
}

/// `[::]` takes an id for each family. With one, siw would see an IPv4 client at a mapped
/// address, find no device for that, and reject it.
fn listen(address: SocketAddr, options: &Options) -> Result<(Id, Option<Id>)> {
    let channel = Channel::new()?;
    let new_id = || {
        let id = Id::new(channel.clone(), options.datagram)?;
        id.configure(options).map(|()| id)
    };
    let start = |id: &Id, address| {
        id.keep_to_one_family()?;
        id.bind(address)?;
        id.listen(options.backlog)
    };
    let both_families = address.is_ipv6() && address.ip().is_unspecified();
    let mut attempts = if address.port() == 0 {
        PORT_ATTEMPTS
    } else {
        1
    };
    loop {
        let (id, twin) = (new_id()?, both_families.then(new_id).transpose()?);
        attempts -= 1;
        let started = start(&id, address).and_then(|()| {
            let ipv4 = (Ipv4Addr::UNSPECIFIED, id.addresses().0.port()).into();
            twin.iter().try_for_each(|twin| start(twin, ipv4))
        });
        match started {
            Ok(()) => return Ok((id, twin)),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && attempts > 0 => {}
            Err(error) => return Err(explain(error, address)?),
        }
    }
}

fn explain(cause: io::Error, address: SocketAddr) -> Result<Error> {
    const STEP: &str = "listen on the address";
    let ip = address.ip();
    let is_local =
        || Ok(ip.is_unspecified() || ip.is_loopback() || addresses::local()?.contains(&ip));
    Ok(match cause.raw_os_error() {
        // This is how rdma_cm reports a clash in which either side is a wildcard.
        Some(libc::EADDRNOTAVAIL) if (is_local() as Result<bool>)? => {
            Error::os(STEP, io::Error::from_raw_os_error(libc::EADDRINUSE))
        }
        Some(libc::EADDRNOTAVAIL | libc::ENODEV) => diagnosis::not_on_a_device(ip),
        _ => Error::os(STEP, cause),
    })
}
