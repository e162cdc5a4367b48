//! A listening id.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use rustix::event::epoll;

use super::alarm::{Alarm, Subscription};
use super::channel::Channel;
use super::device::{Device, removed};
use super::id::Id;
use super::link::Link;
use super::listener_watch::ListenerWatch;
use super::sys::rdma_cm_event_type::RDMA_CM_EVENT_DEVICE_REMOVAL;
use super::{addresses, diagnosis};
use crate::error::{During, Error, Result};
use crate::os::{Signal, lock};
use crate::provider::{self, Options};

/// rdma_cm picks a free port without asking TCP, whose ports iWARP uses as well.
const PORT_ATTEMPTS: usize = 16;

type Request = (Box<dyn provider::Link>, Bytes);

pub(super) struct Listener {
    /// Requests that were read only to be counted, and a signal that is up while there are any.
    waiting: Mutex<VecDeque<Request>>,
    has_waiting: Signal,
    backlog: usize,
    /// Only where siw may serve it.
    watch: Option<ListenerWatch>,
    /// They share a channel. A second one serves IPv4 when the first is at `[::]`.
    ids: Vec<Arc<Id>>,
    address: SocketAddr,
    datagram: bool,
    /// None when it listens on every device, and so outlives any one.
    tie: Option<Tie>,
    /// An epoll set of the channel, the signal and the alarms.
    set: OwnedFd,
}

/// What ends a listener along with its device.
struct Tie {
    _subscription: Subscription,
    device: Arc<Device>,
    alarm: Arc<Alarm>,
}

impl Tie {
    fn new(device: Arc<Device>) -> Result<Self> {
        let alarm = Arc::new(Alarm::new()?);
        Ok(Self {
            _subscription: device.alarms.subscribe(&alarm, [])?,
            device,
            alarm,
        })
    }
}

impl Listener {
    pub(super) fn bind(address: SocketAddr, options: &Options) -> Result<Self> {
        const STEP: &str = "watch a listener";
        let devices = Device::all()?;
        if address.ip().is_loopback() {
            diagnosis::check_loopback(address.ip())?;
        }
        let ids = listen(address, options)?;
        let id = &ids[0];
        let device = (!id.context().is_null())
            .then(|| Device::with_context(id.context()))
            .transpose()?;
        let candidates = device.as_ref().map_or(&devices[..], std::slice::from_ref);
        if options.datagram && candidates.iter().all(|device| device.is_iwarp()) {
            return Err(Error::Unsupported("datagrams"));
        }
        let address = id.addresses().0;
        let on_siw = !options.datagram && candidates.iter().any(|device| device.is_siw);
        let watch = on_siw.then(|| ListenerWatch::start(&ids)).transpose()?;
        let (tie, has_waiting) = (device.map(Tie::new).transpose()?, Signal::new()?);
        let set = epoll::create(epoll::CreateFlags::CLOEXEC).during(STEP)?;
        let alarms = alarms(&tie, &watch).map(AsFd::as_fd);
        for fd in alarms.chain([id.channel.as_fd(), has_waiting.as_fd()]) {
            let data = epoll::EventData::new_u64(0);
            epoll::add(&set, fd, data, epoll::EventFlags::IN).during(STEP)?;
        }
        Ok(Self {
            waiting: Mutex::default(),
            has_waiting,
            backlog: options.backlog as usize,
            watch,
            address,
            ids,
            datagram: options.datagram,
            tie,
            set,
        })
    }

    fn check_alarms(&self) -> Result<()> {
        (alarms(&self.tie, &self.watch).find_map(Alarm::cause)).map_or(Ok(()), Err)
    }

    /// The next request that the kernel has.
    fn read(&self) -> Result<Option<Request>> {
        // The kernel queues nothing for a request's id before it is accepted, and by then the id
        // has a channel of its own.
        while let Some(mut event) = self.ids[0].channel.next_event()? {
            if let Some(tie) = &self.tie
                && event.kind == RDMA_CM_EVENT_DEVICE_REMOVAL
            {
                tie.device.retire(&removed());
                return Err(removed());
            }
            let Some(id) = event.request.take() else {
                continue;
            };
            match Link::requested(id, &event, self.datagram) {
                Ok(link) => return Ok(Some((Box::new(link), event.private_data))),
                Err(error) => {
                    log::warn!("dropped a connection request at {}: {error}", self.address);
                }
            }
        }
        Ok(None)
    }
}

impl provider::Listener for Listener {
    fn local_addr(&self) -> SocketAddr {
        self.address
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.set.as_fd()
    }

    fn next_request(&self) -> Result<Option<Request>> {
        self.check_alarms()?;
        let mut waiting = lock(&self.waiting);
        if waiting.len() == 1 {
            self.has_waiting.clear();
        }
        match waiting
            .pop_front()
            .map_or_else(|| self.read(), |oldest| Ok(Some(oldest)))
        {
            // That may pass, and the event is still queued. This makes a new edge for it.
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => {
                log::warn!("{}: {error}", self.address);
                self.has_waiting.raise();
                self.has_waiting.clear();
                Ok(None)
            }
            outcome => outcome,
        }
    }

    /// The kernel does not say how many requests it has, so they are read.
    fn next_past_backlog(&self) -> Option<Box<dyn provider::Link>> {
        loop {
            let mut waiting = lock(&self.waiting);
            // What is wrong with the listener is for `next_request` to report.
            let newest = self.check_alarms().and_then(|()| self.read()).ok()??;
            if waiting.len() >= self.backlog {
                return Some(newest.0);
            }
            waiting.push_back(newest);
            self.has_waiting.raise();
        }
    }
}

fn alarms<'a>(
    tie: &'a Option<Tie>,
    watch: &'a Option<ListenerWatch>,
) -> impl Iterator<Item = &'a Alarm> {
    (tie.iter().map(|tie| &*tie.alarm)).chain(watch.iter().map(|watch| &*watch.alarm))
}

/// `[::]` takes an id for each family. With one, siw would see an IPv4 client at a mapped
/// address, find no device for that, and reject it.
fn listen(address: SocketAddr, options: &Options) -> Result<Vec<Arc<Id>>> {
    let channel = Channel::new()?;
    let new_id = || {
        let id = Id::new(channel.clone(), options.datagram)?;
        id.configure(options).map(|()| id)
    };
    let start = |id: &Id, address| {
        id.keep_to_one_family()?;
        id.bind(address)?;
        id.listen()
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
            Ok(()) => return Ok([id].into_iter().chain(twin).map(Arc::new).collect()),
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
