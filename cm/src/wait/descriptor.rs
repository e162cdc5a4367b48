//! One descriptor that stands for all that a waiter would sleep on.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::OnceLock;
use std::time::Instant;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use crate::error::{During, Result};
use crate::os::{Alarm, get_or_try_init};
use crate::provider::Watches;

const STEP: &str = "set up the connection's descriptor";
const NO_DATA: EventData = EventData::new_u64(0);

/// An epoll set that follows one link's watches, made on first use.
#[derive(Default)]
pub(super) struct Descriptor {
    epoll: OnceLock<OwnedFd>,
    watched: Vec<(RawFd, EventFlags)>,
    /// Exists only while something is due, so that outside loops need no timeout of their own.
    timer: Option<Alarm>,
    due: Option<Instant>,
}

impl Descriptor {
    pub fn fd(&self) -> Result<BorrowedFd<'_>> {
        open(&self.epoll)
    }

    /// Makes it readable when one of `watches` is ready, or at `due`. Only changes cost a call.
    pub fn follow(&mut self, watches: &Watches<'_>, due: Option<Instant>) -> Result<()> {
        let epoll = open(&self.epoll)?;
        let wanted = watches.iter().flatten().map(|watch| {
            // poll and epoll number their events alike.
            (
                watch.fd,
                EventFlags::from_bits_retain(watch.events.bits().into()),
            )
        });
        self.watched.retain(|&entry| {
            let keep = wanted
                .clone()
                .any(|(fd, events)| (fd.as_raw_fd(), events) == entry);
            if !keep {
                // SAFETY: a watched descriptor stays open for as long as its link, and the
                // caller, who has just asked that link for `watches`, keeps it alive.
                let _ = epoll::delete(epoll, unsafe { BorrowedFd::borrow_raw(entry.0) });
            }
            keep
        });
        for (fd, events) in wanted {
            if !self.watched.contains(&(fd.as_raw_fd(), events)) {
                epoll::add(epoll, fd, NO_DATA, events).during(STEP)?;
                self.watched.push((fd.as_raw_fd(), events));
            }
        }
        if due != self.due {
            self.set_timer(due)?;
            self.due = due;
        }
        Ok(())
    }

    fn set_timer(&mut self, due: Option<Instant>) -> Result<()> {
        let epoll = open(&self.epoll)?;
        let Some(due) = due else {
            return self
                .timer
                .take()
                .map_or(Ok(()), |timer| epoll::delete(epoll, timer).during(STEP));
        };
        let timer = match &self.timer {
            Some(timer) => timer,
            None => {
                let timer = Alarm::new().during(STEP)?;
                epoll::add(epoll, &timer, NO_DATA, EventFlags::IN).during(STEP)?;
                self.timer.insert(timer)
            }
        };
        timer.set(Some(due));
        Ok(())
    }
}

fn open(epoll: &OnceLock<OwnedFd>) -> Result<BorrowedFd<'_>> {
    get_or_try_init(epoll, || epoll::create(CreateFlags::CLOEXEC).during(STEP)).map(AsFd::as_fd)
}
