//! What an inbound FPDU may do, and doing it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::handshake::Opening;
use super::outbound::Response;
use super::queues::{RecvQueue, SendQueue};
use super::{Session, Stop};
use crate::provider::Status;
use crate::provider::soft::memory::Region;
use crate::provider::soft::wire::fpdu::{Header, Message, Place, ReadRequest};
use crate::provider::soft::wire::terminate::{MAX_TERMINATE, Terminate, Violation};

/// Where the next byte of a payload goes. The whole payload is known to fit.
pub(super) enum Target {
    Nowhere,
    /// The answer to a Read that has been flushed.
    Discard,
    /// An offset in the oldest receive.
    Receive(usize),
    /// An offset in the sink of the oldest request, which is a Read.
    Read(usize),
    Region(Arc<Region>, usize),
    Terminate(Vec<u8>),
}

impl Target {
    pub(super) fn is_memory(&self) -> bool {
        !matches!(self, Self::Nowhere | Self::Discard | Self::Terminate(_))
    }

    /// Runs `access` on the next `length` bytes of memory.
    #[inline]
    pub(super) fn access<T>(
        &self,
        length: usize,
        sends: &mut SendQueue,
        receives: &mut RecvQueue,
        access: impl FnOnce(&mut [&mut [u8]]) -> T,
    ) -> Result<T, Violation> {
        let (sink, offset) = match self {
            Self::Receive(offset) => (receives.oldest(), *offset),
            Self::Read(offset) => (sends.oldest().and_then(|read| read.sink.as_mut()), *offset),
            Self::Region(region, offset) => {
                return region
                    .write(|memory| access(&mut [&mut memory[*offset..][..length]]))
                    .ok_or(Violation::PlacementKey);
            }
            Self::Nowhere | Self::Discard | Self::Terminate(_) => (None, 0),
        };
        let parts = sink
            .ok_or(Violation::Malformed)?
            .parts(offset..offset + length);
        Ok(access(&mut parts.collect::<SmallVec<[_; 4]>>()))
    }

    #[inline]
    pub(super) fn advance(&mut self, count: usize) {
        if let Self::Receive(offset) | Self::Read(offset) | Self::Region(_, offset) = self {
            *offset += count;
        }
    }

    #[inline]
    pub(super) fn place(
        &mut self,
        payload: &[u8],
        sends: &mut SendQueue,
        receives: &mut RecvQueue,
    ) -> Result<(), Violation> {
        match self {
            Self::Terminate(kept) => {
                kept.extend(payload.iter().take(MAX_TERMINATE - kept.len()));
                return Ok(());
            }
            Self::Discard => return Ok(()),
            _ => {}
        }
        self.access(payload.len(), sends, receives, |parts| {
            let mut rest = payload;
            for part in parts {
                let (first, others) = rest.split_at(part.len());
                part.copy_from_slice(first);
                rest = others;
            }
        })?;
        self.advance(payload.len());
        Ok(())
    }
}

/// What the peer's next segments must carry.
pub(super) struct Expected {
    send_sequence: u32,
    send_offset: usize,
    read_sequence: u32,
    response_offset: usize,
}

impl Default for Expected {
    fn default() -> Self {
        Self {
            send_sequence: 1,
            send_offset: 0,
            read_sequence: 1,
            response_offset: 0,
        }
    }
}

impl Session {
    /// Checks a header, and finds the place for its payload. `None` if a receive must come first.
    #[inline]
    pub(super) fn admit(&mut self, header: &Header) -> Result<Option<Target>, Stop> {
        let is_empty = header.last && header.length == 0;
        let is_ready_message = !self.heard && self.terms.opening == Opening::AwaitReady && is_empty;
        self.heard = true;
        self.held = false;
        Ok(Some(match header.message {
            Message::Send {
                sequence, offset, ..
            } => {
                if sequence != self.expected.send_sequence {
                    return Err(Violation::Sequence.into());
                }
                if offset as usize != self.expected.send_offset {
                    return Err(Violation::Offset.into());
                }
                if is_ready_message {
                    return Ok(Some(Target::Nowhere));
                }
                let Some(sink) = self.receives.oldest() else {
                    return Ok(None);
                };
                let capacity = sink.len().min(u32::MAX as usize);
                if header.length > capacity - offset as usize {
                    self.receives.retire(Status::LOCAL_LENGTH, 0);
                    return Err(Stop::TooLong { capacity });
                }
                Target::Receive(offset as usize)
            }
            // An empty Write or Read names no memory, so its key means nothing.
            Message::Write(_) if header.length == 0 => Target::Nowhere,
            Message::Write(place) => self.admit_write(place, header.length)?,
            Message::ReadResponse(_) if !self.running => Target::Discard,
            Message::ReadResponse(place) => self.admit_response(place, header)?,
            Message::ReadRequest(_) => Target::Nowhere,
            Message::Terminate => Target::Terminate(Vec::new()),
        }))
    }

    /// Admits, places and commits in one step, if this is all of a Send that is due and fits.
    #[inline(always)]
    pub(super) fn deliver_whole(&mut self, header: &Header, payload: &[u8]) -> Option<()> {
        let due = Message::Send {
            solicited: false,
            sequence: self.expected.send_sequence,
            offset: 0,
        };
        let is_due = header.message == due && header.last && self.expected.send_offset == 0;
        let sink = (self.receives.oldest()).filter(|_| is_due && self.heard)?;
        let first = sink.parts(0..payload.len()).next();
        let room = first.filter(|part| part.len() == payload.len())?;
        room.copy_from_slice(payload);
        self.receives.retire(Status::SUCCESS, payload.len());
        self.expected.send_sequence = self.expected.send_sequence.wrapping_add(1);
        Some(())
    }

    fn admit_write(&self, place: Place, length: usize) -> Result<Target, Violation> {
        let region = self.find(place.key).ok_or(Violation::PlacementKey)?;
        if !region.permissions.remote_write {
            return Err(Violation::Permission);
        }
        let range = (region.locate(place.address, length)).ok_or(Violation::PlacementRange)?;
        Ok(Target::Region(region, range.start))
    }

    /// Requests complete in order, so only the oldest can be the Read that is being answered.
    fn admit_response(&mut self, place: Place, header: &Header) -> Result<Target, Violation> {
        let written = self.outbound.batch.written();
        let asked = (self.sends.oldest()).filter(|work| work.end.is_some_and(|end| end <= written));
        let Some(Message::ReadRequest(read)) = asked.map(|work| work.message) else {
            return Err(Violation::Opcode);
        };
        if place.key != read.sink.key {
            return Err(Violation::PlacementKey);
        }
        let offset = self.expected.response_offset;
        let missing = read.length as usize - offset;
        if place.address != offset as u64
            || header.length > missing
            || (header.last && header.length < missing)
        {
            return Err(Violation::PlacementRange);
        }
        Ok(Target::Read(offset))
    }

    /// Acts on an FPDU whose payload is in place and whose CRC is good.
    #[inline]
    pub(super) fn commit(&mut self, header: &Header, target: Target) -> Result<(), Stop> {
        let expected = &mut self.expected;
        match (header.message, target) {
            (Message::Send { .. }, Target::Receive(end)) if !header.last => {
                expected.send_offset = end;
            }
            (Message::Send { .. }, target) => {
                if let Target::Receive(length) = target {
                    self.receives.retire(Status::SUCCESS, length);
                }
                expected.send_offset = 0;
                expected.send_sequence = expected.send_sequence.wrapping_add(1);
            }
            (_, Target::Read(end)) if !header.last => expected.response_offset = end,
            (_, Target::Read(_)) => {
                expected.response_offset = 0;
                self.outbound.reads_in_flight -= 1;
                self.sends.retire(Status::SUCCESS);
                self.sends.retire_written(self.outbound.batch.written());
            }
            (Message::ReadRequest(read), _) => self.owe_response(&read)?,
            (_, Target::Terminate(payload)) => {
                return Err(Stop::Terminated(Terminate::parse(&payload)));
            }
            _ => {}
        }
        Ok(())
    }

    fn owe_response(&mut self, read: &ReadRequest) -> Result<(), Violation> {
        if read.sequence != self.expected.read_sequence {
            return Err(Violation::Sequence);
        }
        self.expected.read_sequence = read.sequence.wrapping_add(1);
        // One empty Read is always welcome: it may be the ready message.
        let limit = self.terms.inbound_reads.max(usize::from(read.length == 0));
        if self.outbound.responses.len() >= limit {
            return Err(Violation::TooManyReads);
        }
        let mut response = Response {
            sink: read.sink,
            region: None,
            range: 0..0,
        };
        if read.length > 0 {
            let region = self.find(read.source.key).ok_or(Violation::ReadKey)?;
            if !region.permissions.remote_read {
                return Err(Violation::Permission);
            }
            response.range = (region.locate(read.source.address, read.length as usize))
                .ok_or(Violation::ReadRange)?;
            response.region = Some(region);
        }
        self.outbound.responses.push_back(response);
        Ok(())
    }

    fn find(&self, key: u32) -> Option<Arc<Region>> {
        self.domain.as_ref()?.find(key)
    }
}
