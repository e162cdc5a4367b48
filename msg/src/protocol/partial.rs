//! A message that arrives in pieces. Its memory grows with what has come, not with what is claimed.

use std::io::ErrorKind;

use bytes::Bytes;
use memmap2::{Advice, MmapMut};

use crate::{Error, Result};

/// The most that is allocated on the peer's word. Past that it doubles.
const ON_TRUST: usize = 2 << 20;
/// From about this size up, the allocator maps fresh pages for each message, and faulting small
/// ones in takes twice as long as all the rest. So such a message gets huge pages.
const HUGE: usize = 31 << 20;
/// They are mapped all at once, though not touched, when one part in this many has come.
const PARTS: usize = 16;

#[derive(Default)]
pub struct Partial {
    is_huge: bool,
    start: Vec<u8>,
    /// Takes over from `start`.
    whole: Option<MmapMut>,
    filled: usize,
    missing: usize,
}

impl Partial {
    /// With `as_vec`, the message converts to a `Vec` without a copy, however long it is.
    pub fn new(length: usize, as_vec: bool) -> Self {
        Self {
            is_huge: length >= HUGE && !as_vec,
            missing: length,
            ..Self::default()
        }
    }

    #[inline]
    pub fn filled(&self) -> usize {
        self.filled
    }

    #[inline]
    pub fn missing(&self) -> usize {
        self.missing
    }

    /// Adds at most what is missing, and returns the message if that completes it.
    #[inline(never)]
    pub fn extend(&mut self, piece: &[u8]) -> Result<Option<Bytes>> {
        if self.whole.is_none() && self.start.capacity() - self.filled < piece.len() {
            self.grow(piece.len())?;
        }
        match &mut self.whole {
            Some(whole) => whole[self.filled..][..piece.len()].copy_from_slice(piece),
            None => self.start.extend_from_slice(piece),
        }
        self.filled += piece.len();
        self.missing -= piece.len();
        Ok((self.missing == 0).then(|| {
            let Self { start, whole, .. } = std::mem::take(self);
            whole.map_or_else(|| start.into(), Bytes::from_owner)
        }))
    }

    fn grow(&mut self, least: usize) -> Result<()> {
        const STEP: &str = "hold a message";
        let length = self.filled + self.missing;
        if !self.is_huge || self.filled + least < length / PARTS {
            let more = self.filled.max(ON_TRUST).max(least).min(self.missing);
            let grown = self.start.try_reserve_exact(more);
            return grown.map_err(|_| Error::os(STEP, ErrorKind::OutOfMemory));
        }
        let mut whole = MmapMut::map_anon(length).map_err(|cause| Error::os(STEP, cause))?;
        // A kernel without huge pages refuses, and the memory is as good.
        let _ = whole.advise(Advice::HugePage);
        whole[..self.filled].copy_from_slice(&std::mem::take(&mut self.start));
        self.whole = Some(whole);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 12,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_pieces_make_the_message_in_memory_that_follows_them(
            length in prop_oneof![1..4 * ON_TRUST, HUGE - 1..=HUGE, HUGE..3 * HUGE],
            steps in prop::collection::vec(prop_oneof![1..5000usize, 1..3 * ON_TRUST], 1..8),
            as_vec in prop::bool::weighted(0.2),
        ) {
            let pattern = Vec::from_iter(0..251).repeat(length / 251 + 1);
            let (mut partial, message) = (Partial::new(length, as_vec), &pattern[..length]);
            for step in steps.into_iter().cycle() {
                let piece = &message[partial.filled()..][..step.min(partial.missing())];
                if let Some(whole) = partial.extend(piece).unwrap() {
                    prop_assert!(whole == message);
                    prop_assert_eq!(whole.is_unique(), as_vec || length < HUGE);
                    break;
                }
                let mapped = partial.whole.as_ref().map_or(0, |whole| whole.len());
                prop_assert!(mapped / PARTS <= partial.filled());
                prop_assert!(partial.start.capacity() <= 2 * partial.filled() + ON_TRUST);
            }
        }
    }
}
