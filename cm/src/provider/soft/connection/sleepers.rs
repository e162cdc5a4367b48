//! Completion events, and waking those who sleep on a connection.
//!
//! A sleeper watches the socket and its queue's eventfd. The eventfd covers what the socket
//! cannot: another thread took the bytes, the socket must be watched for something else, or the
//! connection has ended.

use std::sync::Arc;

use rustix::event::PollFlags;

use super::{Actor, Connection, Phase};
use crate::error::Result;
use crate::os::Signal;
use crate::provider::{Event, Queue, Sources};

const QUEUES: [Queue; 2] = [Queue::Send, Queue::Recv];

/// An eventfd for each queue.
pub(crate) struct Signals([Signal; 2]);

impl Signals {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self([Signal::new()?, Signal::new()?]))
    }

    pub(crate) fn of(&self, queue: Queue) -> &Signal {
        &self.0[queue as usize]
    }
}

#[derive(Default)]
struct Channel {
    armed: bool,
    /// An event is queued.
    event: bool,
    /// The eventfd is readable.
    raised: bool,
    /// What this queue's sleeper was last told to watch the socket for.
    told: Option<PollFlags>,
}

#[derive(Default)]
pub(super) struct Sleepers {
    signals: Option<Arc<Signals>>,
    channels: [Channel; 2],
    /// Someone sleeps who will call nothing but `next_event`.
    state_watched: bool,
}

impl Sleepers {
    pub(super) fn attach(&mut self, signals: Arc<Signals>) {
        self.signals = Some(signals);
    }

    pub(super) fn detach(&mut self) {
        self.signals = None;
    }

    /// Makes a queue's sleeper poll again.
    fn prod(&mut self, queue: Queue) {
        let channel = &mut self.channels[queue as usize];
        channel.told = None;
        if let (false, Some(signals)) = (channel.raised, &self.signals) {
            channel.raised = true;
            signals.of(queue).raise();
        }
    }

    pub(super) fn prod_all(&mut self) {
        QUEUES.into_iter().for_each(|queue| self.prod(queue));
    }

    pub(super) fn prod_armed(&mut self) {
        for queue in QUEUES {
            if self.channels[queue as usize].armed {
                self.prod(queue);
            }
        }
    }
}

impl Connection {
    /// Returns whether it raised a completion event.
    #[inline]
    pub(super) fn tell_sleepers(&mut self, actor: Actor) -> bool {
        let interest = self.interest();
        let mut raised = false;
        for queue in QUEUES {
            let grew = self.session.completions(queue).grew();
            let channel = &mut self.sleepers.channels[queue as usize];
            if grew && channel.armed && actor != Actor::Poller(queue) {
                (channel.armed, channel.event, raised) = (false, true, true);
                self.sleepers.prod(queue);
            } else if channel.told.is_some_and(|told| !told.contains(interest)) {
                self.sleepers.prod(queue);
            }
        }
        raised
    }

    pub(crate) fn arm(&mut self, queue: Queue) {
        self.sleepers.channels[queue as usize].armed = true;
    }

    pub(crate) fn read_event(&mut self, queue: Queue) -> bool {
        // After the end the eventfds stay readable, for sleepers that are yet to come.
        let has_ended = self.has_ended();
        let channel = &mut self.sleepers.channels[queue as usize];
        if channel.raised
            && !has_ended
            && let Some(signals) = &self.sleepers.signals
        {
            channel.raised = false;
            signals.of(queue).clear();
        }
        std::mem::take(&mut channel.event)
    }

    pub(crate) fn next_event(&mut self) -> Option<Event> {
        let state_watched = std::mem::take(&mut self.sleepers.state_watched);
        if self.events.is_empty() && (state_watched || matches!(self.phase, Phase::Connecting(..)))
        {
            self.advance(Actor::Caller);
            self.outwait_departure();
            self.settle(Actor::Caller);
        }
        self.events.pop_front()
    }

    pub(crate) fn pending(&self) -> Sources {
        let mut sources = Sources::NONE;
        for queue in QUEUES {
            if self.sleepers.channels[queue as usize].raised {
                sources = sources | queue.into();
            }
        }
        if !self.events.is_empty() || matches!(self.phase, Phase::Connecting(..)) {
            sources = sources | Sources::STATE;
        }
        sources
    }

    /// Notes a sleeper, and returns what it must watch the socket for.
    pub(crate) fn expect_sleeper(&mut self, sources: Sources) -> PollFlags {
        // Winding down is the service thread's work.
        let interest = match self.has_ended() {
            true => PollFlags::empty(),
            false => self.interest(),
        };
        self.sleepers.state_watched |= sources == Sources::STATE;
        for queue in QUEUES {
            if sources.contains(queue.into()) {
                self.sleepers.channels[queue as usize].told = Some(interest);
            }
        }
        interest
    }
}
