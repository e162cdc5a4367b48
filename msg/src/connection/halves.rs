//! The two halves of a split connection.
//!
//! Credits and messages come through one receive queue, so both halves work the same core, under
//! a lock that neither holds while it sleeps. A half may take what the other was sleeping for, so
//! each also sleeps on a bell, which the other rings whenever the link has made progress.
//! A half that spins takes the lock anew for each poll, and gives way to the other.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rdma_cm::SpinPolicy;
use rustix::event::{EventfdFlags, PollFd, PollFlags, epoll, eventfd, poll};
use rustix::io::Errno;

use super::Core;
use super::blocking::Driver;
use super::keeper::Keeper;
use super::lock::Lock;
use crate::{Canceller, Error, Interest, Result, ReuniteError};

struct Shared {
    core: Keeper,
    /// The send half's, then the receive half's.
    bells: [Bell; 2],
}

struct Bell {
    event: OwnedFd,
    /// The link's progress when the half was told that it may sleep.
    asleep_at: Option<u64>,
    rung: bool,
}

impl Bell {
    /// Also returns a descriptor that is readable when the bell or `endpoint` is.
    fn new(endpoint: BorrowedFd<'_>) -> Result<(Self, OwnedFd)> {
        let make = || {
            let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
            let both = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            for fd in [endpoint, event.as_fd()] {
                epoll::add(
                    &both,
                    fd,
                    epoll::EventData::new_u64(0),
                    epoll::EventFlags::IN,
                )?;
            }
            let (asleep_at, rung) = (None, false);
            Ok((
                Self {
                    event,
                    asleep_at,
                    rung,
                },
                both,
            ))
        };
        make().map_err(|errno: Errno| Error::os("split the connection", errno))
    }

    // An eventfd that only ever counts to one can neither overflow nor be empty when read.
    fn ring_if_behind(&mut self, progress: u64) {
        if self.asleep_at.take_if(|at| *at != progress).is_some() {
            self.rung = rustix::io::write(&self.event, &1u64.to_ne_bytes()).is_ok();
        }
    }

    fn silence(&mut self) {
        if std::mem::take(&mut self.rung) {
            let _ = rustix::io::read(&self.event, &mut [0; 8]);
        }
    }
}

struct Half {
    shared: Arc<Lock<Shared>>,
    spin: Box<SpinPolicy>,
    interest: Interest,
    descriptor: OwnedFd,
}

impl Half {
    #[inline]
    fn with<T>(&self, call: impl FnOnce(&mut Core, &mut Bell) -> T) -> T {
        let Shared { core, bells } = &mut *self.shared.lock();
        let ours = usize::from(self.interest.is_recv());
        bells[ours].asleep_at = None;
        core.with(|core| {
            let outcome = call(core, &mut bells[ours]);
            bells[1 - ours].ring_if_behind(core.session.link.progress);
            outcome
        })
    }

    fn inspect<T>(&self, look: impl FnOnce(&Core) -> T) -> T {
        self.shared.lock().core.inspect(look)
    }

    fn prepare(&self) -> Result<bool> {
        self.with(|core, bell| {
            bell.silence();
            let may_sleep = core.prepare(self.interest)?;
            bell.asleep_at = may_sleep.then_some(core.session.link.progress);
            Ok(may_sleep)
        })
    }

    fn wait(&mut self, canceller: Option<&Canceller>, deadline: Option<Instant>) -> Result<()> {
        while self.spin.polls_again() {
            if !self.shared.is_busy() {
                return Ok(());
            }
            std::hint::spin_loop();
        }
        match self.prepare() {
            Ok(true) => {}
            // The step that follows says best what the end means for it.
            Err(error) if self.inspect(|core| core.session.ended().is_none()) => return Err(error),
            _ => return Ok(()),
        }
        let cancel = canceller.map_or(self.descriptor.as_fd(), AsFd::as_fd);
        let mut fds =
            [self.descriptor.as_fd(), cancel].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let watched = &mut fds[..1 + usize::from(canceller.is_some())];
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let left = left.and_then(|left| left.try_into().ok());
        match self.spin.sleep(|| poll(watched, left.as_ref())) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(errno) => Err(Error::os("wait for the connection", errno)),
        }
    }
}

pub(super) fn split(core: Keeper, canceller: Option<Canceller>) -> Result<(SendHalf, RecvHalf)> {
    let endpoint = core.get().session.link.endpoint.as_fd()?;
    let ((send_bell, send_fd), (recv_bell, recv_fd)) = (Bell::new(endpoint)?, Bell::new(endpoint)?);
    let bells = [send_bell, recv_bell];
    let spin = core.get().session.link.endpoint.spin_policy();
    let shared = Arc::new(Lock::new(Shared { core, bells }));
    let half = |interest, descriptor| Half {
        shared: shared.clone(),
        spin: Box::new(spin.clone()),
        interest,
        descriptor,
    };
    let sender = SendHalf {
        half: half(Interest::SEND, send_fd),
        canceller: canceller.clone(),
    };
    let half = half(Interest::RECV, recv_fd);
    Ok((sender, RecvHalf { half, canceller }))
}

macro_rules! half {
    ($name:ident) => {
        impl $name {
            /// Says whether it is safe to sleep on [`as_fd`](AsFd::as_fd): see
            /// [`Connection::prepare_to_wait`](crate::Connection::prepare_to_wait). Never blocks.
            ///
            /// # Errors
            ///
            /// The connection's error, once it has ended and there is nothing else to report.
            pub fn prepare_to_wait(&mut self) -> Result<bool> {
                self.half.prepare()
            }

            common_methods!();

            /// Lets `canceller`, and no other, stop this half's blocking calls.
            pub fn set_canceller(&mut self, canceller: Option<Canceller>) {
                self.canceller = canceller;
            }

            fn inspect<T>(&self, look: impl FnOnce(&Core) -> T) -> T {
                self.half.inspect(look)
            }
        }

        /// This half's descriptor for an outside event loop: see
        /// [`Connection::as_fd`](crate::Connection::as_fd). The other half may go on being used
        /// during a sleep.
        impl AsFd for $name {
            fn as_fd(&self) -> BorrowedFd<'_> {
                self.half.descriptor.as_fd()
            }
        }

        impl AsRawFd for $name {
            fn as_raw_fd(&self) -> RawFd {
                self.as_fd().as_raw_fd()
            }
        }

        impl Driver for $name {
            #[inline]
            fn with_core<T>(&mut self, call: impl FnOnce(&mut Core) -> T) -> T {
                self.half.with(|core, _| call(core))
            }

            #[inline]
            fn current_canceller(&self) -> Option<&Canceller> {
                self.canceller.as_ref()
            }

            fn wait(&mut self, deadline: Option<Instant>) -> Result<()> {
                self.half.wait(self.canceller.as_ref(), deadline)
            }

            #[inline]
            fn end_wait(&mut self) {
                self.half.spin.end_wait();
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let (local, peer) = (self.local_addr(), self.peer_addr());
                write!(f, "{}({local} to {peer})", stringify!($name))
            }
        }
    };
}

/// The sending half of a [`Connection`](crate::Connection).
///
/// Dropping it does not [`finish`](Self::finish): the peer learns nothing until the other half
/// has gone too.
///
/// ```
#[doc = connected!()]
/// let (mut sender, mut receiver) = client.split()?;
/// let sending = std::thread::spawn(move || sender.send("ping").map(|()| sender));
/// # let ping = server.recv()?.unwrap();
/// # server.send(ping)?;
/// assert_eq!(receiver.recv()?.unwrap(), "ping");
/// sending.join().unwrap()?.reunite(receiver)?.close()?;
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
pub struct SendHalf {
    half: Half,
    canceller: Option<Canceller>,
}

impl SendHalf {
    send_methods!();

    /// Puts the connection together again, so that it can be [closed](crate::Connection::close).
    /// It keeps this half's canceller.
    ///
    /// # Errors
    ///
    /// Both halves, if they are of different connections.
    pub fn reunite(
        self,
        other: RecvHalf,
    ) -> Result<crate::Connection, ReuniteError<Self, RecvHalf>> {
        if !Arc::ptr_eq(&self.half.shared, &other.half.shared) {
            return Err(ReuniteError(self, other));
        }
        drop(other);
        let Some(shared) = Arc::into_inner(self.half.shared) else {
            unreachable!("there are only two halves");
        };
        let shared = shared.into_inner();
        Ok(crate::Connection::from_parts(shared.core, self.canceller))
    }
}

half!(SendHalf);

/// The receiving half of a [`Connection`](crate::Connection). [`SendHalf`] has an example.
///
/// If it is dropped first, the peer's messages gather up to the
/// [backlog](Self::set_receive_backlog), and then the peer is paused.
pub struct RecvHalf {
    half: Half,
    canceller: Option<Canceller>,
}

impl RecvHalf {
    recv_methods!();
}

half!(RecvHalf);
