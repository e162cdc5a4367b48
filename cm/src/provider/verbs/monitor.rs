//! Carries a device's asynchronous errors to the links that they concern.
//!
//! All links share the device's one descriptor for these. They cannot each watch it, because the
//! kernel lets a file into only 500 nested epoll sets, so a thread does.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use super::alarm::Alarm;
use super::context::{AsyncEvent, Context};
use super::device::removed;
use super::ffi::set_nonblocking;
use super::sys::ibv_event_type;
use crate::error::{During, Error, Result};
use crate::os::{Signal, lock};

/// Dropping it ends the thread.
pub(super) struct Monitor(Arc<Shared>);

struct Shared {
    context: Arc<Context>,
    /// Keyed by the addresses of the C object and of the alarm: links may share an object.
    alarms: Mutex<BTreeMap<(usize, usize), Arc<Alarm>>>,
    /// Present once the thread runs.
    stop: Mutex<Option<Arc<Signal>>>,
}

/// While this lives, errors of its objects raise its alarm.
pub(super) struct Subscription {
    shared: Arc<Shared>,
    keys: Vec<(usize, usize)>,
}

impl Monitor {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self(Arc::new(Shared {
            context,
            alarms: Mutex::default(),
            stop: Mutex::default(),
        }))
    }

    /// Subscribes to the device itself and to the queues at the addresses in `objects`.
    pub(super) fn subscribe(
        &self,
        alarm: &Arc<Alarm>,
        objects: impl Iterator<Item = usize>,
    ) -> Result<Subscription> {
        self.start()?;
        let keys: Vec<_> = (objects.chain([self.0.device_key()]))
            .map(|object| (object, Arc::as_ptr(alarm).addr()))
            .collect();
        lock(&self.0.alarms).extend(keys.iter().map(|&key| (key, alarm.clone())));
        let shared = self.0.clone();
        Ok(Subscription { shared, keys })
    }

    fn start(&self) -> Result<()> {
        let mut stop = lock(&self.0.stop);
        if stop.is_none() {
            const STEP: &str = "start the thread that hears of device errors";
            set_nonblocking(self.0.context.as_fd()).during(STEP)?;
            let signal = Arc::new(Signal::new()?);
            let (shared, theirs) = (self.0.clone(), signal.clone());
            (thread::Builder::new().name("rdma-cm-events".into()))
                .spawn(move || shared.run(&theirs))
                .during(STEP)?;
            *stop = Some(signal);
        }
        Ok(())
    }

    /// Ends every link on the device, and the thread.
    pub(super) fn stop(&self) {
        if let Some(signal) = &*lock(&self.0.stop) {
            signal.raise();
        }
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        if self.0.context.is_ours() {
            self.stop();
        }
    }
}

impl Shared {
    fn device_key(&self) -> usize {
        self.context.as_ptr().addr()
    }

    fn run(&self, stop: &Signal) {
        let cause = match self.serve(stop) {
            Err(error) if error.raw_os_error() != Some(libc::EIO) => {
                Error::os("read the device's events", error)
            }
            _ => removed(),
        };
        self.raise(self.device_key(), &cause);
    }

    fn serve(&self, stop: &Signal) -> io::Result<()> {
        loop {
            let mut fds = [self.context.as_fd(), stop.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            retry_on_intr(|| poll(&mut fds, None))?;
            if !fds[1].revents().is_empty() {
                return Ok(());
            }
            while let Some(event) = self.context.next_event()? {
                self.deliver(&event);
            }
        }
    }

    #[allow(clippy::unnecessary_cast, reason = "rdma-sys has an enum here")]
    fn deliver(&self, event: &AsyncEvent) {
        let device_failed = event.kind == ibv_event_type::IBV_EVENT_DEVICE_FATAL as u32;
        match meaning(event.kind) {
            Some(text) if device_failed => {
                self.raise(self.device_key(), &Error::Device(text.into()))
            }
            Some(text) => self.raise(event.object, &Error::Device(text.into())),
            None => log::debug!("{}: ibv_event_type {}", self.context.name(), event.kind),
        }
    }

    fn raise(&self, object: usize, cause: &Error) {
        for (_, alarm) in lock(&self.alarms).range((object, 0)..=(object, usize::MAX)) {
            alarm.raise(cause.clone());
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut alarms = lock(&self.shared.alarms);
        for key in &self.keys {
            alarms.remove(key);
        }
    }
}

/// What an event says, if it ends a connection.
fn meaning(kind: u32) -> Option<&'static str> {
    macro_rules! meanings {
        ($($name:ident => $text:literal,)*) => {
            [$((ibv_event_type::$name as _, concat!($text, " (", stringify!($name), ")")),)*]
        };
    }
    let meanings: [(u32, _); 7] = meanings! {
        IBV_EVENT_QP_ACCESS_ERR => "the peer used a key, a range or a kind of access that is closed to it",
        IBV_EVENT_QP_REQ_ERR => "the peer sent an invalid request, or more Reads than were agreed",
        IBV_EVENT_QP_FATAL => "the queue pair failed; a message may have found no receive, or one too small",
        IBV_EVENT_QP_LAST_WQE_REACHED => "the queue pair is in the error state",
        IBV_EVENT_CQ_ERR => "a completion queue overran",
        IBV_EVENT_SRQ_ERR => "the shared receive queue failed",
        IBV_EVENT_DEVICE_FATAL => "the device failed, or was removed",
    };
    let (_, text) = meanings.into_iter().find(|&(value, _)| value == kind)?;
    Some(text)
}
