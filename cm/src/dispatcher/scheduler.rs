//! Which thread runs which source next. It does no I/O and reads no clock.
//!
//! A thread takes the scheduler's lock once between any two things that it does, says what came of
//! the last, and is told the next. A source's value moves to the thread that runs it, and back.
//!
//! Idle threads sleep in epoll, which also holds a *bell*. Whoever leaves work waiting while a
//! thread sleeps must ring it, so that no work waits behind a slow handler.

use std::collections::VecDeque;
use std::mem;
use std::ops::BitOr;

use super::Next;

/// How many waiting sources make a crowd.
const CROWD: usize = 16;

/// Names a source. A slot is used again, but a key is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    pub slot: u32,
    pub generation: u32,
}

/// What a source is told at the start of a turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Reasons(u8);

impl Reasons {
    pub const NONE: Self = Self(0);
    /// This is told once. The next three are told in every turn from then on.
    pub const WOKEN: Self = Self(1);
    pub const REMOVED: Self = Self(2);
    pub const SHUTDOWN: Self = Self(4);
    pub const ABORT: Self = Self(8);
    /// Many other sources are waiting for a turn.
    pub const CROWDED: Self = Self(16);

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Reasons {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What a thread is to do next.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Order<T> {
    Run(Key, T, Reasons),
    Poll { block: bool },
    Exit,
}

/// What came of a thread's last order.
pub(super) enum Report<'a, T> {
    Started,
    Ran(Key, T, Next),
    /// The source has closed, and its value is gone.
    Closed(Key),
    Polled {
        block: bool,
        ready: &'a [Key],
        heard_bell: bool,
    },
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum State<T> {
    Vacant,
    Asleep(T),
    Queued(T),
    /// `again` says that news came after the turn began.
    Running {
        again: bool,
    },
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Slot<T> {
    generation: u32,
    state: State<T>,
    reasons: Reasons,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Scheduler<T> {
    slots: Vec<Slot<T>>,
    vacant: Vec<u32>,
    queue: VecDeque<u32>,
    /// The turns left until epoll is asked again. Taking turns keeps either from starving.
    round: usize,
    sleepers: usize,
    /// The bell has been rung, and nobody has heard it yet.
    ringing: bool,
    stopping: bool,
}

impl<T> Scheduler<T> {
    pub fn new() -> Self {
        Self {
            slots: Vec::new(),
            vacant: Vec::new(),
            queue: VecDeque::new(),
            round: 0,
            sleepers: 0,
            ringing: false,
            stopping: false,
        }
    }

    pub fn sources(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    /// A key for a new source, which the caller holds as if it were running it. `None` once the
    /// dispatcher is stopping.
    pub fn reserve(&mut self) -> Option<Key> {
        if self.stopping {
            return None;
        }
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(Slot {
                generation: 0,
                state: State::Vacant,
                reasons: Reasons::NONE,
            });
            self.slots.len() as u32 - 1
        });
        let entry = &mut self.slots[slot as usize];
        (entry.state, entry.reasons) = (State::Running { again: false }, Reasons::NONE);
        let generation = entry.generation;
        Some(Key { slot, generation })
    }

    /// Makes sure that a turn begins after this call, unless the source has closed.
    pub fn notify(&mut self, key: Key, reasons: Reasons) {
        let slot = self.slots.get_mut(key.slot as usize);
        let Some(slot) = slot.filter(|slot| slot.generation == key.generation) else {
            return;
        };
        slot.reasons = slot.reasons | reasons;
        slot.state = match mem::replace(&mut slot.state, State::Vacant) {
            State::Asleep(source) => {
                self.queue.push_back(key.slot);
                State::Queued(source)
            }
            State::Running { .. } => State::Running { again: true },
            unchanged => unchanged,
        };
    }

    /// Tells every source `reasons`. The threads exit once all have closed.
    pub fn stop(&mut self, reasons: Reasons) {
        self.stopping = true;
        for slot in 0..self.slots.len() as u32 {
            let generation = self.slots[slot as usize].generation;
            self.notify(Key { slot, generation }, reasons);
        }
    }

    /// Takes note of `report`. On its own, this is for a caller that is not one of the threads.
    pub fn record(&mut self, report: Report<'_, T>) {
        match report {
            Report::Started => {}
            Report::Ran(key, source, next) => {
                let state = &mut self.slots[key.slot as usize].state;
                let again = matches!(state, State::Running { again: true });
                *state = State::Asleep(source);
                if again || next != Next::Sleep {
                    self.notify(key, Reasons::NONE);
                }
            }
            Report::Closed(key) => {
                let slot = &mut self.slots[key.slot as usize];
                (slot.state, slot.generation) = (State::Vacant, key.generation.wrapping_add(1));
                self.vacant.push(key.slot);
            }
            Report::Polled {
                block,
                ready,
                heard_bell,
            } => {
                self.sleepers -= usize::from(block);
                self.ringing &= !heard_bell;
                for &key in ready {
                    self.notify(key, Reasons::NONE);
                }
                self.round = self.queue.len();
            }
        }
    }

    /// A thread's next order, and whether it must ring the bell first.
    pub fn advance(&mut self, report: Report<'_, T>) -> (Order<T>, bool) {
        self.record(report);
        if self.is_finished() {
            return (Order::Exit, self.must_ring());
        }
        if self.round == 0 {
            // A thread that does not block is back at once, so it leaves no work waiting.
            let block = self.queue.is_empty();
            self.sleepers += usize::from(block);
            return (Order::Poll { block }, false);
        }
        self.round -= 1;
        (self.start_turn(), self.must_ring())
    }

    /// Whether the caller, who has just changed something, has to ring the bell.
    pub fn must_ring(&mut self) -> bool {
        let has_news = !self.queue.is_empty() || self.is_finished();
        has_news && self.sleepers > 0 && !mem::replace(&mut self.ringing, true)
    }

    fn is_finished(&self) -> bool {
        self.stopping && self.sources() == 0
    }

    fn start_turn(&mut self) -> Order<T> {
        let slot = self
            .queue
            .pop_front()
            .expect("a round is part of the queue");
        let entry = &mut self.slots[slot as usize];
        let running = State::Running { again: false };
        let State::Queued(source) = mem::replace(&mut entry.state, running) else {
            unreachable!("a source is in the queue exactly while it is queued");
        };
        let (mut reasons, generation) = (entry.reasons, entry.generation);
        if self.queue.len() >= CROWD {
            reasons = reasons | Reasons::CROWDED;
        }
        entry.reasons.0 &= !Reasons::WOKEN.0;
        Order::Run(Key { slot, generation }, source, reasons)
    }
}
