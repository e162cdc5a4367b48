//! Calls that fail just as the peer leaves. The driver's function is replaced to bring that about.

#![allow(
    clippy::missing_transmute_annotations,
    reason = "the C types have no public name"
)]

use std::ffi::{c_int, c_void};
use std::io::ErrorKind;
use std::mem::transmute;
use std::os::fd::BorrowedFd;
use std::sync::{Mutex, OnceLock};

use harness::{Result, assert_error, pair, skip};
use rdma_cm::raw::Handles;
use rdma_cm::{Config, Endpoint, Error, Spin};
use rustix::event::{PollFd, PollFlags, poll};

use crate::fixtures::expect;

harness::tests![
    a_send_that_is_answered_before_its_doorbell_succeeds,
    a_want_of_memory_is_not_blamed_on_the_peer,
];

type Post = extern "C" fn(*mut c_void, *mut c_void, *mut c_void) -> c_int;

static REAL_POST: OnceLock<Post> = OnceLock::new();
/// What the peer does during the call. The call then waits for our event of its leaving.
static MEANWHILE: Mutex<Option<Box<dyn FnOnce() + Send>>> = Mutex::new(None);

fn overtaken_by(peer: fn(Endpoint) -> Result<()>) -> Result<(Endpoint, Handles)> {
    let (client, server) = pair(&Config::default().spin(Spin::Never), 2, 64)?;
    let Some(raw) = client.raw() else {
        return skip("the soft provider has no driver");
    };
    // SAFETY: the test keeps the endpoint, and so its channel, until the call has returned.
    let events = unsafe { BorrowedFd::borrow_raw((*(*raw.id).channel).fd) };
    *MEANWHILE.lock().unwrap() = Some(Box::new(move || {
        peer(server).unwrap();
        poll(&mut [PollFd::new(&events, PollFlags::IN)], None).unwrap();
    }));
    Ok((client, raw))
}

/// Fails the first call with `errno`, once the peer has left.
fn fail_once(errno: c_int) -> c_int {
    let meanwhile = MEANWHILE.lock().unwrap().take();
    meanwhile.map(|job| job()).map_or(0, |()| errno)
}

/// siw's transmit thread can find a request in the ring, and the doorbell then finds no connection.
fn a_send_that_is_answered_before_its_doorbell_succeeds() -> Result<()> {
    extern "C" fn post(qp: *mut c_void, request: *mut c_void, refused: *mut c_void) -> c_int {
        match REAL_POST.get().unwrap()(qp, request, refused) {
            0 => fail_once(libc::ENOTCONN),
            code => code,
        }
    }
    let (mut client, raw) = overtaken_by(|mut server| {
        expect(&mut server, b"question")?;
        Ok(server.send(b"answer")?)
    })?;
    // SAFETY: the endpoint keeps its context alive, and the two functions have the same type.
    unsafe {
        let ops = &mut (*(*raw.qp).context).ops;
        REAL_POST.get_or_init(|| transmute(ops.post_send));
        ops.post_send = transmute(post as *const ());
    }
    client.send(b"question")?;
    expect(&mut client, b"answer")?;
    assert_error!(client.send(b"more"), Error::Disconnected);
    Ok(())
}

fn a_want_of_memory_is_not_blamed_on_the_peer() -> Result<()> {
    extern "C" fn arm(_: *mut c_void, _: c_int) -> c_int {
        fail_once(libc::ENOMEM)
    }
    let (mut client, raw) = overtaken_by(|mut server| Ok(server.disconnect()?))?;
    // SAFETY: the endpoint keeps its context alive, and this is the function's type.
    unsafe { (*(*raw.qp).context).ops.req_notify_cq = transmute(arm as *const ()) };
    let error = client.get_recv_completion().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
    Ok(())
}
