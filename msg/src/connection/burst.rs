//! Telling when small sends come faster than the device takes them.
//!
//! A post costs the same however short its message is. So after a run of sends with no receive
//! in between, one post is timed. If the next send comes in less time than that took, it and those
//! that follow are gathered into frames, until something flushes them. Nothing else reads the clock.

use std::time::Instant;

use rdma_cm::dispatcher::Courier;

/// The sends that go one by one before a post is timed.
const RUN: u32 = 8;
/// Past this length, the bytes cost more than the post.
const SMALL: usize = 4096;

/// What to do with one message.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Plan {
    Post,
    /// Post it, and tell [`Burst::timed`] how that went.
    Time,
    Gather,
}

#[derive(Default)]
pub(super) struct Burst {
    /// The sends since the last receive, up to `RUN`.
    run: u32,
    /// A send before this instant comes faster than the device takes it.
    hurried_until: Option<Instant>,
    gathered: u32,
}

impl Burst {
    /// Counts a send, and says whether it is the first since a receive.
    #[inline(always)]
    pub fn begins_run(&mut self) -> bool {
        let begins = self.run == 0 && self.gathered == 0;
        self.run += u32::from(begins);
        begins
    }

    /// For any other send, of `length` bytes.
    #[inline]
    pub fn plan(&mut self, length: usize, now: impl FnOnce() -> Instant) -> Plan {
        let hurried = self.hurried_until.take().map(|until| now() < until);
        if length > SMALL || hurried == Some(false) {
            self.run = 1;
            Plan::Post
        } else if self.gathered > 0 || hurried == Some(true) {
            self.gathered = self.gathered.saturating_add(1);
            Plan::Gather
        } else if self.run < RUN {
            self.run += 1;
            Plan::Post
        } else {
            Plan::Time
        }
    }

    pub fn timed(&mut self, start: Instant, end: Instant) {
        self.hurried_until = Some(end + (end - start).min(Courier::DELAY));
    }

    /// The caller has turned to the peer's messages: this is a conversation.
    #[inline(always)]
    pub fn end_run(&mut self) {
        self.run = 0;
    }

    #[inline(always)]
    pub fn is_gathering(&self) -> bool {
        self.gathered > 0
    }

    /// What was gathered has gone. If it was worth it, one timed post starts that again.
    pub fn stop_gathering(&mut self) {
        self.run = match std::mem::take(&mut self.gathered) {
            0 => self.run,
            1..RUN => self.run.min(1),
            RUN.. => RUN,
        };
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const POST: Duration = Duration::from_micros(10);

    /// Sends `count` messages of `length`, `pause` apart, and returns how many were gathered.
    fn send(burst: &mut Burst, count: usize, length: usize, pause: Duration) -> usize {
        let mut now = burst.hurried_until.unwrap_or_else(Instant::now);
        let gathers = |_: &usize| {
            now += pause;
            if burst.begins_run() {
                return false;
            }
            let plan = burst.plan(length, || now);
            if plan == Plan::Time {
                burst.timed(now, now + POST);
                now += POST;
            }
            plan == Plan::Gather
        };
        (0..count).filter(gathers).count()
    }

    #[test]
    fn only_small_sends_that_outpace_the_device_are_gathered() {
        let gathered = |length, pause| send(&mut Burst::default(), 100, length, pause);
        assert_eq!(gathered(SMALL, POST / 2), 100 - RUN as usize - 1);
        assert_eq!(gathered(SMALL + 1, POST / 2), 0);
        assert_eq!(gathered(SMALL, POST), 0);
    }

    #[test]
    fn a_conversation_is_never_timed() {
        let mut burst = Burst::default();
        for _ in 0..100 {
            assert_eq!(send(&mut burst, RUN as usize, 1, Duration::ZERO), 0);
            assert!(burst.hurried_until.is_none());
            burst.end_run();
        }
    }

    #[test]
    fn a_lone_message_after_a_burst_is_posted() {
        for count in [RUN as usize + 1, RUN as usize + 2, 100] {
            let mut burst = Burst::default();
            send(&mut burst, count, 1, Duration::ZERO);
            burst.stop_gathering();
            assert_eq!(send(&mut burst, 1, 1, Courier::DELAY), 0);
        }
    }
}
