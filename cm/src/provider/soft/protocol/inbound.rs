//! Finding the FPDUs in a stream that may be cut anywhere.

use std::io::{IoSliceMut, Read};
use std::mem;

use smallvec::SmallVec;

use super::placement::Target;
use super::{Session, Stop};
use crate::provider::soft::wire::fpdu::{self, Checksum, Header};
use crate::provider::soft::wire::terminate::Violation;

/// From this length on, a payload is read straight into its place rather than copied there.
const DIRECT_LIMIT: usize = 4096;

/// A message this long is likely to be followed by another that is worth reading directly.
const LONG_MESSAGE: usize = 32 * 1024;

/// What is read past a payload when the next one is likely to be long: a trailer, and a header.
const SHORT_LOOKAHEAD: usize = 3 + fpdu::CRC_LENGTH + fpdu::MAX_HEADER;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Header,
    /// The header is a Send's, and no receive is posted.
    Stalled,
    Payload,
    Trailer,
}

/// A header or a trailer, as its bytes arrive.
struct Gathered<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Gathered<N> {
    const EMPTY: Self = Self {
        bytes: [0; N],
        length: 0,
    };

    #[inline]
    fn get(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    /// Takes from `input` until there are `wanted` bytes. False if it runs out first.
    #[inline]
    fn fill(&mut self, wanted: usize, input: &mut &[u8]) -> bool {
        let count = wanted.saturating_sub(self.length).min(input.len());
        let (taken, rest) = input.split_at(count);
        self.bytes[self.length..][..count].copy_from_slice(taken);
        self.length += count;
        *input = rest;
        self.length >= wanted
    }
}

pub(super) struct Inbound {
    stage: Stage,
    raw_header: Gathered<{ fpdu::MAX_HEADER }>,
    trailer: Gathered<{ 3 + fpdu::CRC_LENGTH }>,
    header: Option<Header>,
    target: Target,
    /// How much of this FPDU's payload is still to come.
    remaining: usize,
    checksum: Checksum,
    /// The payload bytes of the current message, or between messages of the last one.
    message_length: usize,
    /// Bytes that had been read when a stall began, from `backlog_start` on.
    backlog: Vec<u8>,
    backlog_start: usize,
}

impl Default for Inbound {
    fn default() -> Self {
        Self {
            stage: Stage::Header,
            raw_header: Gathered::EMPTY,
            trailer: Gathered::EMPTY,
            header: None,
            target: Target::Nowhere,
            remaining: 0,
            checksum: Checksum::new(false),
            message_length: 0,
            backlog: Vec::new(),
            backlog_start: 0,
        }
    }
}

impl Inbound {
    #[inline]
    pub(super) fn is_stalled(&self) -> bool {
        self.stage == Stage::Stalled
    }

    /// The header of the FPDU that is being taken, as it came.
    pub(super) fn raw_header(&self) -> &[u8] {
        self.raw_header.get()
    }
}

impl Session {
    /// Makes one read and acts on it. Returns its length, which is 0 at the end of the stream.
    ///
    /// The session must not be stalled. `staging` is scratch space, and holds nothing afterwards.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        from: &mut impl Read,
        staging: &mut [u8],
    ) -> Result<usize, Stop> {
        let inbound = &self.inbound;
        let expects_long = inbound.message_length >= LONG_MESSAGE;
        let direct = inbound.stage == Stage::Payload
            && inbound.remaining >= DIRECT_LIMIT
            && inbound.target.is_memory();
        let lookahead = match direct && expects_long {
            true => SHORT_LOOKAHEAD,
            false => staging.len(),
        };
        let staging = &mut staging[..lookahead];
        let (count, placed) = match direct {
            true => self.read_directly(from, staging)?,
            false => (from.read(staging)?, 0),
        };
        let mut input = &staging[..count - placed];
        self.consume(&mut input)?;
        if !input.is_empty() {
            (self.inbound.backlog, self.inbound.backlog_start) = (input.to_vec(), 0);
        }
        Ok(count)
    }

    /// Returns the length of the read, and how much of it was payload.
    fn read_directly(
        &mut self,
        from: &mut impl Read,
        staging: &mut [u8],
    ) -> Result<(usize, usize), Stop> {
        let Inbound {
            target,
            remaining,
            checksum,
            ..
        } = &mut self.inbound;
        let read = target.access(*remaining, &mut self.sends, &mut self.receives, |parts| {
            let mut slices: SmallVec<[IoSliceMut<'_>; 4]> =
                parts.iter_mut().map(|part| IoSliceMut::new(part)).collect();
            slices.push(IoSliceMut::new(staging));
            let count = from.read_vectored(&mut slices)?;
            drop(slices);
            let mut unsummed = count;
            for part in parts {
                let filled = unsummed.min(part.len());
                checksum.add(&part[..filled]);
                unsummed -= filled;
            }
            Ok::<_, Stop>(count)
        });
        let count = read??;
        let placed = count.min(*remaining);
        target.advance(placed);
        *remaining -= placed;
        Ok((count, placed))
    }

    /// Goes on after a stall, with the bytes that had already been read.
    pub(super) fn resume(&mut self) -> Result<(), Stop> {
        let backlog = mem::take(&mut self.inbound.backlog);
        let mut input = backlog.get(self.inbound.backlog_start..).unwrap_or(&[]);
        self.consume(&mut input)?;
        if !input.is_empty() {
            self.inbound.backlog_start = backlog.len() - input.len();
            self.inbound.backlog = backlog;
        }
        Ok(())
    }

    /// Takes all of `input`, unless a Send stalls.
    #[inline]
    fn consume(&mut self, input: &mut &[u8]) -> Result<(), Stop> {
        loop {
            let advanced = match self.inbound.stage {
                Stage::Header if input.is_empty() => false,
                Stage::Header => {
                    self.take_whole_send(input).is_some() || self.take_header(input)?
                }
                Stage::Stalled => self.begin_payload()?,
                Stage::Payload => self.take_payload(input)?,
                Stage::Trailer => self.take_trailer(input)?,
            };
            if !advanced {
                return Ok(());
            }
        }
    }

    /// The usual FPDU: all there, with no CRC, and the whole of the Send that is due. Any other is
    /// left untouched.
    #[inline]
    fn take_whole_send(&mut self, input: &mut &[u8]) -> Option<()> {
        if self.terms.crc || self.inbound.raw_header.length > 0 {
            return None;
        }
        let (raw, body) = input.split_first_chunk::<{ fpdu::UNTAGGED_HEADER }>()?;
        let header = Header::parse(raw).ok()?;
        let rest = body.get(header.length + fpdu::padding(header.length) + fpdu::CRC_LENGTH..)?;
        self.deliver_whole(&header, &body[..header.length])?;
        (self.inbound.header, self.inbound.message_length) = (Some(header), header.length);
        *input = rest;
        Some(())
    }

    #[inline]
    fn take_header(&mut self, input: &mut &[u8]) -> Result<bool, Stop> {
        let raw = &mut self.inbound.raw_header;
        if let Some(whole) = input.first_chunk().filter(|_| raw.length == 0) {
            // One copy of a fixed length, where nearly every header would take two calls.
            (raw.bytes, raw.length) = (*whole, fpdu::header_length(whole));
            *input = &input[raw.length..];
        } else if !(raw.fill(fpdu::TAGGED_HEADER, input)
            && raw.fill(fpdu::header_length(raw.get()), input))
        {
            return Ok(false);
        }
        let header = Header::parse(raw.get())?;
        if self.inbound.header.is_none_or(|previous| previous.last) {
            self.inbound.message_length = 0;
        }
        self.inbound.message_length = self.inbound.message_length.saturating_add(header.length);
        self.inbound.header = Some(header);
        self.inbound.checksum = Checksum::new(self.terms.crc);
        self.inbound.checksum.add(raw.get());
        self.begin_payload()
    }

    #[inline]
    fn begin_payload(&mut self) -> Result<bool, Stop> {
        let header = self.inbound.header.ok_or(Violation::Malformed)?;
        let Some(target) = self.admit(&header)? else {
            self.inbound.stage = Stage::Stalled;
            return Ok(false);
        };
        self.inbound.target = target;
        self.inbound.remaining = header.length;
        self.inbound.stage = Stage::Payload;
        Ok(true)
    }

    #[inline]
    fn take_payload(&mut self, input: &mut &[u8]) -> Result<bool, Stop> {
        let inbound = &mut self.inbound;
        let (payload, rest) = input.split_at(inbound.remaining.min(input.len()));
        *input = rest;
        if !payload.is_empty() {
            inbound.checksum.add(payload);
            (inbound.target).place(payload, &mut self.sends, &mut self.receives)?;
            inbound.remaining -= payload.len();
        }
        if inbound.remaining == 0 {
            inbound.stage = Stage::Trailer;
        }
        Ok(inbound.remaining == 0)
    }

    #[inline]
    fn take_trailer(&mut self, input: &mut &[u8]) -> Result<bool, Stop> {
        let inbound = &mut self.inbound;
        let header = inbound.header.ok_or(Violation::Malformed)?;
        let wanted = fpdu::padding(header.length) + fpdu::CRC_LENGTH;
        if !inbound.trailer.fill(wanted, input) {
            return Ok(false);
        }
        if !inbound.checksum.matches(inbound.trailer.get()) {
            return Err(Violation::Checksum.into());
        }
        let target = mem::replace(&mut inbound.target, Target::Nowhere);
        self.commit(&header, target)?;
        self.inbound.raw_header.length = 0;
        self.inbound.trailer.length = 0;
        self.inbound.stage = Stage::Header;
        Ok(true)
    }
}
