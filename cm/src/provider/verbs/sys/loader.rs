//! Finds the libraries' functions at run time.
//!
//! Each function here has the contract of its C namesake, and needs [`load`] to have succeeded.

use std::ffi::c_int;
use std::sync::OnceLock;

use libloading::Library;

use super::types::*;
use crate::error::{Error, Result};

static TABLE: OnceLock<Table> = OnceLock::new();

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Table {
            $($name: unsafe extern "C" fn($($type),*) $(-> $result)?,)*
            _library: libloading::Library,
        }

        impl Table {
            pub(super) fn new(library: libloading::Library) -> Result<Self, libloading::Error> {
                Ok(Self {
                    // SAFETY: the type is the header's, and the table keeps the library open.
                    $($name: *unsafe { library.get(stringify!($name).as_bytes()) }?,)*
                    _library: library,
                })
            }
        }

        $(pub unsafe fn $name($($argument: $type),*) $(-> $result)? {
            let table = super::TABLE.get().expect("the libraries are loaded before any call");
            // SAFETY: the caller keeps the C function's contract.
            unsafe { (table.$name)($($argument),*) }
        })*
    };
}

#[path = "functions.rs"]
mod functions;

use functions::Table;
pub use functions::*;

/// Loads the libraries, once. After a failure it may be called again.
pub fn load() -> Result<()> {
    if TABLE.get().is_none() {
        // A look-up in librdmacm also searches libibverbs.so.1, on which it depends.
        // SAFETY: the initialisers of rdma-core ask nothing of the program that loads it.
        let table = unsafe { Library::new("librdmacm.so.1") }
            .and_then(Table::new)
            .map_err(|error| Error::NoLibrary(error.to_string().into()))?;
        TABLE.get_or_init(|| table);
    }
    Ok(())
}

/// The header's inline functions: each calls the driver through the object's context.
macro_rules! inlines {
    ($(fn $name:ident($object:ident: $kind:ty, $($argument:ident: $type:ty),*) = $op:ident;)*) => {$(
        #[inline]
        pub unsafe fn $name($object: $kind, $($argument: $type),*) -> c_int {
            // SAFETY: the caller passes a live object. libibverbs fills every slot of `ops`,
            // with a function that fails where the driver has none.
            unsafe { (*(*$object).context).ops.$op.unwrap_unchecked()($object, $($argument),*) }
        }
    )*};
}

inlines! {
    fn ibv_poll_cq(cq: *mut ibv_cq, count: c_int, wc: *mut ibv_wc) = poll_cq;
    fn ibv_req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) = req_notify_cq;
    fn ibv_post_send(qp: *mut ibv_qp, wr: *mut ibv_send_wr, bad: *mut *mut ibv_send_wr) = post_send;
    fn ibv_post_recv(qp: *mut ibv_qp, wr: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr) = post_recv;
    fn ibv_post_srq_recv(srq: *mut ibv_srq, wr: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr) = post_srq_recv;
}
