//! Counting receives, so that no frame ever goes without one.
//!
//! Every frame spends one credit: the peer's oldest granted receive. Two rules keep credits
//! flowing. The last credit goes only on a frame that grants some, so the two sides are never
//! both out. And a side grants once its peer is down to half, which takes at least two frames
//! after the last grant, so grants cannot answer each other for ever.

use std::collections::VecDeque;

use super::wire::{Grant, MAX_CREDITS};
use crate::{Error, Result};

/// The credits that messages leave alone: one to finish with, and one to grant with.
const KEPT: u8 = 2;
/// After a refill the peer has at least this many.
pub const FEWEST: u8 = 2 * (KEPT + 1);

/// The peer's receives that this side may use.
#[derive(Default)]
pub struct Credits {
    /// The runs of receives of one size, oldest first. Usually there is only the last.
    earlier: VecDeque<Grant>,
    last: Grant,
    count: u8,
    /// How many of the oldest may take a body.
    unheld: u8,
}

impl Credits {
    #[inline(always)]
    pub fn add(&mut self, grant: Grant, hold: bool) -> Result<()> {
        self.count = self.count.checked_add(grant.count).ok_or_else(|| {
            Error::protocol(format!("the peer granted more than {MAX_CREDITS} credits"))
        })?;
        if grant.order == self.last.order {
            self.last.count += grant.count;
        } else if grant.count > 0 {
            self.begin_run(grant);
        }
        if !hold {
            self.unheld = self.count;
        }
        Ok(())
    }

    #[cold]
    fn begin_run(&mut self, grant: Grant) {
        let before = std::mem::replace(&mut self.last, grant);
        self.earlier
            .extend(Some(before).filter(|run| run.count > 0));
    }

    pub fn count(&self) -> u8 {
        self.count
    }

    /// Whether a message could still go after one more frame.
    pub fn has_spare(&self) -> bool {
        self.count > KEPT + 1
    }

    /// How long the next frame may be, if it may have a body.
    #[inline]
    pub fn room(&self) -> Option<usize> {
        let next = self.earlier.front().unwrap_or(&self.last);
        (self.count > KEPT && self.unheld > 0).then(|| next.size())
    }

    /// Whether a frame that carries `grant` may go.
    #[inline]
    pub fn allows(&self, grant: Grant) -> bool {
        self.count > u8::from(grant.count == 0)
    }

    /// Returns the order of the receive.
    #[inline]
    pub fn spend(&mut self) -> u8 {
        self.count -= 1;
        self.unheld = self.unheld.saturating_sub(1);
        let next = self.earlier.front_mut().unwrap_or(&mut self.last);
        next.count -= 1;
        let Grant { count, order } = *next;
        if count == 0 {
            self.earlier.pop_front();
        }
        order
    }
}

/// This side's receives: the peer's [`Credits`], as far as its frames have been read.
pub struct Window {
    granted: u8,
    unheld: u8,
    /// Posted, and waiting for a frame to say so.
    untold: Grant,
    low_water: u8,
    /// A receive has been used since the last refill.
    used: bool,
    /// What the last frame said.
    holding: bool,
}

impl Window {
    pub fn new(granted: u8) -> Self {
        Self {
            granted,
            unheld: granted,
            untold: Grant::NONE,
            low_water: granted / 2,
            used: granted == 0,
            holding: false,
        }
    }

    /// Counts a frame of the peer's.
    #[inline]
    pub fn consume(&mut self, has_body: bool) -> Result<()> {
        if self.granted == 0 || (has_body && self.unheld == 0) {
            return Err(Error::protocol("the peer sent a frame without a credit"));
        }
        self.granted -= 1;
        self.unheld = self.unheld.saturating_sub(1);
        self.used = true;
        Ok(())
    }

    /// How many receives are posted, if it is worth posting more. One grant has one size, so
    /// only receives that are sure to be of the base size can join an untold one.
    #[inline]
    pub fn to_refill(&self, with_base: bool) -> Option<u8> {
        let joins = self.untold.count == 0 || (with_base && self.untold.order == Grant::BASE.order);
        (self.used && joins).then_some(self.granted + self.untold.count)
    }

    /// Whether a receive has been used since the last refill.
    #[inline]
    pub fn is_used(&self) -> bool {
        self.used
    }

    #[inline]
    pub fn refilled(&mut self, posted: Grant) {
        if posted.count > 0 {
            self.untold.count += posted.count;
            self.untold.order = posted.order;
        }
        self.used = false;
        self.low_water = (self.granted + self.untold.count) / 2;
    }

    #[inline]
    pub fn untold(&self) -> Grant {
        self.untold
    }

    /// Whether the peer needs more, with or without a message to carry them.
    #[inline]
    pub fn is_low(&self) -> bool {
        self.granted <= self.low_water
    }

    #[inline]
    pub fn is_holding(&self) -> bool {
        self.holding
    }

    /// Counts a frame of ours.
    #[inline]
    pub fn told(&mut self, hold: bool) {
        self.granted += std::mem::replace(&mut self.untold, Grant::NONE).count;
        self.holding = hold;
        if !hold {
            self.unheld = self.granted;
        }
    }
}
