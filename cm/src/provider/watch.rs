//! What a sleeper watches.

use std::ops::BitOr;
use std::os::fd::BorrowedFd;

use rustix::event::PollFlags;

use super::Queue;

/// A set of the places that a link's news comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sources(u8);

impl Sources {
    /// Nothing to read: polling again is all that it takes.
    pub const NONE: Self = Self(0);
    /// [`Link::read_event`](super::Link::read_event) for the send queue.
    pub const SEND: Self = Self(1);
    /// [`Link::read_event`](super::Link::read_event) for the receive queue.
    pub const RECV: Self = Self(2);
    /// [`Link::next_event`](super::Link::next_event).
    pub const STATE: Self = Self(4);

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl From<Queue> for Sources {
    fn from(queue: Queue) -> Self {
        match queue {
            Queue::Send => Self::SEND,
            Queue::Recv => Self::RECV,
        }
    }
}

impl BitOr for Sources {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A descriptor to sleep on. It stays open, under this number, for as long as its link.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Watch<'a> {
    pub fd: BorrowedFd<'a>,
    /// Level-triggered. As ever, errors and hang-ups wake the sleeper too.
    pub events: PollFlags,
    /// What to read once the descriptor is ready.
    pub sources: Sources,
}

/// The most descriptors that one link may ask a sleeper to watch.
pub(crate) const MAX_WATCHES: usize = 4;

/// The descriptors for one sleep, each at most once.
pub(crate) type Watches<'a> = [Option<Watch<'a>>; MAX_WATCHES];
