//! C's conventions in Rust's terms: one helper for each way of reporting a failure.

use std::ffi::c_int;
use std::io;
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use super::sys::ibv_send_wr;

/// A pointer to an object of rdma-core, which locks its objects itself.
#[derive(Debug)]
pub(super) struct Handle<T>(NonNull<T>);

// SAFETY: rdma-core's objects belong to no thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: libibverbs is thread-safe. librdmacm's calls on one id are ordered by their callers.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    #[inline]
    pub(super) fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub(super) fn erased(&self) -> NonNull<std::ffi::c_void> {
        self.0.cast()
    }
}

/// For calls that return null and set `errno`.
pub(super) fn non_null<T>(pointer: *mut T) -> io::Result<Handle<T>> {
    NonNull::new(pointer)
        .map(Handle)
        .ok_or_else(io::Error::last_os_error)
}

/// For calls that return -1 and set `errno`: all of librdmacm, and reading events.
pub(super) fn minus_one(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// For calls that return the error number, as most of libibverbs does. Some drivers negate it,
/// or pass on a system call's -1.
#[inline]
pub(super) fn error_number(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.saturating_abs())),
    }
}

/// For a non-blocking read: whether it found something.
pub(super) fn found(result: io::Result<()>) -> io::Result<bool> {
    match result {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
        Err(error) => Err(error),
    }
}

/// For `ibv_destroy_*` and its like: whether the object is gone from the library too.
///
/// `EIO` says that the kernel destroyed it when its device was unplugged.
pub(super) fn destroyed(what: &str, code: c_int) -> bool {
    let result = error_number(code);
    match &result {
        Err(error) if error.raw_os_error() != Some(libc::EIO) => {
            log::warn!("cannot destroy {what}: {error}");
        }
        _ => {}
    }
    result.is_ok()
}

pub(super) fn set_nonblocking(fd: BorrowedFd<'_>) -> io::Result<()> {
    Ok(rustix::io::ioctl_fionbio(fd, true)?)
}

/// A request that is zeroed up to its unions. As in `rdma_post_send`, those stay unset unless the
/// opcode uses them.
#[inline(always)]
pub(super) fn blank_send(wr: &mut MaybeUninit<ibv_send_wr>) -> &mut ibv_send_wr {
    let before_unions = offset_of!(ibv_send_wr, imm_data_invalidated_rkey_union);
    // SAFETY: the fields before are integers and raw pointers, and a union may be unset.
    unsafe {
        wr.as_mut_ptr().cast::<u8>().write_bytes(0, before_unions);
        wr.assume_init_mut()
    }
}

/// A C struct for which all zeros is a value: integers, pointers and unions of them.
pub(super) trait Zeroed: Sized {
    fn zeroed() -> Self;
}

macro_rules! zeroed {
    ($($type:ident),*) => {$(
        impl Zeroed for super::sys::$type {
            #[inline]
            fn zeroed() -> Self {
                // SAFETY: the type holds only integers and raw pointers.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}

zeroed!(
    ibv_ah_attr,
    ibv_device_attr,
    ibv_port_attr,
    ibv_qp_attr,
    ibv_qp_init_attr,
    ibv_send_wr,
    ibv_srq_init_attr,
    rdma_conn_param
);
