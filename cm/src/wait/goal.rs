//! What a wait is for, and when it gives up.

use std::time::{Duration, Instant};

use crate::Interest;

/// What ends a wait.
#[derive(Clone, Copy)]
pub(crate) enum Goal {
    Receive,
    SendCompletion,
    /// The send queue moves on after turning a call away.
    SendProgress,
    /// As `SendProgress`, on the way out, when cancelling no longer applies.
    Linger,
    Any(Interest),
}

impl Goal {
    pub fn interest(self) -> Interest {
        match self {
            Self::Receive => Interest::RECV,
            Self::SendCompletion | Self::SendProgress | Self::Linger => Interest::SEND,
            Self::Any(interest) => interest,
        }
    }

    pub const fn step(self) -> &'static str {
        match self {
            Self::Receive => "waiting for a receive completion",
            Self::SendCompletion => "waiting for a send completion",
            Self::SendProgress => "waiting for earlier sends to finish",
            Self::Linger => "disconnecting; the last sends may not have arrived",
            Self::Any(_) => "waiting for the connection",
        }
    }
}

/// When a wait gives up. A timeout becomes a deadline only once the clock has to be read anyway.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    Never,
    After(Duration),
    At(Instant),
}

impl Limit {
    pub fn deadline(&mut self, now: Instant) -> Option<Instant> {
        if let Self::After(timeout) = *self {
            *self = now.checked_add(timeout).map_or(Self::Never, Self::At);
        }
        match *self {
            Self::At(deadline) => Some(deadline),
            _ => None,
        }
    }
}
