//! Runs the wait machine through every interleaving with a model of a device.
//!
//! The device has two completion queues. Adding an entry, looking at the arm and queuing the event
//! are three steps, and any number of steps can fall between any two actions of the waiter. The
//! waiter makes any sequence of calls, and any sleep can time out or end for no reason.

use std::collections::HashSet;

use super::machine::{self, Arm, Set, Wait};

/// When an armed queue fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// For an entry added after the arm, as on rxe and siw.
    NewEntries,
    /// Also for one that was there already.
    QueuedEntriesToo,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Cq {
    yet_to_add: u8,
    entries: u8,
    /// An entry is visible, but the device has not yet looked at the arm.
    mid_add: bool,
    device_armed: bool,
    events_on_the_way: u8,
    events_queued: u8,
    unacked: u8,
    state: Arm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct World {
    cqs: [Cq; 2],
    /// Whether queue 0 has had the one event that nobody asked for.
    stray_sent: bool,
}

/// All that the machine has been told in this call, which so determines its private state.
type History = Vec<(&'static str, u8)>;

enum Stop {
    TimedOut,
    /// Another run has been here, and explores the rest.
    Seen,
    Broken(&'static str),
}

/// One call, steered by a script of choices.
struct Run<'a> {
    rule: Rule,
    world: World,
    awaited: Set<usize>,
    history: History,
    /// Each choice made, and how many options it had.
    script: &'a mut Vec<(usize, usize)>,
    position: usize,
    seen: &'a mut HashSet<(World, History)>,
    /// Spins and causeless wake-ups change nothing, so one of each in a call shows them all.
    spun: bool,
    woke_for_nothing: bool,
    costly: bool,
}

impl Run<'_> {
    fn choose(&mut self, options: usize) -> usize {
        if self.position == self.script.len() {
            self.script.push((0, options));
        }
        self.position += 1;
        self.script[self.position - 1].0
    }

    fn device_steps(&self) -> Vec<World> {
        let mut steps = Vec::new();
        for (queue, cq) in self.world.cqs.into_iter().enumerate() {
            let mut step = |cq: Cq| {
                let mut world = self.world;
                world.cqs[queue] = cq;
                steps.push(world);
            };
            if cq.mid_add {
                let events_on_the_way = cq.events_on_the_way + u8::from(cq.device_armed);
                step(Cq {
                    mid_add: false,
                    device_armed: false,
                    events_on_the_way,
                    ..cq
                });
            } else if cq.yet_to_add > 0 {
                step(Cq {
                    yet_to_add: cq.yet_to_add - 1,
                    entries: cq.entries + 1,
                    mid_add: true,
                    ..cq
                });
            }
            if cq.events_on_the_way > 0 {
                step(Cq {
                    events_on_the_way: cq.events_on_the_way - 1,
                    events_queued: cq.events_queued + 1,
                    ..cq
                });
            }
        }
        if !self.world.stray_sent {
            let mut world = World {
                stray_sent: true,
                ..self.world
            };
            world.cqs[0].events_queued += 1;
            steps.push(world);
        }
        steps
    }

    /// Lets the device take any number of steps before the waiter's `action`.
    fn before(&mut self, action: &'static str) -> Result<(), Stop> {
        self.history.push((action, 0));
        if self.history.len() > 1000 {
            return Err(Stop::Broken("the call loops for ever"));
        }
        loop {
            let allowed = [1 + u8::from(self.world.stray_sent), 1];
            if self
                .world
                .cqs
                .iter()
                .zip(allowed)
                .any(|(cq, allowed)| cq.events_queued > allowed)
            {
                return Err(Stop::Broken("events pile up"));
            }
            let replaying = self.position < self.script.len();
            if !replaying && !self.seen.insert((self.world, self.history.clone())) {
                return Err(Stop::Seen);
            }
            let steps = self.device_steps();
            match self.choose(steps.len() + 1).checked_sub(1) {
                Some(step) => self.world = steps[step],
                None => return Ok(()),
            }
        }
    }

    fn tell<T>(&mut self, code: u8, answer: T) -> T {
        self.history.push(("answer", code));
        answer
    }

    fn awaited_cqs(&self) -> impl Iterator<Item = &Cq> {
        self.awaited
            .iter()
            .flatten()
            .map(|&queue| &self.world.cqs[queue])
    }

    /// A sleeper must be woken for an entry, even if the device never adds another.
    fn asleep(&mut self) -> Result<(), Stop> {
        self.before("sleep")?;
        let quiet = |cq: &Cq| !cq.mid_add && cq.events_on_the_way + cq.events_queued == 0;
        if self.awaited_cqs().all(quiet) && self.awaited_cqs().any(|cq| cq.entries > 0) {
            return Err(Stop::Broken("a wake-up is lost"));
        }
        Ok(())
    }

    fn signalled(&mut self) -> Set<usize> {
        let set = self
            .awaited
            .map(|queue| queue.filter(|&queue| self.world.cqs[queue].events_queued > 0));
        self.tell(
            u8::from(set[0].is_some()) + 2 * u8::from(set[1].is_some()),
            set,
        )
    }

    fn call(&mut self) -> Result<(), Stop> {
        let (form, queues) = (self.choose(3), self.choose(3));
        self.awaited = [[Some(0), None], [None, Some(1)], [Some(0), Some(1)]][queues];
        self.history.push(("call", (3 * form + queues) as u8));
        let was_ready = self.awaited_cqs().any(|cq| cq.entries > 0);
        self.history.push(("ready", was_ready.into()));
        let outcome = match form {
            0 => self.poll().map(drop),
            1 => machine::prepare(self).and_then(|safe| if safe { self.asleep() } else { Ok(()) }),
            _ => machine::block(self),
        };
        match outcome {
            Ok(()) | Err(Stop::TimedOut) if self.world.cqs.iter().any(|cq| cq.unacked > 0) => {
                Err(Stop::Broken("acks differ from reads"))
            }
            Ok(()) if was_ready && self.costly => {
                Err(Stop::Broken("a ready completion costs an arm"))
            }
            Err(Stop::TimedOut) => Ok(()),
            outcome => outcome,
        }
    }
}

impl Wait for Run<'_> {
    type Queue = usize;
    type Error = Stop;

    fn awaited(&self) -> Set<usize> {
        self.awaited
    }

    fn state(&mut self, queue: usize) -> &mut Arm {
        &mut self.world.cqs[queue].state
    }

    /// One queue after the other, as the real waiter does.
    fn poll(&mut self) -> Result<bool, Stop> {
        let mut found = false;
        for queue in self.awaited.into_iter().flatten() {
            self.before("poll")?;
            let entries = &mut self.world.cqs[queue].entries;
            found |= *entries > 0;
            *entries = entries.saturating_sub(1);
            self.tell(found.into(), ());
        }
        Ok(found)
    }

    fn spin(&mut self) -> bool {
        let spin = !self.spun && self.choose(2) == 1;
        self.spun = true;
        self.tell(spin.into(), spin)
    }

    fn arm(&mut self, queue: usize) -> Result<(), Stop> {
        self.before("arm")?;
        self.costly = true;
        let cq = &mut self.world.cqs[queue];
        let fires = self.rule == Rule::QueuedEntriesToo && cq.entries > 0;
        cq.device_armed = !fires;
        cq.events_on_the_way += u8::from(fires);
        Ok(())
    }

    fn sleep(&mut self) -> Result<Set<usize>, Stop> {
        self.costly = true;
        self.asleep()?;
        if self.choose(2) == 0 {
            return Err(Stop::TimedOut);
        }
        let signalled = self.signalled();
        if signalled == [None; 2] && std::mem::replace(&mut self.woke_for_nothing, true) {
            return Err(Stop::TimedOut);
        }
        Ok(signalled)
    }

    fn glance(&mut self) -> Result<Set<usize>, Stop> {
        self.before("glance")?;
        Ok(self.signalled())
    }

    fn read_event(&mut self, queue: usize) -> Result<bool, Stop> {
        self.before("read")?;
        let cq = &mut self.world.cqs[queue];
        let read = cq.events_queued > 0;
        cq.events_queued -= u8::from(read);
        cq.unacked += u8::from(read);
        Ok(self.tell(read.into(), read))
    }

    fn ack_event(&mut self, queue: usize) {
        let unacked = &mut self.world.cqs[queue].unacked;
        *unacked = unacked.wrapping_sub(1);
    }
}

/// Explores every state with up to `completions` on each queue. Returns how many states there
/// were, or the first broken promise and the call that broke it.
pub fn check(rule: Rule, completions: [u8; 2]) -> Result<usize, String> {
    let cqs = completions.map(|yet_to_add| Cq {
        yet_to_add,
        ..Cq::default()
    });
    let mut unexplored = vec![World {
        cqs,
        stray_sent: false,
    }];
    let (mut between_calls, mut seen) = (HashSet::new(), HashSet::new());
    while let Some(start) = unexplored.pop() {
        let mut script = Vec::new();
        loop {
            // What the machine does also depends on the states that it starts with.
            let states = start.cqs.map(|cq| cq.state as u8);
            let mut run = Run {
                rule,
                world: start,
                awaited: [None; 2],
                history: vec![("states", states[0] + 3 * states[1])],
                script: &mut script,
                position: 0,
                seen: &mut seen,
                spun: false,
                woke_for_nothing: false,
                costly: false,
            };
            match run.call() {
                Err(Stop::Broken(promise)) => {
                    return Err(format!("{promise}: from {start:?} by {:?}", run.history));
                }
                Ok(()) if between_calls.insert(run.world) => unexplored.push(run.world),
                _ => {}
            }
            // Count on to the next script, as an odometer does.
            while script
                .last()
                .is_some_and(|&(choice, options)| choice + 1 == options)
            {
                script.pop();
            }
            match script.last_mut() {
                Some((choice, _)) => *choice += 1,
                None => break,
            }
        }
    }
    Ok(seen.len())
}
