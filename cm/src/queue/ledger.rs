//! The send queue's books: which requests are in flight, and which are done with.

use super::ring::Ring;

/// Requests are numbered as they are posted. Only those with something to hand back or report
/// have an entry, and entries retire in the order of posting. Ours then leave. The user's stay
/// until they are collected.
///
/// A completion also vouches for the unsignalled requests before it. It does not vouch for
/// signalled ones, because siw completes a Send while an earlier Read is still in flight.
pub(super) struct Ledger<Users, Ours> {
    users: Ring<Entry<Users>>,
    ours: Ring<Entry<Ours>>,
    /// The ring's number for the first of the user's that has not retired.
    first_in_flight: u64,
    posted: u64,
    /// One more than the highest number that has completed.
    passed: u64,
}

struct Entry<T> {
    id: u64,
    awaits_completion: bool,
    value: T,
}

/// An entry that the device has finished with.
pub(super) enum Retired<'a, Users, Ours> {
    Users(&'a mut Users),
    Ours(Ours),
}

impl<Users, Ours> Default for Ledger<Users, Ours> {
    fn default() -> Self {
        Self {
            users: Ring::default(),
            ours: Ring::default(),
            first_in_flight: 0,
            posted: 0,
            passed: 0,
        }
    }
}

impl<Users, Ours> Ledger<Users, Ours> {
    /// The number that the next request gets.
    #[inline]
    pub fn posted(&self) -> u64 {
        self.posted
    }

    /// All requests below this number are done with.
    pub fn retired(&self) -> u64 {
        let (users, ours) = self.oldest_ids();
        users.min(ours).min(self.passed)
    }

    /// How many of the user's requests have not been collected.
    #[inline]
    pub fn owed(&self) -> u64 {
        self.users.len()
    }

    /// How many of those can be.
    #[inline]
    pub fn collectable(&self) -> u64 {
        self.first_in_flight - self.users.head()
    }

    /// Keeps a value for the request that is counted next, which is signalled.
    #[inline(always)]
    pub fn keep_users(&mut self, value: impl FnOnce() -> Users) {
        self.users.push(|| Entry {
            id: self.posted,
            awaits_completion: true,
            value: value(),
        });
    }

    /// The same for us. A signalled request needs exactly one entry that `awaits_completion`.
    pub fn keep_ours(&mut self, awaits_completion: bool, value: Ours) {
        self.ours.push(|| Entry {
            id: self.posted,
            awaits_completion,
            value,
        });
    }

    #[inline]
    pub fn count(&mut self) {
        self.posted += 1;
    }

    /// Notes a successful completion. False if no such request awaits one.
    pub fn complete(&mut self, id: u64) -> bool {
        let first_of_ours = self.ours.head();
        let awaits = match find(&mut self.users, self.first_in_flight, id) {
            Some(entry) => Some(&mut entry.awaits_completion),
            None => {
                find(&mut self.ours, first_of_ours, id).map(|entry| &mut entry.awaits_completion)
            }
        };
        let was_due = awaits.is_some_and(std::mem::take);
        if was_due {
            self.passed = self.passed.max(id + 1);
        }
        was_due
    }

    /// Retires the oldest entry, if the device has finished with it.
    pub fn retire(&mut self) -> Option<Retired<'_, Users, Ours>> {
        let (users, ours) = self.oldest_ids();
        if users.min(ours) >= self.passed {
            return None;
        }
        if ours < users {
            let done = !self.ours.oldest()?.awaits_completion;
            return done.then(|| Retired::Ours(self.ours.take_oldest().value));
        }
        let oldest = self.users.get_mut(self.first_in_flight)?;
        let done = !oldest.awaits_completion;
        self.first_in_flight += u64::from(done);
        done.then_some(Retired::Users(&mut oldest.value))
    }

    /// `complete` and `retire` in one, if `id` is the oldest entry of all, is the user's, `is_done`
    /// as it stands, and has not been overtaken.
    #[inline(always)]
    pub fn retire_in_turn(&mut self, id: u64, is_done: impl FnOnce(&Users) -> bool) -> bool {
        let in_turn = self
            .users
            .oldest()
            .is_some_and(|oldest| oldest.id == id && is_done(&oldest.value))
            && id >= self.passed
            && self.ours.oldest().is_none_or(|ours| ours.id > id);
        if in_turn {
            (self.passed, self.first_in_flight) = (id + 1, self.users.head() + 1);
        }
        in_turn
    }

    /// Takes the user's oldest entry, which must be collectable.
    #[inline(always)]
    pub fn collect(&mut self) -> (u64, Users) {
        debug_assert!(self.collectable() > 0);
        let Entry { id, value, .. } = self.users.take_oldest();
        (id, value)
    }

    /// Takes back the latest retirement of the user's, which is then never collected.
    pub fn withhold(&mut self) {
        self.first_in_flight -= 1;
    }

    /// The entries of request `id`, if it has not retired.
    pub fn entries(&mut self, id: u64) -> (Option<&Users>, Option<&Ours>) {
        let first_of_ours = self.ours.head();
        (
            find(&mut self.users, self.first_in_flight, id).map(|entry| &entry.value),
            find(&mut self.ours, first_of_ours, id).map(|entry| &entry.value),
        )
    }

    /// Of the entries that have not retired, or else the greatest number.
    fn oldest_ids(&self) -> (u64, u64) {
        let (users, ours) = (self.users.get(self.first_in_flight), self.ours.oldest());
        (
            users.map_or(u64::MAX, |entry| entry.id),
            ours.map_or(u64::MAX, |entry| entry.id),
        )
    }
}

fn find<T>(entries: &mut Ring<Entry<T>>, from: u64, id: u64) -> Option<&mut Entry<T>> {
    let number = (from..).find(|&number| entries.get(number).is_none_or(|entry| entry.id >= id))?;
    entries.get_mut(number).filter(|entry| entry.id == id)
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn entries_retire_in_order_and_never_early(
            requests in prop::collection::vec(any::<[bool; 3]>(), 0..40),
            order in prop::collection::vec(any::<(prop::sample::Index, bool, bool)>(), 41),
        ) {
            let mut ledger = Ledger::default();
            let (mut expected, mut pending) = (VecDeque::new(), Vec::new());
            let mut uncollected = VecDeque::new();
            for (id, [users, signalled, holds]) in (0..).zip(requests.into_iter().chain([[true; 3]])) {
                if users {
                    ledger.keep_users(|| id);
                    expected.push_back(id);
                    uncollected.push_back((id, id));
                }
                if holds || signalled && !users {
                    ledger.keep_ours(signalled && !users, id);
                    expected.push_back(id);
                }
                ledger.count();
                pending.extend((users || signalled).then_some(id));
            }
            let mut highest = 0;
            for (index, in_order, collects) in order.iter().take(pending.len()) {
                let id = pending.remove(if *in_order { 0 } else { index.index(pending.len()) });
                highest = highest.max(id);
                if ledger.retire_in_turn(id, |_| true) {
                    prop_assert_eq!(Some(id), expected.pop_front());
                    prop_assert!(ledger.retire().is_none());
                } else {
                    prop_assert!(ledger.complete(id));
                }
                prop_assert!(!ledger.complete(id) && !ledger.retire_in_turn(id, |_| true));
                while let Some(Retired::Users(&mut id) | Retired::Ours(id)) = ledger.retire() {
                    prop_assert_eq!(Some(id), expected.pop_front());
                }
                let first_unfinished = pending.first().map_or(highest + 1, |&id| id.min(highest + 1));
                prop_assert_eq!(ledger.retired(), first_unfinished);
                prop_assert!(expected.front().is_none_or(|&id| id >= first_unfinished));
                let finished = uncollected.iter().filter(|(id, _)| *id < first_unfinished).count();
                prop_assert_eq!(ledger.collectable(), finished as u64);
                while *collects && ledger.collectable() > 0 {
                    prop_assert_eq!(Some(ledger.collect()), uncollected.pop_front());
                }
            }
            prop_assert_eq!(ledger.retired(), ledger.posted());
        }
    }
}
