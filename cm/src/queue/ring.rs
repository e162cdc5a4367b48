//! A first-in, first-out queue whose values are numbered.

use std::mem::{self, MaybeUninit};

/// Like a `VecDeque`, in half the instructions: a value's number, masked, is its place.
pub(super) struct Ring<T> {
    /// Their count is a power of two. Exactly those of the numbers `head..tail` hold a value.
    slots: Box<[MaybeUninit<T>]>,
    mask: u64,
    head: u64,
    tail: u64,
}

impl<T> Default for Ring<T> {
    fn default() -> Self {
        Self {
            slots: Box::new_uninit_slice(1),
            mask: 0,
            head: 0,
            tail: 0,
        }
    }
}

impl<T> Ring<T> {
    /// The number of the oldest value.
    #[inline]
    pub fn head(&self) -> u64 {
        self.head
    }

    /// The number that the next value gets.
    #[inline]
    pub fn tail(&self) -> u64 {
        self.tail
    }

    #[inline]
    pub fn len(&self) -> u64 {
        self.tail - self.head
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.head == self.tail
    }

    #[inline]
    pub fn is_oldest(&self, number: u64) -> bool {
        number == self.head && number != self.tail
    }

    /// The value is made only once there is room, so that it is built in place.
    #[inline(always)]
    pub fn push(&mut self, value: impl FnOnce() -> T) {
        if self.len() > self.mask {
            self.grow();
        }
        let number = self.tail;
        self.slot(number).write(value());
        self.tail = number + 1;
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        (!self.is_empty()).then(|| self.take_oldest())
    }

    /// Panics if it is empty.
    #[inline(always)]
    pub fn take_oldest(&mut self) -> T {
        assert!(!self.is_empty());
        let number = self.head;
        self.head = number + 1;
        // SAFETY: the slot held a value, and no longer counts as holding one.
        unsafe { self.slot(number).assume_init_read() }
    }

    #[inline(always)]
    pub fn oldest(&self) -> Option<&T> {
        self.get(self.head)
    }

    #[inline(always)]
    pub fn get(&self, number: u64) -> Option<&T> {
        let index = (number & self.mask) as usize;
        // SAFETY: the mask keeps the index in range, and the slot holds a value.
        (self.holds(number)).then(|| unsafe { self.slots.get_unchecked(index).assume_init_ref() })
    }

    #[inline]
    pub fn get_mut(&mut self, number: u64) -> Option<&mut T> {
        // SAFETY: the slot holds a value.
        (self.holds(number)).then(|| unsafe { self.slot(number).assume_init_mut() })
    }

    #[inline(always)]
    fn holds(&self, number: u64) -> bool {
        (self.head..self.tail).contains(&number)
    }

    #[inline(always)]
    fn slot(&mut self, number: u64) -> &mut MaybeUninit<T> {
        // SAFETY: the mask keeps the index in range.
        unsafe { self.slots.get_unchecked_mut((number & self.mask) as usize) }
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self) {
        let mut slots = Box::new_uninit_slice(2 * self.slots.len());
        let mask = slots.len() as u64 - 1;
        for number in self.head..self.tail {
            mem::swap(&mut slots[(number & mask) as usize], self.slot(number));
        }
        (self.slots, self.mask) = (slots, mask);
    }
}

impl<T> Drop for Ring<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::rc::Rc;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_acts_as_a_deque_and_drops_each_value_once(
            pushes in prop::collection::vec(prop::bool::weighted(0.6), 0..200),
        ) {
            let (mut ring, mut model, alive) = (Ring::default(), VecDeque::new(), Rc::new(()));
            for push in pushes {
                let number = ring.tail();
                if push {
                    ring.push(|| (number, alive.clone()));
                    model.push_back(number);
                } else {
                    prop_assert_eq!(ring.pop().map(|value| value.0), model.pop_front());
                }
                prop_assert_eq!(ring.head(), model.front().copied().unwrap_or(ring.tail()));
                for number in 0..=ring.tail() {
                    let expected = model.iter().find(|&&held| held == number);
                    prop_assert_eq!(ring.get(number).map(|value| &value.0), expected);
                    prop_assert_eq!(ring.get_mut(number).map(|value| &value.0), expected);
                }
            }
            prop_assert_eq!(Rc::strong_count(&alive), 1 + model.len());
            drop(ring);
            prop_assert_eq!(Rc::strong_count(&alive), 1);
        }
    }
}
