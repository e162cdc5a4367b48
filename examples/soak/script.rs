//! What the two ends of a connection say and do, all of it worked out from one seed.

use std::fmt;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use rdma_cm::Spin;

use crate::monitor;

/// Every message is a slice of this, so making and checking one costs only a copy.
pub static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 2 * LONGEST];
    Rng::with_seed(0).fill(&mut noise);
    noise
});
const LONGEST: usize = 1 << 20;

/// The longest message and burst on an endpoint, where receives are posted by hand.
pub const RECEIVE_SIZE: usize = 2048;
pub const ENDPOINT_BURST: usize = 32;

/// One for each crate and way of spinning, which is a listener's setting.
pub const LISTENERS: usize = 4;

/// The interface that a connection uses. The first three are rdma-cm's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Copied,
    Posted,
    EventLoop,
    Sent,
    Fed,
    Split,
}

impl Style {
    pub const ALL: [Self; 6] = [
        Self::Copied,
        Self::Posted,
        Self::EventLoop,
        Self::Sent,
        Self::Fed,
        Self::Split,
    ];

    pub fn is_messages(self) -> bool {
        matches!(self, Self::Sent | Self::Fed | Self::Split)
    }
}

/// Any magnitude up to `most` is as likely as any other.
fn spread(dice: &mut Rng, most: usize) -> usize {
    let bound = most >> dice.u32(..=most.ilog2());
    dice.usize(1..=bound)
}

/// One connection. In each round both ends send a burst, and receive the other's.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    seed: u64,
    /// The number of the client's process.
    pub process: u32,
    pub style: Style,
    pub rounds: usize,
    /// The client leaves after its rounds without a word, and the server expects more.
    pub abandoned: bool,
    /// The server answers a burst, instead of sending at the same time.
    pub in_turn: bool,
    /// Only some are, since a signal wakes a sleeper and so would hide a lost wake-up.
    pub is_signalled: bool,
}

impl Plan {
    pub fn new(seed: u64, process: u32) -> Self {
        let mut dice = Rng::with_seed(seed);
        Self {
            seed,
            process,
            style: Style::ALL[dice.usize(..Style::ALL.len())],
            rounds: spread(&mut dice, 512) - 1,
            abandoned: dice.u8(..4) == 0,
            in_turn: dice.bool(),
            is_signalled: dice.u8(..3) == 0,
        }
    }

    pub fn to_bytes(self) -> Vec<u8> {
        [&self.seed.to_be_bytes()[..], &self.process.to_be_bytes()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (seed, rest) = bytes.split_first_chunk().context("no seed")?;
        let process = rest.first_chunk().context("no process number")?;
        Ok(Self::new(
            u64::from_be_bytes(*seed),
            u32::from_be_bytes(*process),
        ))
    }

    pub fn listener(&self, spin: Spin) -> usize {
        2 * usize::from(self.style.is_messages()) + usize::from(spin == Spin::Never)
    }

    /// What one end sends, and what it must receive.
    pub fn streams(self, is_server: bool) -> (Stream, Stream) {
        let stream = |from_server| Stream {
            plan: self,
            script: Rng::with_seed(self.seed ^ (1 + u64::from(from_server))),
            whims: Rng::with_seed(self.seed ^ (4 + u64::from(from_server != is_server))),
            bursts: self.rounds + usize::from(is_server && self.abandoned),
            count: 0,
        };
        (stream(is_server), stream(!is_server))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "connection {:016x} ({:?})", self.seed, self.style)
    }
}

/// The messages of one direction, as one end sees them.
pub struct Stream {
    plan: Plan,
    script: Rng,
    /// For choices that the other end need not know.
    pub whims: Rng,
    /// How many are still to come.
    pub bursts: usize,
    /// How many messages have been sent or checked.
    pub count: u64,
}

impl Stream {
    /// How many messages the next burst has. Now and then it pauses first.
    pub fn burst(&mut self) -> usize {
        self.bursts -= 1;
        monitor::note_progress();
        // From less than a spin to more than the soft provider's tick, and rarely the second
        // after which rdma-msg gives memory back.
        match self.whims.u32(..20_000) {
            0 => thread::sleep(Duration::from_millis(1200)),
            1..300 => thread::sleep(Duration::from_micros(spread(&mut self.whims, 1 << 16) as _)),
            _ => {}
        }
        let most = match self.plan.style {
            Style::Fed => 1024,
            Style::Sent | Style::Split => 128,
            _ => ENDPOINT_BURST,
        };
        spread(&mut self.script, most)
    }

    pub fn message(&mut self) -> &'static [u8] {
        let length = match self.script.u32(..10_000) {
            0..2 if self.plan.style.is_messages() => spread(&mut self.script, LONGEST),
            0..300 => spread(&mut self.script, RECEIVE_SIZE),
            _ => self.script.usize(..100),
        };
        self.count += 1;
        &NOISE[self.script.usize(..LONGEST)..][..length]
    }

    /// Ends the run unless `received` is the next message. No kill excuses that.
    pub fn check(&mut self, received: Option<&[u8]>) {
        let due = self.message();
        if received != Some(due) {
            let (plan, number, length) = (self.plan, self.count, due.len());
            let found = received.map_or("a clean end".into(), |found| {
                format!("{} other bytes", found.len())
            });
            monitor::fail(format!(
                "{plan}: message {number} has {length} bytes, but came as {found}"
            ));
        }
    }
}

/// A connection, in the terms of a plan.
pub trait Talker {
    fn send_burst(&mut self, stream: &mut Stream) -> Result<()>;
    fn check_burst(&mut self, stream: &mut Stream) -> Result<()>;

    fn talk(&mut self, outgoing: &mut Stream, incoming: &mut Stream, answers: bool) -> Result<()> {
        while incoming.bursts > 0 {
            if answers {
                self.check_burst(incoming)?;
            }
            self.send_burst(outgoing)?;
            if !answers {
                self.check_burst(incoming)?;
            }
        }
        Ok(())
    }
}
