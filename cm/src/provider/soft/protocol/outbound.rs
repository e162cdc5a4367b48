//! Cutting requests and Read responses into FPDUs.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::Stop;
use super::batch::{Batch, Origin};
use super::handshake::Terms;
use super::queues::SendQueue;
use crate::provider::soft::memory::Region;
use crate::provider::soft::wire::fpdu::{self, Checksum, Header, Message, Place};

/// Up to this length, copying a payload costs less than giving the kernel a slice for it.
pub(super) const COPY_LIMIT: usize = 4096;

/// The most bytes in one write, for a peer that needs no alignment.
const BATCH_LIMIT: usize = 1088 * 1024;

/// The most that an FPDU with a payload adds to it.
const OVERHEAD: usize = fpdu::UNTAGGED_HEADER + fpdu::CRC_LENGTH;

/// The answer owed for one of the peer's Reads.
pub(super) struct Response {
    pub sink: Place,
    /// `None` for an empty Read, which names no memory.
    pub region: Option<Arc<Region>>,
    pub range: Range<usize>,
}

#[derive(Default)]
pub(super) struct Outbound {
    pub batch: Batch,
    pub responses: VecDeque<Response>,
    /// Our Reads that have been framed and not yet answered.
    pub reads_in_flight: usize,
    /// Past this length the stream has only empty Writes, which tell the peer nothing.
    pub news_end: u64,
    crc: bool,
    read_limit: usize,
    payload_limit: usize,
    batch_limit: usize,
    /// The number of the request to frame next.
    next_work: u64,
    /// How much of the current message has been framed. Messages never interleave.
    framed: usize,
    /// The current message is a response. They take turns with requests, so neither starves.
    responding: bool,
}

impl Outbound {
    /// `segment_size` is the most that one TCP segment carries.
    pub(super) fn start(&mut self, terms: &Terms, segment_size: usize) {
        let segment_size = segment_size.clamp(2 * fpdu::MAX_HEADER, fpdu::MAX_FPDU) & !3;
        let (fpdu_limit, batch_limit) = match terms.unaligned {
            true => (fpdu::MAX_FPDU, BATCH_LIMIT),
            false => (segment_size, segment_size),
        };
        self.crc = terms.crc;
        self.news_end = self.batch.end();
        // A Read that says that we are ready is allowed even where no other is.
        self.read_limit = terms.outbound_reads.max(1);
        self.payload_limit = fpdu_limit - OVERHEAD;
        self.batch_limit = batch_limit;
    }

    /// Whether anything is yet to be framed.
    #[inline]
    pub(super) fn has_unframed(&self, works: &SendQueue) -> bool {
        self.next_work < works.next_number() || !self.responses.is_empty()
    }

    /// Frames as much as is allowed and fits the batch.
    #[inline]
    pub(super) fn fill(&mut self, works: &mut SendQueue) -> Result<(), Stop> {
        loop {
            if self.framed == 0 {
                let can_request = works.get(self.next_work).is_some_and(|work| {
                    work.sink.is_none() || self.reads_in_flight < self.read_limit
                });
                self.responding = match (can_request, !self.responses.is_empty()) {
                    (false, false) => return Ok(()),
                    (true, true) => !self.responding,
                    (_, can_respond) => can_respond,
                };
            }
            let fitted = match self.responding {
                true => self.frame_response()?,
                false => self.frame_request(works),
            };
            if !fitted {
                // Leave the turn with the message that did not fit.
                self.responding ^= self.framed == 0;
                return Ok(());
            }
        }
    }

    /// The next FPDU of a message of `total` bytes, if the batch has room for it.
    #[inline]
    fn next_header(&self, message: Message, total: usize) -> Option<Header> {
        let length = (total - self.framed).min(self.payload_limit);
        let size = (length + fpdu::padding(length) + OVERHEAD).max(fpdu::MAX_HEADER + 4);
        let fits = self.batch.len() + size <= self.batch_limit && self.batch.has_room_for_piece();
        fits.then(|| Header {
            message: message.advanced(self.framed),
            last: self.framed + length == total,
            length,
        })
    }

    /// Appends one FPDU. Its payload is `parts`, which are copied unless `place` is given.
    #[inline]
    fn append<'a>(
        &mut self,
        header: Header,
        parts: impl IntoIterator<Item = &'a [u8]>,
        place: Option<(Origin, Range<usize>)>,
    ) {
        let mut checksum = Checksum::new(self.crc);
        let start = self.batch.own.len();
        header.emit(&mut self.batch.own);
        checksum.add(&self.batch.own[start..]);
        for part in parts {
            checksum.add(part);
            if place.is_none() {
                self.batch.own.extend_from_slice(part);
            }
        }
        if let Some((origin, range)) = place {
            self.batch.refer(origin, range);
        }
        checksum.emit_trailer(header.length, &mut self.batch.own);
        if header.length > 0 || !matches!(header.message, Message::Write(_)) {
            self.news_end = self.batch.end();
        }
        self.framed = match header.last {
            true => 0,
            false => self.framed + header.length,
        };
    }

    #[inline]
    fn frame_request(&mut self, works: &mut SendQueue) -> bool {
        let Some(work) = works.get_mut(self.next_work) else {
            return false;
        };
        let Some(header) = self.next_header(work.message, work.source.len()) else {
            return false;
        };
        let range = self.framed..self.framed + header.length;
        let place =
            (work.source.len() > COPY_LIMIT).then(|| (Origin::Work(self.next_work), range.clone()));
        self.append(header, work.source.parts(range), place);
        if header.last {
            work.end = Some(self.batch.end());
            self.reads_in_flight += usize::from(work.sink.is_some());
            self.next_work += 1;
        }
        true
    }

    fn frame_response(&mut self) -> Result<bool, Stop> {
        let Some(response) = self.responses.front() else {
            return Ok(false);
        };
        let message = Message::ReadResponse(response.sink);
        let Some(header) = self.next_header(message, response.range.len()) else {
            return Ok(false);
        };
        let start = response.range.start + self.framed;
        let range = start..start + header.length;
        match response.region.clone() {
            None => self.append(header, [], None),
            Some(region) => {
                // The memory may change before it is written, and a CRC would then be wrong.
                let copy = self.crc || header.length <= COPY_LIMIT;
                if !copy && !self.batch.adopt(&region) {
                    return Ok(false);
                }
                let memory = region.read().ok_or(Stop::Revoked)?;
                let place = (!copy).then(|| (Origin::Region, range.clone()));
                self.append(header, [&memory.bytes()[range]], place);
            }
        }
        if header.last {
            self.responses.pop_front();
        }
        Ok(true)
    }

    /// Frames an empty Write, unless other bytes are on their way out.
    pub(super) fn probe(&mut self) {
        if self.batch.is_empty() && self.framed == 0 {
            let header = Header {
                message: Message::Write(Place::NOWHERE),
                last: true,
                length: 0,
            };
            self.append(header, [], None);
        }
    }

    /// Gives up on everything unwritten. With a `terminate` payload, the batch is kept instead,
    /// since it may have been cut in mid-FPDU, and the Terminate follows it.
    pub(super) fn close(&mut self, works: &SendQueue, terminate: Option<&[u8]>) {
        self.responses.clear();
        match terminate {
            Some(payload) if self.batch.detach(works) => {
                let header = Header {
                    message: Message::Terminate,
                    last: true,
                    length: payload.len(),
                };
                self.append(header, [payload], None);
            }
            _ => self.batch.clear(),
        }
    }
}
