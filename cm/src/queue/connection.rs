//! What the two queues of a connection share: the link, and how far its life has come.

use std::any::Any;
use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::shortcut::Shortcut;
use crate::os::{ProcessBound, lock};
use crate::provider::{self, Event, Link, Options, QueueLimits};
use crate::{Config, Domain, Error, Result, Route, SharedReceiveQueue, Status, Transport};

/// How long after the end a queue waits for its flush, which a failed device may never make.
pub(super) const FLUSH_BOUND: Duration = Duration::from_millis(250);

pub(crate) struct Connection {
    pub shortcut: Shortcut,
    /// Declared early, so that the device is done before anything below is freed.
    link: ProcessBound<Box<dyn Link>>,
    /// Memory that was still posted when its queue was dropped.
    still_posted: Mutex<Vec<Box<dyn Any + Send>>>,
    pub shared_queue: Option<SharedReceiveQueue>,
    pub domain: Domain,
    pub limits: QueueLimits,
    pub segments: u32,
    pub datagram: bool,
    pub solicited_only: bool,
    /// The bound, if it is up to us to probe.
    pub keepalive: Option<Duration>,
    pub linger: Duration,
    /// Closing has had its time, or is not to take any.
    lingered: AtomicBool,
    accept_deadline: OnceLock<Instant>,
    /// Held from taking an event to recording it, so that a half that finds none has missed none.
    reading: Mutex<()>,
    established: OnceLock<Established>,
    ending: OnceLock<Ending>,
}

struct Established {
    private_data: Bytes,
    can_read: bool,
    route: Option<Arc<dyn provider::Route>>,
}

struct Ending {
    cause: Error,
    flush_deadline: Instant,
    /// Only on a device that flushes at once. It completes when that has been done.
    flushed: Option<Once>,
}

impl Connection {
    pub const UNCONFIRMED: Error = Error::TimedOut {
        step: "waiting for the client to confirm the connection",
    };

    pub fn new(
        link: ProcessBound<Box<dyn Link>>,
        domain: Domain,
        limits: QueueLimits,
        segments: u32,
        config: &Config,
    ) -> Self {
        let options = &config.options;
        let probes = !options.datagram && !domain.device().capabilities().detects_silence;
        Self {
            shortcut: Shortcut::new(link.queue_pair().filter(|_| !options.datagram)),
            link,
            still_posted: Mutex::default(),
            shared_queue: config.shared_queue.clone(),
            domain,
            limits,
            segments,
            datagram: options.datagram,
            solicited_only: config.solicited_only,
            keepalive: options.keepalive.filter(|_| probes),
            linger: options.linger,
            lingered: AtomicBool::new(false),
            accept_deadline: OnceLock::new(),
            reading: Mutex::default(),
            established: OnceLock::new(),
            ending: OnceLock::new(),
        }
    }

    #[inline]
    pub fn link(&self) -> &dyn Link {
        &**self.link
    }

    /// The link, for a post or poll that found the shortcut closed. The next may find it open.
    #[inline]
    pub fn long_way(&self) -> &dyn Link {
        let is_clear = || self.was_up() && self.link().sends_held_until().is_none();
        self.shortcut.open_if(self.link.process(), is_clear);
        self.link()
    }

    #[inline]
    pub fn check_process(&self) -> Result<()> {
        self.link.process().check()
    }

    /// It has not ended, and it is this process's.
    #[inline]
    pub fn is_live(&self) -> bool {
        !self.has_ended() && self.link.process().is_current()
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.ending.get().is_some()
    }

    pub fn cause(&self) -> Option<&Error> {
        self.ending.get().map(|ending| &ending.cause)
    }

    pub fn is_established(&self) -> bool {
        self.established.get().is_some()
    }

    /// `None` until it is established.
    pub fn can_read(&self) -> Option<bool> {
        self.established
            .get()
            .map(|established| established.can_read)
    }

    pub fn accept_data(&self) -> Bytes {
        self.established
            .get()
            .map(|established| established.private_data.clone())
            .unwrap_or_default()
    }

    #[inline]
    pub fn can_inline(&self, length: u64) -> bool {
        length <= self.limits.inline_size.into()
    }

    /// Where a datagram goes: along `route`, or else to the listener.
    pub fn route<'a>(&'a self, route: Option<&'a Route>) -> Result<&'a dyn provider::Route> {
        if let Some(route) = route {
            return route.provider(&self.domain);
        }
        let to_listener = self.established.get().and_then(|up| up.route.as_deref());
        to_listener.ok_or_else(|| {
            Error::invalid("an accepted datagram endpoint needs a route: see route_to_sender")
        })
    }

    /// Records what the link has to say.
    pub fn read_events(&self) {
        if !self.is_live() {
            return;
        }
        let _reading = lock(&self.reading);
        while self.is_live()
            && let Some(event) = self.link().next_event()
        {
            match event {
                Event::Resolved => {}
                Event::Established {
                    private_data,
                    can_read,
                    route,
                } => {
                    let _ = self.established.set(Established {
                        private_data,
                        can_read,
                        route,
                    });
                }
                Event::Ended(cause) => self.end(cause),
            }
        }
    }

    /// Records `cause` unless another came first, flushes the queues and wakes the other half.
    pub fn end(&self, cause: Error) {
        let at_once = self.domain.device().capabilities().flushes_at_once;
        if self.record_end(cause, at_once.then(Once::new)) {
            self.flush();
        }
    }

    fn flush(&self) {
        let disconnect = || self.link().disconnect();
        match self.ending.get().and_then(|ending| ending.flushed.as_ref()) {
            // Whichever half comes second waits for the first, which is about to finish.
            Some(flushed) => flushed.call_once(disconnect),
            None => disconnect(),
        }
    }

    /// Whether it has ended, and no more is to be expected than the completion queues hold.
    pub fn is_past_flush(&self) -> bool {
        match self.ending.get() {
            None => false,
            Some(ending) if ending.flushed.is_none() => Instant::now() >= ending.flush_deadline,
            Some(_) => {
                self.flush();
                true
            }
        }
    }

    /// Records `cause` without touching the link, and says whether it was the first.
    pub fn abandon(&self, cause: Error) -> bool {
        self.record_end(cause, None)
    }

    fn record_end(&self, cause: Error, flushed: Option<Once>) -> bool {
        if !self.is_live() {
            return false;
        }
        self.shortcut.close();
        let first = self
            .ending
            .set(Ending {
                cause,
                flush_deadline: Instant::now() + FLUSH_BOUND,
                flushed,
            })
            .is_ok();
        if first && let Some(cause) = self.cause() {
            log::debug!("connection to {} ended: {cause}", self.link().peer_addr());
        }
        first
    }

    /// A call usually fails because the connection has ended, and that is the better story. But
    /// no end explains a want of memory, even if the peer has left meanwhile, so that is returned.
    #[cold]
    pub fn end_after_failed_call(&self, error: Error) -> Option<Error> {
        let unexplained = error.kind() == ErrorKind::OutOfMemory;
        if !unexplained {
            self.read_events();
        }
        self.end(error.clone());
        unexplained.then_some(error)
    }

    /// Why it ended. A flush can be seen before its reason, so this ends it if need be.
    #[cold]
    pub fn final_error(&self) -> Error {
        if let Err(inherited) = self.check_process() {
            return inherited;
        }
        self.read_events();
        self.end(match self.domain.device().transport() {
            // iWARP flushes when the socket closes, and reports that a moment later.
            Transport::Iwarp => Error::Disconnected,
            _ => Error::Failed {
                operation: "request",
                status: Status::FLUSHED,
            },
        });
        self.cause().cloned().unwrap_or(Error::Closed)
    }

    /// Starts accepting. The client has until `deadline` to confirm.
    pub fn accept(&self, private_data: &[u8], options: &Options, deadline: Instant) -> Result<()> {
        self.link().accept(private_data, options)?;
        let _ = self.accept_deadline.set(deadline);
        Ok(())
    }

    /// Whether anything can have been sent.
    fn was_up(&self) -> bool {
        self.is_established() || self.accept_deadline.get().is_some()
    }

    /// When to stop waiting: for the flush if it has ended, else for the peer to confirm.
    pub fn deadline(&self) -> Option<Instant> {
        match self.ending.get() {
            Some(ending) => Some(ending.flush_deadline),
            None => self
                .accept_deadline
                .get()
                .copied()
                .filter(|_| !self.is_established()),
        }
    }

    pub fn enforce_deadline(&self, now: Instant) {
        if self.deadline().is_some_and(|deadline| now >= deadline) {
            self.read_events();
            if !self.is_established() {
                self.end(Self::UNCONFIRMED);
            }
        }
    }

    /// Ends it, and gives the provider up to `linger` to get completed sends out. Only the first
    /// call waits. False if it gave up.
    pub fn close(&self, linger: Duration) -> bool {
        self.end(Error::Closed);
        let first = self.check_process().is_ok() && !self.lingered.swap(true, Ordering::Relaxed);
        !first || !self.was_up() || self.link().linger(linger)
    }

    /// Ends it, and says whether [`close`](Self::close) would have nothing to wait for.
    pub fn try_close(&self) -> bool {
        self.end(Error::Closed);
        let lingers = self.check_process().is_ok() && !self.lingered.load(Ordering::Relaxed);
        !lingers || !self.was_up() || self.link().linger(Duration::ZERO)
    }

    /// Says whether the device will be done with what was posted once this is dropped. If not,
    /// the memory that this holds is leaked, and the caller must leak its own.
    pub fn destroy_queues(&mut self) -> bool {
        self.close(self.linger);
        self.shortcut = Shortcut::new(None);
        if self.check_process().is_err() {
            return false;
        }
        let Err(error) = self.link.destroy_queues() else {
            return true;
        };
        log::error!("leaking posted memory that a device may still use: {error}");
        let posted = std::mem::take(&mut *lock(&self.still_posted));
        std::mem::forget((posted, self.shared_queue.take()));
        false
    }

    /// Keeps `memory` until the device can no longer touch it.
    pub fn free_after_link(&self, memory: impl Any + Send) {
        if self.check_process().is_ok() {
            lock(&self.still_posted).push(Box::new(memory));
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.destroy_queues();
    }
}
