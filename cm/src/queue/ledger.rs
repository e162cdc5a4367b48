//! The send queue's books: which requests are in flight, and which are done with.

use std::collections::VecDeque;

/// Requests are numbered as they are posted. Only those with something to hand back or report
/// have an entry, and entries retire in the order of posting.
///
/// A completion also vouches for the unsignalled requests before it. It does not vouch for
/// signalled ones, because siw completes a Send while an earlier Read is still in flight.
pub(super) struct Ledger<T> {
    entries: VecDeque<Entry<T>>,
    posted: u64,
    /// One more than the highest number that has completed.
    passed: u64,
}

struct Entry<T> {
    id: u64,
    awaits_completion: bool,
    value: T,
}

impl<T> Default for Ledger<T> {
    fn default() -> Self {
        Self {
            entries: VecDeque::new(),
            posted: 0,
            passed: 0,
        }
    }
}

impl<T> Ledger<T> {
    /// The number that the next request gets.
    #[inline]
    pub fn posted(&self) -> u64 {
        self.posted
    }

    /// All requests below this number are done with.
    #[inline]
    pub fn retired(&self) -> u64 {
        self.entries
            .front()
            .map_or(self.passed, |oldest| oldest.id.min(self.passed))
    }

    /// Counts a request. A signalled one needs a value.
    #[inline]
    pub fn record(&mut self, signalled: bool, value: Option<T>) {
        if let Some(value) = value {
            self.entries.push_back(Entry {
                id: self.posted,
                awaits_completion: signalled,
                value,
            });
        }
        self.posted += 1;
    }

    /// Notes a successful completion. False if no such request awaits one.
    #[inline]
    pub fn complete(&mut self, id: u64) -> bool {
        match self.entries.iter_mut().find(|entry| entry.id == id) {
            Some(entry) if entry.awaits_completion => entry.awaits_completion = false,
            _ => return false,
        }
        self.passed = self.passed.max(id + 1);
        true
    }

    #[inline]
    pub fn any_in_flight(&self) -> bool {
        !self.entries.is_empty() || self.passed < self.posted
    }

    /// The oldest entry, if it is `id`'s and no later request has overtaken it.
    #[inline]
    pub fn oldest_awaiting(&self, id: u64) -> Option<&T> {
        let oldest = self.entries.front()?;
        (oldest.id == id && oldest.awaits_completion && id >= self.passed).then_some(&oldest.value)
    }

    /// `complete` and `retire` in one, for what `oldest_awaiting` found.
    #[inline]
    pub fn complete_oldest(&mut self) -> Option<(u64, T)> {
        let oldest = self.entries.pop_front()?;
        self.passed = oldest.id + 1;
        Some((oldest.id, oldest.value))
    }

    /// Removes the oldest entry, if the device has finished with it.
    #[inline]
    pub fn retire(&mut self) -> Option<(u64, T)> {
        self.entries
            .front()
            .filter(|oldest| oldest.id < self.passed && !oldest.awaits_completion)?;
        self.entries
            .pop_front()
            .map(|entry| (entry.id, entry.value))
    }

    pub fn get(&self, id: u64) -> Option<&T> {
        self.entries
            .iter()
            .find(|entry| entry.id == id)
            .map(|entry| &entry.value)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn entries_retire_in_order_and_never_early(
            requests in prop::collection::vec((any::<bool>(), any::<bool>()), 0..40),
            order in prop::collection::vec(any::<prop::sample::Index>(), 41),
        ) {
            let mut ledger = Ledger::default();
            let (mut expected, mut pending) = (VecDeque::new(), Vec::new());
            for (id, (signalled, holds)) in (0..).zip(requests.into_iter().chain([(true, true)])) {
                ledger.record(signalled, (signalled || holds).then_some(id));
                expected.extend((signalled || holds).then_some(id));
                pending.extend(signalled.then_some(id));
            }
            let mut highest = 0;
            for index in order.iter().take(pending.len()) {
                let id = pending.remove(index.index(pending.len()));
                highest = highest.max(id);
                if ledger.oldest_awaiting(id).is_some() {
                    prop_assert_eq!(ledger.complete_oldest().map(|(id, _)| id), expected.pop_front());
                    prop_assert!(ledger.retire().is_none());
                } else {
                    prop_assert!(ledger.complete(id));
                }
                prop_assert!(!ledger.complete(id));
                while let Some((id, value)) = ledger.retire() {
                    prop_assert_eq!((Some(id), value), (expected.pop_front(), id));
                }
                let first_unfinished = pending.first().map_or(highest + 1, |&id| id.min(highest + 1));
                prop_assert_eq!(ledger.retired(), first_unfinished);
                prop_assert!(expected.front().is_none_or(|&id| id >= first_unfinished));
            }
            prop_assert_eq!(ledger.retired(), ledger.posted());
        }
    }
}
