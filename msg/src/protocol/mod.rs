//! The protocol of `docs/wire-format.md`. It does no I/O and reads no clock: a [`Session`] reaches
//! the world only through a [`Link`], so tests can join two with simulated ones.

mod credits;
mod ending;
mod framing;
mod inbox;
mod outgoing;
mod partial;
mod receiving;
mod sending;
mod session;
#[cfg(any(test, fuzzing))]
#[cfg_attr(fuzzing, allow(dead_code))]
pub(crate) mod simulation;
mod sizing;
mod stats;
#[cfg(test)]
mod tests;
mod wire;

use std::ops::Deref;

use bytes::Bytes;

pub(crate) use outgoing::{Outgoing, Piece};
pub(crate) use session::Session;
pub use stats::Stats;
pub(crate) use wire::{Grant, Hello, MAX_CREDITS};

use crate::Result;

/// A reliable, ordered carrier of frames, each of which needs a posted receive. No call blocks.
///
/// [`Error::WouldBlock`](crate::Error::WouldBlock) means that earlier sends must finish first, and
/// that nothing was done. Any other error means that the connection is ending.
pub(crate) trait Link {
    type Frame: Deref<Target = [u8]>;

    /// The next frame, if it has arrived. An error comes only after the last one.
    fn receive(&mut self) -> Result<Option<Self::Frame>>;

    /// Takes back a frame that has been read.
    fn recycle(&mut self, frame: Self::Frame);

    /// Gives a frame's memory away, if that is better than copying out of it.
    fn lend(&mut self, frame: Self::Frame) -> Result<Bytes, Self::Frame>;

    /// How much memory the posted receives may have in all.
    fn allowance(&self) -> usize;

    /// Posts up to `wanted`, or else at least `least` receives of the base size.
    fn post_receives(&mut self, wanted: Grant, least: u8) -> Result<Grant>;

    /// Sets memory aside for the next frame, and returns how long that may be: `length`, or
    /// less but at least the base size.
    fn reserve(&mut self, length: usize) -> Result<usize>;

    /// Whether a frame of `length` bytes can go without a call of `reserve`.
    fn needs_no_reserve(&self, length: usize) -> bool;

    /// Whether the next frame, once reserved for, is sure not to have to wait.
    fn has_room(&mut self) -> bool;

    /// Sends `head` and `tail` as one frame, leaving `head` as it was. A frame with a body must
    /// have been reserved for, if it needs that.
    fn send(&mut self, head: &mut Vec<u8>, tail: Piece<'_>) -> Result<()>;

    /// As `send`, for a frame that needs no reserve. After `WouldBlock`, `send` may still succeed.
    fn send_short(&mut self, frame: &[u8]) -> Result<()>;

    /// Succeeds once the peer's device has all that was sent before the first call.
    fn confirm(&mut self) -> Result<()>;

    /// Ends the connection at once.
    fn abort(&mut self);
}
