//! Runs one suite against any provider.
//!
//! By default tests use the soft provider on loopback. Set `RDMA_TEST_ADDR` to the IP address of
//! an RDMA device, and optionally `RDMA_TEST_ADDR6` to its IPv6 address, to use that device.
//!
//! Each test has a process of its own. So a hang can be killed at its deadline, and a test can
//! fork, change limits and count descriptors without disturbing the others.

#![allow(clippy::missing_errors_doc)]

mod child;
mod network;
#[allow(unsafe_code)]
mod null_device;
mod runner;
mod target;
mod usage;
mod waiting;

pub use anyhow::Result;
pub use child::{Child, example, peer};
pub use network::{Network, Side};
pub use null_device::NullDevice;
pub use runner::{Module, Skip, alone, run, skip};
pub use target::{
    address, bind, connect_pair, device, ip, ip6, pair, pair_through, vacant_address,
};
pub use usage::Usage;
pub use waiting::{Sleeper, bounded, eventually, own_sleeps};

/// Lists a module's tests, each a `fn() -> Result<()>`, as `TESTS`.
///
/// A test has 60 s, unless a number of seconds follows its name. After `peers:` come the
/// functions that [`peer`] can run in another process, each a `fn(&[String]) -> Result<()>`.
///
/// ```text
/// harness::tests![quick, slow: 300; peers: echo_server];
/// ```
#[macro_export]
macro_rules! tests {
    ($($test:ident $(: $seconds:literal)?),* $(,)? $(; peers: $($peer:ident),* $(,)?)?) => {
        pub const TESTS: $crate::Module = $crate::Module {
            path: module_path!(),
            tests: &[$((stringify!($test), $test, [$($seconds,)? 60][0])),*],
            peers: &[$($((stringify!($peer), $peer)),*)?],
        };
    };
}

/// Asserts that `$result` is an error that matches `$pattern`, and gives the error's text.
#[macro_export]
macro_rules! assert_error {
    ($result:expr, $pattern:pat $(if $guard:expr)?) => {
        match $result {
            Err(error) => {
                let text = error.to_string();
                match error {
                    $pattern $(if $guard)? => text,
                    #[allow(unreachable_patterns)]
                    other => panic!("expected {}, got {other:?}", stringify!($pattern)),
                }
            }
            Ok(_) => panic!("expected {}, but it succeeded", stringify!($pattern)),
        }
    };
}

/// Compiles the code in the README and the docs.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/architecture.md")]
#[doc = include_str!("../../docs/guarantees.md")]
#[doc = include_str!("../../docs/performance.md")]
#[doc = include_str!("../../docs/porting.md")]
#[doc = include_str!("../../docs/providers.md")]
#[doc = include_str!("../../docs/troubleshooting.md")]
#[doc = include_str!("../../docs/waiting.md")]
#[doc = include_str!("../../docs/wire-format.md")]
struct Manual;
