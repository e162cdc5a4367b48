//! Random programs on random devices, in random interleavings.

use std::collections::VecDeque;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::protocol::simulation::{End, Limits, pair};
use crate::protocol::{Outgoing, Session};
use crate::{Error, Result};

const LARGEST: usize = 40_000;

#[derive(Clone, Copy, Debug)]
enum Call {
    Send(usize),
    Feed(usize),
    /// With whether to check at once that a flush needs no wait.
    Gather(usize, bool),
    TrySend(usize),
    /// A send that gives up after this many waits.
    SendWithin(usize, u8),
    Flush,
    /// This many sends of one byte.
    Burst(u16),
    Rest,
    Change(Limits),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    /// Finishes, receives everything, and closes.
    Orderly,
    /// Closes, whatever is still coming.
    Close,
    /// Dies on the spot.
    Abort,
}

fn limits() -> impl Strategy<Value = Limits> {
    let depth = prop_oneof![1..4usize, 4..300usize];
    let allowance = prop_oneof![0..8000usize, 8000..300_000usize];
    let extra = prop_oneof![0..10u8, Just(255)];
    (depth, 256..70_000usize, allowance, extra, any::<bool>()).prop_map(|limits| Limits {
        send_depth: limits.0,
        longest_frame: limits.1,
        allowance: limits.2,
        extra_receives: limits.3,
        lends: limits.4,
    })
}

fn call() -> impl Strategy<Value = Call> {
    let size = || prop_oneof![4 => 0..40usize, 2 => 230..270usize, 1 => 0..=LARGEST];
    prop_oneof![
        4 => size().prop_map(Call::Send),
        6 => size().prop_map(Call::Feed),
        4 => (size(), any::<bool>()).prop_map(|(size, flushes)| Call::Gather(size, flushes)),
        2 => size().prop_map(Call::TrySend),
        2 => (size(), 0..4u8).prop_map(|(size, waits)| Call::SendWithin(size, waits)),
        1 => Just(Call::Flush),
        1 => (0..300u16).prop_map(Call::Burst),
        1 => Just(Call::Rest),
        1 => limits().prop_map(Call::Change),
    ]
}

/// A program on one end. Like a split connection it sends and receives independently, and like a
/// sleeper it repeats a call only after the device has had news.
struct Program<'a> {
    end: End,
    calls: VecDeque<Call>,
    ending: Ending,
    /// Every message is a different slice of this.
    source: &'a Bytes,
    current: Option<(Bytes, Outgoing<'a>)>,
    asleep_at: [Option<u64>; 2],
    accepted: Vec<Bytes>,
    received: Vec<Bytes>,
    last_received: Option<Result<()>>,
    closed: Option<Result<()>>,
}

impl<'a> Program<'a> {
    /// Runs the sender (0) or the receiver (1) for one call, and says whether it could.
    fn run(&mut self, half: usize) -> bool {
        let done = [self.closed.is_some(), self.last_received.is_some()][half];
        if done || self.asleep_at[half] == Some(self.end.link.port().activity) {
            return false;
        }
        self.asleep_at[half] = None;
        let before = self.end.link.port().activity;
        if let Err(Error::WouldBlock) = [Self::send, Self::receive][half](self) {
            self.asleep_at[half] = Some(before);
        }
        true
    }

    fn receive(&mut self) -> Result<()> {
        match self.end.try_recv() {
            Ok(Some(message)) => self.received.push(message),
            Err(Error::WouldBlock) => return Err(Error::WouldBlock),
            end => (self.last_received, self.asleep_at[0]) = (Some(end.map(drop)), None),
        }
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        let Some(call) = self.calls.pop_front() else {
            return self.end();
        };
        let again = match call {
            Call::Send(size) => self.submit(size, Session::send).map_err(|e| (e, call)),
            Call::Feed(size) => self.submit(size, Session::feed).map_err(|e| (e, call)),
            Call::Gather(size, flushes) => {
                let outcome = self.submit(size, Session::gather);
                if outcome.is_ok() && flushes {
                    self.end.send_all_due();
                    assert!(!self.end.has_packed());
                }
                outcome.map_err(|error| (error, call))
            }
            Call::TrySend(size) => {
                let outcome = self.submit(size, |end, message| {
                    let outcome = end.send(message);
                    end.adopt(message, outcome)
                });
                outcome.map_err(|error| (error, call))
            }
            Call::SendWithin(size, 0) => {
                if self.submit(size, Session::send).is_err() {
                    let (_, message) = self.current.take().expect("it is unfinished");
                    self.end.withdraw(&message);
                }
                Ok(())
            }
            Call::SendWithin(size, waits) => (self.submit(size, Session::send))
                .map_err(|error| (error, Call::SendWithin(size, waits - 1))),
            Call::Flush => self.end.try_flush().map_err(|error| (error, call)),
            Call::Burst(count) => {
                (0..count).for_each(|_| self.calls.push_front(Call::Send(1)));
                Ok(())
            }
            Call::Rest => {
                self.end.rest();
                Ok(())
            }
            Call::Change(limits) => {
                let mut port = self.end.link.port();
                port.limits = limits;
                port.activity += 1;
                Ok(())
            }
        };
        again.map_err(|(error, call)| {
            match error {
                Error::WouldBlock => self.calls.push_front(call),
                _ => self.calls.clear(),
            }
            error
        })
    }

    fn submit(
        &mut self,
        size: usize,
        step: impl Fn(&mut End, &mut Outgoing<'_>) -> Result<()>,
    ) -> Result<()> {
        let range = self.calls.len() % 251..self.calls.len() % 251 + size;
        let fresh = || (self.source.slice(range.clone()), self.source[range].into());
        let (bytes, message) = self.current.get_or_insert_with(fresh);
        step(&mut self.end, message)?;
        self.accepted.push(bytes.clone());
        self.current = None;
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        let outcome = match self.ending {
            Ending::Orderly if self.last_received.is_none() => {
                let _ = self.end.try_finish();
                return Err(Error::WouldBlock);
            }
            Ending::Orderly | Ending::Close => {
                self.last_received.get_or_insert(Err(Error::Cancelled));
                self.end.try_close()
            }
            Ending::Abort => {
                self.end.end(Error::Cancelled);
                Err(Error::Cancelled)
            }
        };
        if let Err(Error::WouldBlock) = outcome {
            return outcome;
        }
        self.closed = Some(outcome);
        Ok(())
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// The link checks that no frame goes without a receive that fits it.
    #[test]
    fn messages_arrive_whole_once_and_in_order_with_no_deadlock(
        limits in [limits(), limits()],
        calls in prop::array::uniform2(prop::collection::vec(call(), 0..60)),
        endings in prop::array::uniform2(prop_oneof![
            4 => Just(Ending::Orderly), 1 => Just(Ending::Close), 1 => Just(Ending::Abort)
        ]),
        backlog in prop_oneof![Just(0), 0..100_000usize],
        // Who runs, and for how many turns; the others pause meanwhile.
        schedule in prop::collection::vec((0..6usize, prop_oneof![1..4u32, 1..400u32]), 0..40),
    ) {
        let source: Bytes = (0..251).cycle().take(LARGEST + 251).collect();
        let mut ends = pair(limits, LARGEST as u32, backlog).into_iter();
        let mut programs = [0, 1].map(|side| Program {
            end: ends.next().expect("there are two"),
            calls: calls[side].iter().copied().collect(),
            ending: endings[side],
            source: &source,
            current: None,
            asleep_at: [None; 2],
            accepted: Vec::new(),
            received: Vec::new(),
            last_received: None,
            closed: None,
        });
        let fair: Vec<_> = schedule.into_iter().chain((0..6).map(|actor| (actor, 1))).collect();
        for round in 0.. {
            prop_assert!(round < 1_000_000, "the ends never stop talking");
            let mut moved = false;
            for &(actor, turns) in &fair {
                let program = &mut programs[actor % 2];
                moved |= (0..turns).take_while(|_| match actor / 2 {
                    2 => program.end.link.deliver(),
                    half => program.run(half),
                }).count() > 0;
            }
            if !moved {
                break;
            }
        }

        for (sender, receiver) in [(&programs[0], &programs[1]), (&programs[1], &programs[0])] {
            prop_assert!(sender.closed.is_some() && sender.last_received.is_some(), "a deadlock");
            prop_assert!(sender.accepted.starts_with(&receiver.received));
            let complete = matches!(receiver.last_received, Some(Ok(())));
            let confirmed = matches!(sender.closed, Some(Ok(()))) && receiver.ending == Ending::Orderly;
            if complete || confirmed {
                prop_assert_eq!(sender.accepted.len(), receiver.received.len());
            }
            prop_assert!(!(complete && sender.ending == Ending::Abort));
            if endings == [Ending::Orderly; 2] {
                prop_assert!(complete && confirmed, "{:?}", (&receiver.last_received, &sender.closed));
            }
        }
    }

    #[test]
    fn no_bytes_from_a_peer_cause_a_panic(
        frames in prop::collection::vec(
            (
                prop_oneof![Just(0), 0..0x20u8, any::<u8>()],
                (7..12u8, prop_oneof![0..3u8, any::<u8>()], 7..12u8),
                prop::collection::vec(prop_oneof![4 => Just(0), 1 => 0..20u8], 0..40),
            ),
            0..20,
        ),
    ) {
        let frames = frames.into_iter().map(|(flags, (wish, count, order), body)| {
            [&[flags, wish, count, order, 0, 0, 0, 0], &body[..]].concat()
        });
        crate::protocol::simulation::withstand(frames);
    }
}
