//! Work requests and their completions.

use super::{Route, Status};
use crate::error::Error;

/// One of a connection's two queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Queue {
    Send,
    Recv,
}

/// A range of local memory, laid out as `ibv_sge`. With a length of 0 the rest means nothing.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Segment {
    /// An exposed pointer.
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Remote {
    pub address: u64,
    pub key: u32,
}

/// What a request on the send queue does. Values are in host byte order.
#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    Send {
        immediate: Option<u32>,
    },
    SendTo {
        immediate: Option<u32>,
        route: &'a dyn Route,
    },
    Write {
        immediate: Option<u32>,
        to: Remote,
    },
    /// Always has exactly one segment.
    Read {
        from: Remote,
    },
    CompareSwap {
        at: Remote,
        expected: u64,
        new: u64,
    },
    FetchAdd {
        at: Remote,
        add: u64,
    },
}

impl Operation<'_> {
    /// With no bytes, these two name no memory, and the peer's program does not see them.
    pub const EMPTY_READ: Self = Self::Read { from: NOWHERE };
    pub const EMPTY_WRITE: Self = Self::Write {
        immediate: None,
        to: NOWHERE,
    };
}

const NOWHERE: Remote = Remote { address: 0, key: 0 };

/// A request for the send queue.
pub(crate) struct SendRequest<'a> {
    pub id: u64,
    pub operation: Operation<'a>,
    /// Never empty; a request with no bytes has one segment of length 0.
    pub segments: &'a [Segment],
    /// Without this, only a failure or a flush makes a completion.
    pub signalled: bool,
    /// The bytes are taken during the post, and need no key.
    pub inline: bool,
    pub solicited: bool,
}

/// A post that failed.
#[derive(Debug)]
pub(crate) struct PostFailure {
    pub error: Error,
    /// The request reached the device's ring all the same, so its memory is not free.
    pub queued: bool,
}

/// What came of a post. The box lets it travel in a register.
pub(crate) type Posted = Result<(), Box<PostFailure>>;

impl PostFailure {
    /// For a request that never reached the device.
    #[cold]
    pub fn refused(error: Error) -> Box<Self> {
        let queued = false;
        Box::new(Self { error, queued })
    }
}

/// A completion, laid out as `ibv_wc`. If it failed, only `id` and `status` are valid.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct WorkCompletion {
    pub id: u64,
    pub status: Status,
    pub opcode: u32,
    pub vendor_error: u32,
    /// For a receive: the bytes that arrived, a datagram's header included.
    pub length: u32,
    /// Big-endian; valid with [`Self::WITH_IMMEDIATE`].
    pub immediate: u32,
    pub queue_pair: u32,
    pub source_queue_pair: u32,
    pub flags: u32,
    pub pkey_index: u16,
    pub source_lid: u16,
    pub service_level: u8,
    pub path_bits: u8,
}

impl WorkCompletion {
    /// `IBV_WC_WITH_IMM`, in `flags`.
    pub const WITH_IMMEDIATE: u32 = 1 << 1;
    /// `IBV_WC_RECV_RDMA_WITH_IMM`, in `opcode`: a Write used the receive, but not its memory.
    pub const WRITE_NOTICE: u32 = 129;

    /// How much of a message of `length` bytes went into the receive's memory.
    #[inline]
    pub fn bytes_placed(&self, length: u32) -> usize {
        match self.opcode {
            Self::WRITE_NOTICE => 0,
            _ => length as usize,
        }
    }
}

/// The length of the routing header in front of each datagram received.
pub(crate) const DATAGRAM_HEADER: usize = 40;

/// What it takes to answer a datagram.
pub(crate) struct Sender {
    pub completion: WorkCompletion,
    pub header: [u8; DATAGRAM_HEADER],
}
