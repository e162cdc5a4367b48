//! Takes the real scheduler through every interleaving of its threads and its callers.
//!
//! Only the outside is modelled: epoll's edges, the bell, and sources that count what they are
//! owed. Everything that `worker` does outside the lock is a step of its own here.

use std::collections::HashSet;

use super::Next;
use super::scheduler::{Key, Order, Reasons, Report, Scheduler};

/// How many turns may begin while a source waits for its own.
const PATIENCE: u8 = 6;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
enum Habit {
    #[default]
    Prompt,
    /// Always has more to do.
    Floods,
    /// Never returns from a turn that has a message.
    Hangs,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Source {
    habit: Habit,
    key: Option<Key>,
    /// In epoll's ready list.
    edge: bool,
    has_message: bool,
    owed: Reasons,
    /// Whether anyone ever woke it, so that a stale key's wake-up would show.
    was_woken: bool,
    in_turn: bool,
    closed: bool,
    overtaken: u8,
}

/// What a caller outside the dispatcher does to a source.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Call {
    Reserve(usize),
    Release(usize),
    Message(usize),
    Notify(usize, Reasons),
    Stop(Reasons),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Thread {
    Started,
    Ordered(Order<usize>),
    InTurn(Key, usize, Next),
    Ran(Key, usize, Next),
    Closed(Key),
    Polled(bool, Vec<Key>, bool),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct World {
    scheduler: Scheduler<usize>,
    sources: Vec<Source>,
    bell: bool,
    stopped: bool,
    /// Each with whether it has yet to ring the bell.
    threads: Vec<(Thread, bool)>,
    callers: Vec<(&'static [Call], bool)>,
}

impl World {
    /// False if the caller has finished.
    fn step_caller(&mut self, caller: usize) -> bool {
        let (calls, ring) = &mut self.callers[caller];
        if std::mem::take(ring) {
            self.bell = true;
            return true;
        }
        let Some(&call) = calls.split_off_first() else {
            return false;
        };
        self.callers[caller].1 = self.call(call);
        true
    }

    /// Returns whether the caller must ring the bell.
    fn call(&mut self, call: Call) -> bool {
        match call {
            Call::Reserve(id) => {
                self.sources[id].key = self.scheduler.reserve();
                self.sources[id].closed = self.sources[id].key.is_none();
                return false;
            }
            Call::Message(id) => {
                let source = &mut self.sources[id];
                source.has_message = true;
                source.edge = source.key.is_some() && !source.closed;
                return false;
            }
            Call::Release(id) => {
                if let Some(key) = self.sources[id].key {
                    self.scheduler.record(Report::Ran(key, id, Next::Yield));
                }
            }
            Call::Notify(id, reasons) => {
                let source = &mut self.sources[id];
                if let Some(key) = source.key {
                    source.owed = source.owed | reasons;
                    source.was_woken |= reasons == Reasons::WOKEN;
                    self.scheduler.notify(key, reasons);
                }
            }
            Call::Stop(reasons) => {
                self.stopped = true;
                for source in self.sources.iter_mut().filter(|s| s.key.is_some()) {
                    source.owed = source.owed | reasons;
                }
                self.scheduler.stop(reasons);
            }
        }
        self.scheduler.must_ring()
    }

    /// False if the thread is blocked or gone.
    fn step_thread(&mut self, index: usize) -> bool {
        if std::mem::take(&mut self.threads[index].1) {
            self.bell = true;
            return true;
        }
        let thread = self.threads[index].0.clone();
        let report = match thread {
            Thread::Started => Report::Started,
            Thread::Ran(key, id, next) => Report::Ran(key, id, next),
            Thread::Closed(key) => Report::Closed(key),
            Thread::Polled(block, ref ready, heard_bell) => Report::Polled {
                block,
                ready,
                heard_bell,
            },
            _ => {
                return (self
                    .carry_out(thread)
                    .map(|next| self.threads[index].0 = next))
                .is_some();
            }
        };
        let (order, ring) = self.scheduler.advance(report);
        self.threads[index] = (Thread::Ordered(order.clone()), ring);
        if let Order::Run(_, id, reasons) = order {
            self.note_turn(id, reasons);
        }
        true
    }

    fn note_turn(&mut self, id: usize, reasons: Reasons) {
        let source = &mut self.sources[id];
        assert!(!source.in_turn, "two threads are in one handler");
        assert!(!source.closed, "a turn came after the close");
        assert!(reasons.contains(source.owed), "a turn missed its news");
        assert!(source.was_woken || !reasons.contains(Reasons::WOKEN));
        (source.in_turn, source.owed, source.overtaken) = (true, Reasons::NONE, 0);
        for other in 0..self.sources.len() {
            let waits = self.is_owed_a_turn(other) && !self.is_in_hand(other);
            let overtaken = &mut self.sources[other].overtaken;
            *overtaken += u8::from(waits);
            assert!(*overtaken <= PATIENCE, "source {other} is starved");
        }
    }

    fn carry_out(&mut self, thread: Thread) -> Option<Thread> {
        Some(match thread {
            Thread::Ordered(Order::Poll { block }) => {
                let edges = self.sources.iter_mut();
                let ready: Vec<_> = edges
                    .filter_map(|source| source.key.filter(|_| std::mem::take(&mut source.edge)))
                    .collect();
                let heard_bell = std::mem::take(&mut self.bell);
                if block && ready.is_empty() && !heard_bell {
                    return None;
                }
                Thread::Polled(block, ready, heard_bell)
            }
            Thread::Ordered(Order::Run(key, id, reasons)) => {
                let source = &mut self.sources[id];
                let ends = [Reasons::REMOVED, Reasons::SHUTDOWN, Reasons::ABORT];
                let next = match source.habit {
                    _ if ends.iter().any(|&end| reasons.contains(end)) => Next::Close,
                    Habit::Hangs if source.has_message => return None,
                    Habit::Floods => Next::Yield,
                    _ => Next::Sleep,
                };
                source.has_message = false;
                Thread::InTurn(key, id, next)
            }
            Thread::InTurn(key, id, Next::Close) => {
                let source = &mut self.sources[id];
                assert!(!source.closed, "a source closed twice");
                (source.in_turn, source.closed, source.edge) = (false, true, false);
                Thread::Closed(key)
            }
            Thread::InTurn(key, id, next) => {
                self.sources[id].in_turn = false;
                Thread::Ran(key, id, next)
            }
            _ => return None,
        })
    }

    fn is_owed_a_turn(&self, id: usize) -> bool {
        let source = &self.sources[id];
        let has_news = source.has_message || source.owed != Reasons::NONE;
        source.key.is_some() && !source.closed && (has_news || source.habit == Habit::Floods)
    }

    /// Whether it waits for the operating system to run a thread, and not for the scheduler.
    fn is_in_hand(&self, id: usize) -> bool {
        let (key, release) = (self.sources[id].key, Call::Release(id));
        let holds = |thread: &Thread| match thread {
            Thread::Ran(_, held, _) => *held == id,
            Thread::Polled(_, ready, _) => ready.iter().any(|&ready| Some(ready) == key),
            _ => false,
        };
        self.sources[id].in_turn
            || self.threads.iter().any(|(thread, _)| holds(thread))
            || (self.callers.iter()).any(|(calls, _)| calls.contains(&release))
    }

    /// Nothing more can happen, so whatever is still owed is lost.
    fn check_at_rest(&self) {
        for id in (0..self.sources.len()).filter(|&id| !self.sources[id].in_turn) {
            assert!(!self.is_owed_a_turn(id), "source {id} lost a wake-up");
        }
        if self.stopped {
            assert!(self.sources.iter().all(|source| source.closed));
            let exited = (Thread::Ordered(Order::Exit), false);
            assert!(self.threads.iter().all(|thread| *thread == exited));
        }
    }
}

/// Checks every state that can be reached. Sources that no caller adds are there from the start.
fn explore(threads: usize, habits: &[Habit], callers: &[&'static [Call]]) {
    let source = |&habit| Source {
        habit,
        ..Source::default()
    };
    let mut start = World {
        scheduler: Scheduler::new(),
        sources: habits.iter().map(source).collect(),
        bell: false,
        stopped: false,
        threads: vec![(Thread::Started, false); threads],
        callers: callers.iter().map(|&calls| (calls, false)).collect(),
    };
    for id in (0..habits.len()).filter(|&id| !callers.concat().contains(&Call::Reserve(id))) {
        assert!(!start.call(Call::Reserve(id)) && !start.call(Call::Release(id)));
    }
    let (mut seen, mut unexplored) = (HashSet::from([start.clone()]), vec![start]);
    while let Some(world) = unexplored.pop() {
        let mut at_rest = true;
        for actor in 0..threads + callers.len() {
            let mut next = world.clone();
            let moved = match actor.checked_sub(threads) {
                None => next.step_thread(actor),
                Some(caller) => next.step_caller(caller),
            };
            at_rest &= !moved;
            if moved && !seen.contains(&next) {
                seen.insert(next.clone());
                unexplored.push(next);
            }
        }
        if at_rest {
            world.check_at_rest();
        }
    }
    println!("{} states", seen.len());
}

use Call::*;
use Habit::*;

#[test]
fn no_message_or_wake_up_is_lost_and_no_handler_has_two_threads() {
    const MESSAGES: &[Call] = &[Message(0), Message(1), Message(0)];
    const WAKES: &[Call] = &[Notify(0, Reasons::WOKEN), Notify(0, Reasons::WOKEN)];
    explore(1, &[Prompt; 2], &[MESSAGES, WAKES]);
    explore(2, &[Prompt; 2], &[MESSAGES, WAKES]);
    explore(3, &[Prompt], &[&[Message(0), Message(0)], WAKES]);
}

#[test]
fn nothing_waits_behind_a_handler_that_hangs() {
    const WAKE: &[Call] = &[Notify(1, Reasons::WOKEN)];
    explore(2, &[Hangs, Prompt], &[&[Message(0), Message(1)], WAKE]);
    const ALL: &[Call] = &[Message(0), Message(1), Message(2)];
    explore(3, &[Hangs, Hangs, Prompt], &[ALL]);
}

#[test]
fn floods_starve_neither_each_other_nor_a_quiet_source() {
    const NEWS: &[Call] = &[Message(2), Notify(2, Reasons::WOKEN)];
    explore(1, &[Floods, Floods, Prompt], &[NEWS]);
    explore(2, &[Floods, Floods, Prompt], &[NEWS]);
}

#[test]
fn a_removal_at_any_moment_closes_once_and_its_key_goes_stale() {
    const REPLACE: &[Call] = &[Notify(0, Reasons::REMOVED), Reserve(1), Release(1)];
    const LATE: &[Call] = &[Message(0), Notify(0, Reasons::WOKEN), Message(1)];
    explore(2, &[Prompt; 2], &[REPLACE, LATE]);
    explore(2, &[Floods, Prompt], &[REPLACE, LATE]);
}

#[test]
fn a_shutdown_at_any_moment_closes_every_source_and_ends_every_thread() {
    const STOP: &[Call] = &[Stop(Reasons::SHUTDOWN), Stop(Reasons::ABORT)];
    const ADD: &[Call] = &[Reserve(1), Message(0), Release(1)];
    explore(2, &[Floods, Prompt], &[STOP, ADD]);
    explore(3, &[Prompt; 2], &[&STOP[..1], &[Reserve(1), Release(1)]]);
}
