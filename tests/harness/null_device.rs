//! A device that does nothing, so that what is left of a call is our own work.

#![allow(
    clippy::missing_transmute_annotations,
    reason = "the C types have no public name"
)]

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::Relaxed};

use rdma_cm::Endpoint;
use rdma_cm::raw::{Handles, ibv_cq};

use crate::{Result, skip};

/// The `wr_id`s that are due to complete. Only one thread uses it.
struct Due {
    ids: [AtomicU64; 256],
    added: AtomicUsize,
    taken: AtomicUsize,
}

impl Due {
    fn add(&self, id: u64) {
        let added = self.added.load(Relaxed);
        self.ids[added % 256].store(id, Relaxed);
        self.added.store(added + 1, Relaxed);
    }

    fn take(&self) -> Option<u64> {
        let taken =
            Some(self.taken.load(Relaxed)).filter(|&taken| taken < self.added.load(Relaxed))?;
        self.taken.store(taken + 1, Relaxed);
        Some(self.ids[taken % 256].load(Relaxed))
    }
}

/// The send queue's, then the receive queue's.
static DUE: [Due; 2] = [const {
    Due {
        ids: [const { AtomicU64::new(0) }; 256],
        added: AtomicUsize::new(0),
        taken: AtomicUsize::new(0),
    }
}; 2];
static RECV_CQ: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

/// The start of `ibv_send_wr`, with room for the rest.
#[derive(Default)]
#[repr(C)]
struct Request {
    id: u64,
    next: usize,
    segments: usize,
    count: c_int,
    opcode: c_int,
    flags: u32,
    rest: [u32; 23],
}

const SIGNALLED: u32 = 2;
/// `ibv_wc`: the `wr_id` comes first, and zeros mean success.
type Completion = [u64; 6];
/// `ibv_recv_wr`: the `wr_id`, the next request, the segments and their number.
type Receive = [u64; 4];
type PostSend = extern "C" fn(*mut c_void, &Request, *mut c_void) -> c_int;
type PostRecv = extern "C" fn(*mut c_void, &Receive, *mut c_void) -> c_int;
type Poll = extern "C" fn(*mut c_void, c_int, &mut Completion) -> c_int;

extern "C" fn post_send(_: *mut c_void, request: &Request, _: *mut c_void) -> c_int {
    if request.flags & SIGNALLED != 0 {
        DUE[0].add(request.id);
    }
    0
}

extern "C" fn post_recv(_: *mut c_void, [id, ..]: &Receive, _: *mut c_void) -> c_int {
    DUE[1].add(*id);
    0
}

extern "C" fn poll(cq: *mut c_void, _: c_int, completion: &mut Completion) -> c_int {
    match DUE[usize::from(cq == RECV_CQ.load(Relaxed))].take() {
        None => 0,
        Some(id) => {
            *completion = [id, 0, 0, 0, 0, 0];
            1
        }
    }
}

/// Replaces the data path of an endpoint's device, for the whole process: each post completes at
/// once, and moves no bytes.
#[derive(Debug)]
pub struct NullDevice(Handles);

impl NullDevice {
    /// The test is skipped on the soft provider, whose data path is all system calls.
    pub fn replace(endpoint: &Endpoint) -> Result<Self> {
        let Some(handles) = endpoint.raw() else {
            return skip("the soft provider has no verbs data path");
        };
        RECV_CQ.store(handles.recv_cq.cast(), Relaxed);
        // SAFETY: the endpoint keeps its context alive, and each function takes the same
        // pointers as the one that it replaces.
        unsafe {
            let ops = &mut (*(*handles.qp).context).ops;
            ops.post_send = transmute(post_send as *const ());
            ops.post_recv = transmute(post_recv as *const ());
            ops.poll_cq = transmute(poll as *const ());
        }
        Ok(Self(handles))
    }

    /// What a C program does for a send: fill in a request, and post it.
    #[inline]
    pub fn post_send(&self, id: u64) {
        let (segment, mut bad, qp) = ([0u64, 64], 0usize, self.0.qp);
        let request = Request {
            id,
            segments: segment.as_ptr().expose_provenance(),
            count: 1,
            flags: SIGNALLED,
            ..Request::default()
        };
        // SAFETY: this is the function that `replace` put there, and its endpoint is alive.
        let post = unsafe { transmute::<_, PostSend>((*(*qp).context).ops.post_send) };
        assert!(post(qp.cast(), &request, (&raw mut bad).cast()) == 0);
    }

    /// The same for a receive.
    #[inline]
    pub fn post_recv(&self, id: u64) {
        let (segment, mut bad, qp) = ([0u64, 64], 0usize, self.0.qp);
        let request = [id, 0, segment.as_ptr().expose_provenance() as u64, 1];
        // SAFETY: as in `post_send`.
        let post = unsafe { transmute::<_, PostRecv>((*(*qp).context).ops.post_recv) };
        assert!(post(qp.cast(), &request, (&raw mut bad).cast()) == 0);
    }

    /// What a C program does for the completion of send `id`.
    #[inline]
    pub fn poll_send(&self, id: u64) {
        Self::poll(self.0.send_cq, id);
    }

    /// The same for a receive.
    #[inline]
    pub fn poll_recv(&self, id: u64) {
        Self::poll(self.0.recv_cq, id);
    }

    #[inline]
    fn poll(cq: *mut ibv_cq, id: u64) {
        let mut completion = Completion::default();
        // SAFETY: as in `post_send`.
        let poll = unsafe { transmute::<_, Poll>((*(*cq).context).ops.poll_cq) };
        assert!(poll(cq.cast(), 1, &mut completion) == 1);
        assert!(completion[0] == id);
    }
}
