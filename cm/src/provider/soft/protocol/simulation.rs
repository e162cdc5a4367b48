//! A session with memory of its own and no network, for tests and fuzzing.

use std::collections::{HashMap, VecDeque};
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::ptr::NonNull;
use std::sync::Arc;

use super::handshake::Terms;
use super::{Request, Session, Stop};
use crate::error::Error;
use crate::provider::soft::domain::Domain;
use crate::provider::soft::memory::{Sink, Source};
use crate::provider::soft::wire::fpdu::Place;
use crate::provider::{
    Domain as _, Permissions, Queue, Registration, Segment, Status, WorkCompletion,
};

/// One direction of a network, which moves at most `quota` bytes before it would block.
#[derive(Default)]
pub(crate) struct Pipe {
    pub bytes: VecDeque<u8>,
    pub quota: usize,
    /// The length of each write.
    pub writes: Vec<usize>,
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_vectored(&mut [IoSliceMut::new(buffer)])
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let mut total = 0;
        for buffer in buffers {
            let count = buffer.len().min(self.quota).min(self.bytes.len());
            self.bytes.read_exact(&mut buffer[..count])?;
            (self.quota, total) = (self.quota - count, total + count);
        }
        (total > 0)
            .then_some(total)
            .ok_or(io::ErrorKind::WouldBlock.into())
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut total = 0;
        for slice in slices {
            let count = slice.len().min(self.quota);
            self.bytes.extend(&slice[..count]);
            (self.quota, total) = (self.quota - count, total + count);
        }
        self.writes.push(total);
        (total > 0)
            .then_some(total)
            .ok_or(io::ErrorKind::WouldBlock.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A request's memory, in three allocations so that a memory checker sees any overrun.
struct Scattered([Vec<u8>; 3]);

impl Scattered {
    fn new(bytes: &[u8]) -> Self {
        let (first, rest) = bytes.split_at(bytes.len() / 3);
        Self([first.to_vec(), Vec::new(), rest.to_vec()])
    }

    fn segments(&mut self) -> [Segment; 3] {
        self.0.each_mut().map(|part| Segment {
            address: part.as_mut_ptr().expose_provenance() as u64,
            length: part.len() as u32,
            key: 0,
        })
    }
}

/// Memory that has been opened to the peer.
pub(crate) struct Window {
    /// Declared first, so that it is closed before the memory is freed.
    registration: Option<Box<dyn Registration>>,
    memory: Vec<u8>,
    pub place: Place,
}

impl Window {
    /// Revokes it, and returns what it holds.
    pub(crate) fn revoke(mut self) -> Vec<u8> {
        self.registration = None;
        self.memory
    }
}

pub(crate) struct End {
    /// Declared first, so that it is done with the memory before that is freed.
    pub session: Session,
    domain: Arc<Domain>,
    memory: HashMap<u64, Scattered>,
    posted: u64,
    staging: Vec<u8>,
    pub failure: Option<Error>,
}

impl End {
    pub(crate) fn new(terms: Terms, segment_size: usize) -> Self {
        let (mut session, domain) = (Session::default(), Arc::new(Domain::default()));
        session.set_domain(domain.clone());
        session.start(terms, segment_size);
        Self {
            session,
            domain,
            memory: HashMap::new(),
            posted: 0,
            staging: vec![0; 8192],
            failure: None,
        }
    }

    pub(crate) fn open(
        &self,
        mut memory: Vec<u8>,
        remote_read: bool,
        remote_write: bool,
    ) -> Window {
        let permissions = Permissions {
            local_write: true,
            remote_read,
            remote_write,
            remote_atomic: false,
        };
        let pointer = NonNull::from(&mut memory[..]);
        // SAFETY: the window keeps the memory, untouched, for longer than the registration.
        let registration = unsafe { self.domain.clone().register(pointer, permissions) }.unwrap();
        Window {
            place: Place {
                key: registration.remote_key(),
                address: pointer.addr().get() as u64,
            },
            registration: Some(registration),
            memory,
        }
    }

    fn keep(&mut self, bytes: &[u8]) -> (u64, [Segment; 3]) {
        self.posted += 1;
        let kept = self
            .memory
            .entry(self.posted)
            .or_insert(Scattered::new(bytes));
        (self.posted, kept.segments())
    }

    /// Posts a Send or, with a place, a Write. An inline one's memory is spoilt at once.
    pub(crate) fn send(&mut self, bytes: &[u8], to: Option<Place>, inline: bool) {
        let (id, segments) = self.keep(bytes);
        // SAFETY: the memory is kept until the completion is taken, or the session has let go.
        let source = unsafe { Source::new(&segments) };
        let solicited = id % 2 == 0;
        let request = match to {
            Some(to) => Request::Write { source, to },
            None => Request::Send { source, solicited },
        };
        let number = self.session.post(Some(id), true, request);
        if inline {
            let _ = self.session.frame();
            self.session.let_go(number);
            let memory = self.memory.get_mut(&id).unwrap();
            memory.0.iter_mut().for_each(|part| part.fill(0xee));
        }
    }

    fn sink(&mut self, length: usize) -> (u64, Sink) {
        let (id, segments) = self.keep(&vec![0; length]);
        // SAFETY: the memory is kept, untouched, until the completion is taken.
        (id, unsafe { Sink::new(&segments) })
    }

    pub(crate) fn read(&mut self, length: usize, from: Place) {
        let (id, sink) = self.sink(length);
        self.session
            .post(Some(id), true, Request::Read { sink, from });
    }

    pub(crate) fn post_recv(&mut self, capacity: usize) {
        let (id, sink) = self.sink(capacity);
        let outcome = self.session.post_recv(id, sink);
        self.goes_on(outcome.map(|()| 1));
    }

    /// Writes up to `quota` bytes.
    pub(crate) fn transmit(&mut self, pipe: &mut Pipe, quota: usize) {
        pipe.quota = quota;
        loop {
            let outcome = self.session.transmit(pipe);
            if !self.goes_on(outcome) {
                return;
            }
        }
    }

    /// Reads up to `quota` bytes.
    pub(crate) fn receive(&mut self, pipe: &mut Pipe, quota: usize) {
        pipe.quota = quota;
        while self.failure.is_none() && !self.session.is_stalled() {
            let outcome = self.session.receive(pipe, &mut self.staging);
            if !self.goes_on(outcome) {
                return;
            }
        }
    }

    fn goes_on(&mut self, outcome: Result<usize, Stop>) -> bool {
        match outcome {
            Ok(count) => return count > 0,
            Err(Stop::Io(_)) => {}
            Err(stop) => self.failure = Some(self.session.fail(stop)),
        }
        false
    }

    /// Takes every completion: its status, and the bytes that a receive or a Read brought.
    pub(crate) fn completions(&mut self, queue: Queue) -> Vec<(Status, Vec<u8>)> {
        let (mut all, mut one, mut previous) = (Vec::new(), [WorkCompletion::default()], 0);
        while self.session.completions(queue).take(&mut one) == 1 {
            let [
                WorkCompletion {
                    id, status, length, ..
                },
            ] = one;
            assert!(id > std::mem::replace(&mut previous, id), "out of order");
            let bytes = self.memory.remove(&id).expect("completed twice").0.concat();
            let length = if status == Status::SUCCESS { length } else { 0 };
            all.push((status, bytes[..length as usize].to_vec()));
        }
        all
    }

    /// The requests whose completions have not been taken.
    pub(crate) fn outstanding(&self) -> usize {
        self.memory.len()
    }
}
