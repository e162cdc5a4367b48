//! librdmacm and libibverbs, under their C names.
//!
//! There are two bodies with the same names. One is the rdma-sys crate. The default loads the
//! libraries at run time, so that a program builds and starts on a host that lacks them.

#![allow(non_camel_case_types)]

#[cfg(not(feature = "rdma-sys"))]
mod loader;
#[cfg(test)]
mod tests;
#[cfg(any(test, not(feature = "rdma-sys")))]
#[allow(dead_code, missing_docs, missing_debug_implementations)]
mod types;

use std::ffi::c_int;

#[cfg(feature = "rdma-sys")]
pub use rdma_sys::*;
#[cfg(not(feature = "rdma-sys"))]
pub use {loader::*, types::*};

/// The libraries are linked, so there is nothing to load.
#[cfg(feature = "rdma-sys")]
pub fn load() -> crate::error::Result<()> {
    Ok(())
}

// Macros and members of unnamed enums, which rdma-sys leaves out.
pub const IBV_LINK_LAYER_ETHERNET: u8 = 2;
pub const RDMA_OPTION_ID: c_int = 0;
pub const RDMA_OPTION_ID_TOS: c_int = 0;
pub const RDMA_OPTION_ID_AFONLY: c_int = 2;
pub const RDMA_OPTION_ID_ACK_TIMEOUT: c_int = 3;
pub const RDMA_UDP_QKEY: u32 = 0x0123_4567;
