//! Work requests in C's form. Segments and completions already have it.

use std::ffi::c_int;
use std::mem::offset_of;
use std::ptr;

use super::domain::Domain;
use super::ffi::error_number;
use super::route::Route;
use super::sys::{self, ibv_send_flags as flags, ibv_wr_opcode::*};
use crate::error::{Error, Result};
use crate::provider::{
    Operation, PostFailure, Posted, Remote, Segment, SendRequest, WorkCompletion,
};

macro_rules! assert_same_layout {
    ($ours:ty, $theirs:ty, $($our_field:ident = $their_field:ident),*) => {
        const _: () = {
            assert!(size_of::<$ours>() == size_of::<$theirs>());
            assert!(align_of::<$ours>() == align_of::<$theirs>());
            $(assert!(offset_of!($ours, $our_field) == offset_of!($theirs, $their_field));)*
        };
    };
}

assert_same_layout! { Segment, sys::ibv_sge, address = addr, length = length, key = lkey }
assert_same_layout! {
    WorkCompletion, sys::ibv_wc,
    id = wr_id, status = status, opcode = opcode, vendor_error = vendor_err, length = byte_len,
    immediate = imm_data_invalidated_rkey_union, queue_pair = qp_num, source_queue_pair = src_qp,
    flags = wc_flags, pkey_index = pkey_index, source_lid = slid, service_level = sl,
    path_bits = dlid_path_bits
}
const _: () = {
    assert!(WorkCompletion::WITH_IMMEDIATE == sys::ibv_wc_flags::IBV_WC_WITH_IMM.0);
    assert!(WorkCompletion::WRITE_NOTICE == sys::ibv_wc_opcode::IBV_WC_RECV_RDMA_WITH_IMM);
};

/// The result points into `segments`, of which only the last may be empty.
#[inline]
pub(super) fn receive(id: u64, segments: &[Segment], domain: &Domain) -> sys::ibv_recv_wr {
    // Some cards read a length of 0 as 2 GiB, and would let a message run over the buffer's
    // neighbours. siw does not, and refuses a receive with no segment.
    let leave_out = segments.last().is_some_and(|last| last.length == 0) && !domain.device.is_siw;
    sys::ibv_recv_wr {
        wr_id: id,
        next: ptr::null_mut(),
        sg_list: segments.as_ptr().cast_mut().cast(),
        num_sge: segments.len() as c_int - c_int::from(leave_out),
    }
}

/// Fills in a blank `wr`, which then points into the request's segments and route.
#[inline(always)]
pub(super) fn send(
    wr: &mut sys::ibv_send_wr,
    request: &SendRequest<'_>,
    domain: &Domain,
) -> Result<()> {
    wr.wr_id = request.id;
    wr.sg_list = request.segments.as_ptr().cast_mut().cast();
    wr.num_sge = request.segments.len() as c_int;
    wr.send_flags = (u32::from(request.signalled) * flags::IBV_SEND_SIGNALED.0)
        | (u32::from(request.solicited) * flags::IBV_SEND_SOLICITED.0)
        | (u32::from(request.inline) * flags::IBV_SEND_INLINE.0);
    wr.opcode = match request.operation {
        Operation::Send { immediate } => carry(wr, immediate, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM),
        Operation::SendTo { immediate, route } => {
            let route = Route::within(route, domain)?;
            wr.wr.ud.ah = route.ah.as_ptr();
            wr.wr.ud.remote_qpn = route.queue_pair;
            wr.wr.ud.remote_qkey = route.key;
            carry(wr, immediate, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM)
        }
        Operation::Write { immediate, to } => {
            aim(wr, to);
            carry(wr, immediate, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM)
        }
        Operation::Read { from } => {
            aim(wr, from);
            IBV_WR_RDMA_READ
        }
        Operation::CompareSwap { at, expected, new } => {
            aim_atomic(wr, at, expected, new);
            IBV_WR_ATOMIC_CMP_AND_SWP
        }
        Operation::FetchAdd { at, add } => {
            aim_atomic(wr, at, add, 0);
            IBV_WR_ATOMIC_FETCH_AND_ADD
        }
    };
    Ok(())
}

/// Adds the immediate data, if any, and picks the opcode to match.
#[inline]
fn carry(wr: &mut sys::ibv_send_wr, immediate: Option<u32>, without: u32, with: u32) -> u32 {
    let Some(immediate) = immediate else {
        return without;
    };
    wr.imm_data_invalidated_rkey_union.imm_data = immediate.to_be();
    with
}

#[inline]
fn aim(wr: &mut sys::ibv_send_wr, at: Remote) {
    wr.wr.rdma.remote_addr = at.address;
    wr.wr.rdma.rkey = at.key;
}

#[inline]
fn aim_atomic(wr: &mut sys::ibv_send_wr, at: Remote, compare_or_add: u64, swap: u64) {
    wr.wr.atomic.remote_addr = at.address;
    wr.wr.atomic.rkey = at.key;
    wr.wr.atomic.compare_add = compare_or_add;
    wr.wr.atomic.swap = swap;
}

/// Reads what a post returned. When only the doorbell's system call fails, rxe and siw name no
/// `refused` request, and it stays in their ring.
#[inline]
pub(super) fn posted<T>(step: &'static str, code: c_int, refused: *mut T) -> Posted {
    #[cold]
    #[inline(never)]
    fn failure(step: &'static str, code: c_int, queued: bool) -> Box<PostFailure> {
        let cause = error_number(code).expect_err("the code is not 0");
        let error = match cause.raw_os_error() {
            // siw says this while its socket is closing, and sends the event a moment later.
            Some(libc::ENOTCONN) => Error::Disconnected,
            _ => Error::os(step, cause),
        };
        Box::new(PostFailure { error, queued })
    }
    match code {
        0 => Ok(()),
        _ => Err(failure(step, code, refused.is_null())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_post_that_meets_a_closing_socket_reports_the_disconnect() {
        let failure = posted("post", libc::ENOTCONN, std::ptr::null_mut::<()>()).unwrap_err();
        assert!(matches!(failure.error, Error::Disconnected) && failure.queued);
    }
}
