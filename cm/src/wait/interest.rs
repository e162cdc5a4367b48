//! Which queues a wait concerns.

use std::ops::{BitOr, BitOrAssign};

/// The queues to wait for, or those that are ready. Combine them with `|`.
///
/// ```
/// use rdma_cm::Interest;
///
/// assert_eq!(Interest::SEND | Interest::RECV, Interest::BOTH);
/// assert!(Interest::BOTH.is_recv() && Interest::NONE.is_empty());
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Interest {
    pub(crate) send: bool,
    pub(crate) recv: bool,
}

impl Interest {
    /// Neither queue: only the end of the connection.
    pub const NONE: Self = Self {
        send: false,
        recv: false,
    };

    /// A send completion can be collected, or the send queue has moved on since it last turned
    /// a call away as full or not yet flushed. The latter is reported once.
    pub const SEND: Self = Self {
        send: true,
        recv: false,
    };

    /// A receive completion can be collected.
    pub const RECV: Self = Self {
        send: false,
        recv: true,
    };

    /// Either queue.
    pub const BOTH: Self = Self {
        send: true,
        recv: true,
    };

    /// Whether it includes [`Self::SEND`].
    pub const fn is_send(self) -> bool {
        self.send
    }

    /// Whether it includes [`Self::RECV`].
    pub const fn is_recv(self) -> bool {
        self.recv
    }

    /// Whether it is [`Self::NONE`].
    pub const fn is_empty(self) -> bool {
        !self.send && !self.recv
    }
}

impl BitOr for Interest {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            send: self.send || other.send,
            recv: self.recv || other.recv,
        }
    }
}

impl BitOrAssign for Interest {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}
