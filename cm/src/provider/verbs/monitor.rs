//! The thread that hears of asynchronous errors and of devices going away.
//!
//! All links share a device's one descriptor for errors. They cannot each watch it, because the
//! kernel lets a file into only 500 nested epoll sets.
//!
//! Removing rxe or siw raises no RDMA event: the kernel first waits for every process to close
//! the device. It does announce that the device node has gone, as it does for udev.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::{io, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, bind, recv, socket_with};

use super::context::AsyncEvent;
use super::device::{Device, removed};
use super::sys::ibv_event_type;
use crate::error::{During, Error, Result};
use crate::os::{Signal, without_signals};
use crate::provider::Device as _;

/// There is one in a process, from the first look at its devices on.
pub(super) struct Monitor(Arc<Signal>);

impl Monitor {
    pub(super) fn start() -> Result<Self> {
        let changed = Arc::new(Signal::new()?);
        let announcements = announcements()
            .inspect_err(|error| log::debug!("cannot hear of removed devices: {error}"))
            .ok();
        let theirs = changed.clone();
        let thread = thread::Builder::new().name("rdma-cm-events".into());
        without_signals(|| thread.spawn(move || run(&theirs, announcements.as_ref())))
            .during("start the thread that hears of device errors")?;
        Ok(Self(changed))
    }

    /// Makes the thread look at [`Device::known`] again.
    pub(super) fn devices_changed(&self) {
        self.0.raise();
    }
}

fn announcements() -> io::Result<OwnedFd> {
    const FROM_KERNEL: u32 = 1;
    let (kind, flags) = (
        SocketType::DGRAM,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
    );
    let socket = socket_with(AddressFamily::NETLINK, kind, flags, Some(KOBJECT_UEVENT))?;
    bind(&socket, &SocketAddrNetlink::new(0, FROM_KERNEL))?;
    Ok(socket)
}

fn run(changed: &Signal, announcements: Option<&OwnedFd>) {
    loop {
        changed.clear();
        // What was announced does not matter, since each device is checked below.
        while let Some(socket) = announcements
            && let Ok(_) | Err(Errno::NOBUFS) = recv(socket, &mut [0u8; 1], RecvFlags::empty())
        {
        }
        let mut devices = Device::known();
        devices.retain(|device| serve(device).map_err(|cause| device.retire(&cause)).is_ok());

        let mut fds: Vec<_> = (devices.iter().map(|device| device.context.as_fd()))
            .chain([changed.as_fd()])
            .chain(announcements.map(AsFd::as_fd))
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        match poll(&mut fds, None) {
            Ok(_) | Err(Errno::INTR | Errno::NOMEM) => {}
            Err(error) => return log::error!("cannot wait for device errors: {error}"),
        }
    }
}

/// Delivers a device's events. An error is the end of the device.
fn serve(device: &Device) -> Result<()> {
    if !device.context.is_present() {
        return Err(removed());
    }
    loop {
        match device.context.next_event(|event| deliver(device, event)) {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(cause) if cause.raw_os_error() == Some(libc::EIO) => return Err(removed()),
            Err(cause) => return Err(Error::os("read the device's events", cause)),
        }
    }
}

#[allow(clippy::unnecessary_cast, reason = "rdma-sys has an enum here")]
fn deliver(device: &Device, event: &AsyncEvent) {
    macro_rules! meanings {
        ($($name:ident => $text:literal,)*) => {
            [$((ibv_event_type::$name as u32, concat!($text, " (", stringify!($name), ")")),)*]
        };
    }
    let meanings = meanings! {
        IBV_EVENT_QP_ACCESS_ERR => "the peer used a key, a range or a kind of access that is closed to it",
        IBV_EVENT_QP_REQ_ERR => "the peer sent an invalid request, or a Read that cannot be served",
        IBV_EVENT_QP_FATAL => "the queue pair failed; a message may have found no receive, or one too small",
        IBV_EVENT_QP_LAST_WQE_REACHED => "the queue pair is in the error state",
        IBV_EVENT_CQ_ERR => "a completion queue overran",
        IBV_EVENT_SRQ_ERR => "the shared receive queue failed",
        IBV_EVENT_DEVICE_FATAL => "the device failed, or was removed",
    };
    log::debug!("{}: ibv_event_type {}", device.name(), event.kind);
    if event.kind == ibv_event_type::IBV_EVENT_QP_LAST_WQE_REACHED as u32 {
        device.alarms.object_drained(event.object);
    }
    if let Some((kind, text)) = meanings.into_iter().find(|&(kind, _)| kind == event.kind) {
        // siw raises these too when the peer leaves in the middle of a transmission, and it
        // always reports a disconnect as well.
        let ambiguous = [
            ibv_event_type::IBV_EVENT_QP_FATAL,
            ibv_event_type::IBV_EVENT_QP_REQ_ERR,
        ];
        if device.is_siw && ambiguous.map(|kind| kind as u32).contains(&kind) {
            return log::info!("{}: the peer left, or {text}", device.name());
        }
        let cause = Error::Device(text.into());
        match kind == ibv_event_type::IBV_EVENT_DEVICE_FATAL as u32 {
            true => device.alarms.device_failed(&cause),
            false => device.alarms.object_failed(event.object, &cause),
        }
    }
}
