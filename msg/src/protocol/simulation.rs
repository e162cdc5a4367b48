//! Two sessions joined by a simulated device, which panics where a real one would reset.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;

use super::{Grant, Hello, Link, MAX_CREDITS, Piece, Session};
use crate::{Error, Result};

/// As on siw.
const INLINE_SIZE: usize = 80;

/// What one end's device and memory can do. A test may change it at any time.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Frames that can be on their way at once.
    pub send_depth: usize,
    pub longest_frame: usize,
    pub allowance: usize,
    /// Receives beyond the base that can be had in one go.
    pub extra_receives: u8,
    pub lends: bool,
}

impl Limits {
    pub const AMPLE: Self = Self {
        send_depth: 1000,
        longest_frame: 1 << 20,
        allowance: 1 << 20,
        extra_receives: MAX_CREDITS,
        lends: false,
    };
}

/// One end's queues.
pub struct Port {
    pub limits: Limits,
    /// The sizes of the posted receives.
    pub posted: VecDeque<usize>,
    pub outbound: VecDeque<Vec<u8>>,
    pub arrived: VecDeque<Vec<u8>>,
    reserved: usize,
    /// This end has left, or knows that the other has.
    pub down: bool,
    /// The device refuses to post.
    pub refuses: bool,
    /// Goes up at everything that would wake a sleeper, and at every frame sent.
    pub activity: u64,
}

#[derive(Clone)]
pub struct SimulatedLink(pub Rc<RefCell<Port>>);

impl SimulatedLink {
    fn new(limits: Limits, grant: Grant) -> Self {
        Self(Rc::new(RefCell::new(Port {
            limits,
            posted: vec![grant.size(); grant.count.into()].into(),
            outbound: VecDeque::new(),
            arrived: VecDeque::new(),
            reserved: 0,
            down: false,
            refuses: false,
            activity: 0,
        })))
    }

    /// Carries this end's oldest frame to `peer`, or else the news that this end has left.
    pub fn deliver(&self, peer: &Self) -> bool {
        let (mut from, mut to) = (self.0.borrow_mut(), peer.0.borrow_mut());
        if to.down {
            return false;
        }
        match from.outbound.pop_front() {
            Some(frame) => {
                to.posted.pop_front();
                to.arrived.push_back(frame);
            }
            None if from.down => to.down = true,
            None => return false,
        }
        from.activity += 1;
        to.activity += 1;
        true
    }
}

/// A session's link, which can see the other end so as to check every frame as it is sent.
pub struct Checked {
    pub ours: SimulatedLink,
    pub theirs: SimulatedLink,
}

pub type End = Session<Checked>;

/// A client and a server that have shaken hands.
pub fn pair(limits: [Limits; 2], max_message_size: u32, backlog: usize) -> [End; 2] {
    let grants = [Grant::NONE, Grant::BASE];
    let links = [0, 1].map(|side| SimulatedLink::new(limits[side], grants[side]));
    let hellos = grants.map(|grant| Hello {
        grant,
        max_message_size,
    });
    let mut ends = [0, 1].map(|side| {
        let (ours, theirs) = (links[side].clone(), links[1 - side].clone());
        Session::new(
            Checked { ours, theirs },
            hellos[side],
            hellos[1 - side],
            backlog,
        )
    });
    ends[0].advance();
    ends
}

impl Checked {
    pub fn deliver(&self) -> bool {
        self.ours.deliver(&self.theirs)
    }

    pub fn port(&self) -> std::cell::RefMut<'_, Port> {
        self.ours.0.borrow_mut()
    }
}

impl Link for Checked {
    type Frame = Vec<u8>;

    fn receive(&mut self) -> Result<Option<Vec<u8>>> {
        let mut port = self.port();
        match port.arrived.pop_front() {
            None if port.down && port.refuses => Err(rdma_cm::Error::Closed.into()),
            None if port.down => Err(Error::PeerLeft),
            frame => {
                port.activity += u64::from(frame.is_some());
                Ok(frame)
            }
        }
    }

    fn recycle(&mut self, _: Vec<u8>) {}

    fn lend(&mut self, frame: Vec<u8>) -> Result<Bytes, Vec<u8>> {
        match self.port().limits.lends {
            true => Ok(frame.into()),
            false => Err(frame),
        }
    }

    fn allowance(&self) -> usize {
        self.port().limits.allowance
    }

    fn post_receives(&mut self, wanted: Grant, least: u8) -> Result<Grant> {
        let mut port = self.port();
        let mut grant = wanted;
        if wanted.order > Grant::BASE.order {
            grant.count = wanted.count.min(port.limits.extra_receives);
        }
        if wanted.order == Grant::BASE.order || grant.count < least {
            let is_base = |size: &&usize| **size == Grant::BASE.size();
            let spare = Grant::BASE.count - port.posted.iter().filter(is_base).count() as u8;
            (grant.count, grant.order) = (wanted.count.min(spare), Grant::BASE.order);
        }
        (port.posted).extend(std::iter::repeat_n(grant.size(), grant.count.into()));
        assert!(port.posted.len() + port.arrived.len() <= MAX_CREDITS.into());
        Ok(grant)
    }

    fn reserve(&mut self, length: usize) -> Result<usize> {
        let mut port = self.port();
        port.reserved = length.min(port.limits.longest_frame);
        Ok(port.reserved)
    }

    fn needs_no_reserve(&self, length: usize) -> bool {
        length <= INLINE_SIZE
    }

    fn has_room(&mut self) -> bool {
        let port = self.port();
        !port.down && port.outbound.len() < port.limits.send_depth
    }

    fn send(&mut self, head: &mut Vec<u8>, tail: Piece<'_>) -> Result<()> {
        let (mut port, peer) = (self.port(), self.theirs.0.borrow());
        if port.down {
            return Err(Error::PeerLeft);
        }
        if port.refuses {
            return Err(Error::os("post", std::io::ErrorKind::OutOfMemory));
        }
        if port.outbound.len() >= port.limits.send_depth {
            return Err(Error::WouldBlock);
        }
        let frame = [head, tail.bytes].concat();
        let receive = peer.posted.get(port.outbound.len());
        assert!(frame.len() <= *receive.expect("a frame has no receive"));
        assert!(frame.len() <= std::mem::take(&mut port.reserved).max(INLINE_SIZE));
        port.outbound.push_back(frame);
        port.activity += 1;
        Ok(())
    }

    fn send_short(&mut self, frame: &[u8]) -> Result<()> {
        assert!(self.needs_no_reserve(frame.len()));
        self.send(&mut frame.to_vec(), Piece::EMPTY)
    }

    /// As on a device, a Read that the end overtakes just never succeeds.
    fn confirm(&mut self) -> Result<()> {
        let port = self.port();
        match port.outbound.is_empty() && !port.down && !self.theirs.0.borrow().down {
            true => Ok(()),
            false => Err(Error::WouldBlock),
        }
    }

    fn abort(&mut self) {
        let mut port = self.port();
        port.activity += u64::from(!port.down);
        port.down = true;
        port.outbound.clear();
    }
}

/// Hands `frames` to a server that echoes, and checks that its memory stays in proportion.
pub fn withstand(frames: impl Iterator<Item = Vec<u8>>) {
    let [_, mut server] = pair([Limits::AMPLE; 2], u32::MAX, 1000);
    let (mut arrived, mut returned) = (0, 0);
    for frame in frames {
        // Whatever the peer claims to have posted, it has.
        server.link.theirs.0.borrow_mut().posted = vec![usize::MAX; 1000].into();
        let mut port = server.link.port();
        if port
            .posted
            .pop_front()
            .is_none_or(|size| size < frame.len())
        {
            return;
        }
        arrived += frame.len();
        port.outbound.clear();
        port.arrived.push_back(frame);
        drop(port);
        while let Ok(Some(message)) = server.try_recv() {
            returned += message.len();
            let mut echo = (&message).into();
            let outcome = server.feed(&mut echo);
            let _ = server.adopt(&echo, outcome);
        }
        assert!(returned <= arrived);
    }
    let _ = server.try_close();
}

/// For the fuzzer: `input` as a handshake, and as frames that each follow a byte of length.
#[cfg(fuzzing)]
pub fn fuzz(mut input: &[u8]) {
    if let Ok(hello) = Hello::parse(input) {
        assert_eq!(Hello::parse(&hello.encode()).ok(), Some(hello));
    }
    withstand(std::iter::from_fn(|| {
        let length = usize::from(*input.split_off_first()?);
        Some(input.split_off(..length)?.to_vec())
    }));
}
