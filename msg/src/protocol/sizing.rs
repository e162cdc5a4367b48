//! How large and how many the receives should be. The sender wishes, and the receiver decides.

use super::credits::FEWEST;
use super::wire::{Grant, MAX_CREDITS, Wish};

/// A wish shrinks to what this many frames in a row have needed.
const EPOCH: u32 = 256;
/// What the receives may add up to for a peer that has not run out of them.
const SHALLOW: usize = 256 << 10;
/// And for one that has, unless that is fewer than 16.
const DEEP: usize = 2 << 20;

/// The sender's record of what its frames need.
pub struct Demand {
    wish: Wish,
    /// The highest order that has been wished for.
    peak: u8,
    frames: u32,
    /// The most that this epoch has needed.
    order: u8,
    /// The last body went into a receive beyond the base, and none has come back since.
    pub streams: bool,
}

impl Demand {
    pub const NONE: Self = Self {
        wish: Wish::BASE,
        peak: Grant::BASE.order,
        frames: 0,
        order: Grant::BASE.order,
        streams: false,
    };

    #[inline]
    pub fn wish(&self) -> Wish {
        self.wish
    }

    /// The most that has been wished for, some of which the peer may still have posted.
    #[inline]
    pub fn peak(&self) -> Wish {
        Wish {
            order: self.peak,
            ..self.wish
        }
    }

    /// The next frame would be `length` bytes long if it could.
    #[inline]
    pub fn need(&mut self, length: usize) {
        if length > 1 << self.order {
            self.order = ((length - 1).ilog2() as u8 + 1).min(Grant::MAX_ORDER);
            self.wish.order = self.wish.order.max(self.order);
            self.peak = self.peak.max(self.order);
        }
    }

    /// A body has gone into a receive of `order`.
    #[inline]
    pub fn count_frame(&mut self, order: u8) {
        self.streams = order > Grant::BASE.order;
        self.frames += 1;
        if self.frames == EPOCH {
            self.frames = 0;
            self.wish.order = std::mem::replace(&mut self.order, Grant::BASE.order);
        }
    }

    /// Credits have run out. For a first long message, that shows only that they were too small.
    pub fn stalled(&mut self) {
        self.wish.deep |= self.streams || self.wish.order == Grant::BASE.order;
    }
}

/// The receives to keep posted for `wish`, in at most `allowance` bytes beyond the base.
pub fn window_for(wish: Wish, allowance: usize) -> Grant {
    let largest = (allowance / usize::from(FEWEST)).max(1).ilog2() as u8;
    // There are only so many receives of the base size.
    let least = Grant::BASE.order + u8::from(wish.deep);
    let order = wish.order.max(least).min(largest);
    if order <= Grant::BASE.order {
        return Grant::BASE;
    }
    let (bytes, most) = match wish.deep {
        true => (allowance.min(DEEP.max(16 << order)), MAX_CREDITS),
        false => (allowance.min(SHALLOW), Grant::BASE.count),
    };
    let count = (bytes >> order).clamp(FEWEST.into(), most.into()) as u8;
    Grant { count, order }
}
