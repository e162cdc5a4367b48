//! The C objects behind a connection, for what this crate does not wrap.
//!
//! With the `rdma-sys` feature these are that crate's types; without it, cast the pointers to
//! those of your own binding. A pointer is valid while the value that gave it lives.
//!
//! Querying and tuning are fine, as is making objects of your own in the protection domain.
//! Do not destroy these objects, post to them, poll or arm them, or read their events: this
//! crate counts every request and event, and frees memory by that count.

use std::ffi::c_void;
use std::ptr::NonNull;

pub use crate::provider::verbs::sys::{ibv_cq, ibv_mr, ibv_pd, ibv_qp, rdma_cm_id};

/// A connection's C objects, from [`Endpoint::raw`](crate::Endpoint::raw).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Handles {
    /// The connection's identifier.
    pub id: *mut rdma_cm_id,
    /// Its queue pair.
    pub qp: *mut ibv_qp,
    /// The send queue's completion queue.
    pub send_cq: *mut ibv_cq,
    /// The receive queue's completion queue.
    pub recv_cq: *mut ibv_cq,
    /// Its protection domain.
    pub pd: *mut ibv_pd,
}

pub(crate) fn typed<T>(pointer: NonNull<c_void>) -> *mut T {
    pointer.as_ptr().cast()
}
