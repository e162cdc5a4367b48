//! Finished requests.

use std::fmt;

use super::payload::Held;
use crate::Buffer;
use crate::provider::{DATAGRAM_HEADER, WorkCompletion};

/// Names a posted request; its completion carries the same value. Within one queue, a later post
/// has a greater one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias = "wr_id")]
pub struct WorkId(pub(crate) u64);

/// A Send, Write, Read or atomic that succeeded. Dropping it releases its memory.
///
/// On InfiniBand and RoCE the peer's device has a completed Send or Write. On iWARP it has only
/// been handed to TCP.
#[doc(alias = "ibv_wc")]
pub struct SendCompletion {
    pub(super) id: WorkId,
    pub(super) memory: Held,
    pub(super) atomic: bool,
}

impl SendCompletion {
    /// What the post returned.
    #[inline]
    pub fn id(&self) -> WorkId {
        self.id
    }

    /// The bytes that were read, sent or written. It is empty for a gathered request.
    #[inline]
    pub fn data(&self) -> &[u8] {
        match &self.memory {
            Held::Buffer(buffer) => buffer,
            Held::Shared(buffer) => buffer,
            _ => &[],
        }
    }

    /// For an atomic, the value that the peer's memory held before it.
    pub fn previous_value(&self) -> Option<u64> {
        self.data()
            .first_chunk()
            .filter(|_| self.atomic)
            .copied()
            .map(u64::from_ne_bytes)
    }

    /// The buffer, if the request was posted with a single [`Buffer`].
    #[inline]
    pub fn into_buffer(self) -> Option<Buffer> {
        match self.memory {
            Held::Buffer(buffer) => Some(buffer),
            _ => None,
        }
    }

    /// Every [`Buffer`] that the request was posted with.
    pub fn into_buffers(self) -> Vec<Buffer> {
        match self.memory {
            Held::Buffer(buffer) => vec![buffer],
            Held::Buffers(buffers) => buffers,
            _ => Vec::new(),
        }
    }
}

impl fmt::Debug for SendCompletion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendCompletion")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}

/// A message that arrived whole, in the buffer that was posted for it.
#[doc(alias = "ibv_wc")]
pub struct RecvCompletion {
    pub(super) id: WorkId,
    pub(super) buffer: Buffer,
    pub(super) length: u32,
    pub(super) immediate: Option<u32>,
    pub(super) write_notice: bool,
    pub(super) extra: Extra,
}

pub(super) enum Extra {
    Nothing,
    MoreBuffers(Vec<Buffer>),
    Sender(Sender),
}

/// What it takes to answer a datagram.
pub(super) struct Sender {
    pub header: [u8; DATAGRAM_HEADER],
    queue_pair: u32,
    flags: u32,
    lid: u16,
    service_level: u8,
    path_bits: u8,
}

impl Sender {
    pub fn new(completion: &WorkCompletion, header: [u8; DATAGRAM_HEADER]) -> Self {
        let &WorkCompletion {
            source_queue_pair,
            flags,
            source_lid,
            service_level,
            path_bits,
            ..
        } = completion;
        Self {
            header,
            queue_pair: source_queue_pair,
            flags,
            lid: source_lid,
            service_level,
            path_bits,
        }
    }

    pub fn completion(&self) -> WorkCompletion {
        let &Self {
            queue_pair,
            flags,
            lid,
            service_level,
            path_bits,
            ..
        } = self;
        WorkCompletion {
            source_queue_pair: queue_pair,
            flags,
            source_lid: lid,
            service_level,
            path_bits,
            ..WorkCompletion::default()
        }
    }
}

impl RecvCompletion {
    /// For a message of `length` bytes, of which `buffer` has the first.
    #[inline(always)]
    pub(super) fn new(
        id: u64,
        mut buffer: Buffer,
        completion: &WorkCompletion,
        length: u32,
    ) -> Self {
        let write_notice = completion.opcode == WorkCompletion::WRITE_NOTICE;
        buffer.filled(if write_notice { 0 } else { length as usize });
        let has_immediate = completion.flags & WorkCompletion::WITH_IMMEDIATE != 0;
        let immediate = has_immediate.then_some(u32::from_be(completion.immediate));
        Self {
            id: WorkId(id),
            buffer,
            length,
            immediate,
            write_notice,
            extra: Extra::Nothing,
        }
    }

    /// Adds the buffers that have the rest of the message.
    pub(super) fn scatter(&mut self, mut more: Vec<Buffer>) {
        let mut left = if self.write_notice {
            0
        } else {
            self.byte_len() - self.buffer.len()
        };
        more.iter_mut()
            .for_each(|buffer| left -= buffer.filled(left));
        self.extra = Extra::MoreBuffers(more);
    }

    /// What the post returned.
    #[inline]
    pub fn id(&self) -> WorkId {
        self.id
    }

    /// The message or, for a scattered receive, the part of it in the first buffer.
    #[inline]
    pub fn data(&self) -> &[u8] {
        &self.buffer
    }

    /// The length of the whole message, or of the Write if [`is_write`](Self::is_write).
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.length as usize
    }

    /// The sender's [immediate data](crate::SendOptions::immediate), in host byte order.
    #[inline]
    #[doc(alias = "imm_data")]
    pub fn immediate(&self) -> Option<u32> {
        self.immediate
    }

    /// Whether this announces an RDMA Write with immediate data. The bytes are then in the
    /// [`Region`](crate::Region), and the buffer is empty.
    #[inline]
    #[doc(alias = "IBV_WC_RECV_RDMA_WITH_IMM")]
    pub fn is_write(&self) -> bool {
        self.write_notice
    }

    /// The buffer, with the message in it, ready to be posted again or sent on. For a scattered
    /// receive this is the first.
    #[inline]
    pub fn into_buffer(self) -> Buffer {
        self.buffer
    }

    /// Every buffer of a scattered receive, each with its part of the message.
    pub fn into_buffers(self) -> Vec<Buffer> {
        let mut buffers = match self.extra {
            Extra::MoreBuffers(buffers) => buffers,
            _ => Vec::new(),
        };
        buffers.insert(0, self.buffer);
        buffers
    }
}

impl fmt::Debug for RecvCompletion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecvCompletion")
            .field("id", &self.id)
            .field("byte_len", &self.length)
            .field("immediate", &self.immediate)
            .finish_non_exhaustive()
    }
}
