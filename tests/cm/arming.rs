//! Forces a message to land just before or just after an arm, on a real device.
//!
//! libibverbs arms through a pointer in the device's context, so a test can step in there.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use harness::{Result, Sleeper, assert_error, pair, skip};
use libloading::Library;
use rdma_cm::raw::ibv_cq;
use rdma_cm::{Config, Endpoint, Error, RemoteSlice, Spin};

use crate::fixtures::{MOMENT, expect};

harness::tests![
    a_message_that_lands_just_before_the_arm_is_returned,
    an_event_that_follows_its_message_is_an_empty_wake_up,
    at_most_one_event_is_left_after_500_waits,
    librdmacms_sequence_leaves_an_event_for_each_wait,
];

type Arm = unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int;

#[derive(Clone, Copy, PartialEq)]
enum Landing {
    BeforeArm,
    AfterArm,
}

static DEVICES_ARM: OnceLock<Arm> = OnceLock::new();

thread_local! {
    static TRAP: Cell<Option<(*mut ibv_cq, Landing)>> = const { Cell::new(None) };
    static SENDER: RefCell<Option<Endpoint>> = const { RefCell::new(None) };
}

/// Returns once a message is in the receiver's completion queue: a Read is answered after it.
fn land_message() {
    SENDER.with_borrow_mut(|sender| {
        let sender = sender.as_mut().unwrap();
        sender.send(b"timed").unwrap();
        sender
            .post_read(sender.alloc(0).unwrap(), RemoteSlice::new(0, 0, 0))
            .unwrap();
        sender.get_send_completion().unwrap();
    });
}

unsafe extern "C" fn arm_with_trap(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    if TRAP.get() == Some((cq, Landing::BeforeArm)) {
        land_message();
    }
    // SAFETY: the arguments are the caller's.
    let code = unsafe { DEVICES_ARM.get().unwrap()(cq, solicited_only) };
    if TRAP.get() == Some((cq, Landing::AfterArm)) {
        land_message();
    }
    code
}

/// A receiver that gets one message with each arm on this thread, and its completion queue.
fn trapped(landing: Landing) -> Result<(Endpoint, *mut ibv_cq)> {
    let (sender, receiver) = pair(&Config::default().spin(Spin::Never), 4, 64)?;
    let Some(cq) = receiver.raw().map(|raw| raw.recv_cq) else {
        return skip("the soft provider has no C objects");
    };
    // SAFETY: the queue and its context are alive, and no other thread is arming.
    let original = unsafe { (*(*cq).context).ops.req_notify_cq.replace(arm_with_trap) };
    DEVICES_ARM.get_or_init(|| original.unwrap());
    SENDER.set(Some(sender));
    TRAP.set(Some((cq, landing)));
    Ok((receiver, cq))
}

/// Ends the trap, and hands the sender over.
fn release() -> Endpoint {
    TRAP.set(None);
    SENDER.take().unwrap()
}

/// Empties the queue's channel, and counts what the kernel had in it.
fn events_left(cq: *mut ibv_cq) -> Result<u32> {
    type Get = unsafe extern "C" fn(*mut c_void, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    type Ack = unsafe extern "C" fn(*mut ibv_cq, u32);
    let (mut count, mut source, mut tag) = (0, ptr::null_mut(), ptr::null_mut());
    // SAFETY: the types are the header's. The queue is alive, and its channel does not block.
    unsafe {
        let library = Library::new("libibverbs.so.1")?;
        let get = library.get::<Get>(b"ibv_get_cq_event")?;
        while get((*cq).channel.cast(), &mut source, &mut tag) == 0 {
            count += 1;
        }
        library.get::<Ack>(b"ibv_ack_cq_events")?(cq, count);
    }
    Ok(count)
}

fn a_message_that_lands_just_before_the_arm_is_returned() -> Result<()> {
    let (mut receiver, _) = trapped(Landing::BeforeArm)?;
    expect(&mut receiver, b"timed")?;
    let stats = receiver.stats().recv;
    assert_eq!((stats.polls, stats.arms, stats.sleeps), (2, 1, 0));
    release();
    Ok(())
}

fn an_event_that_follows_its_message_is_an_empty_wake_up() -> Result<()> {
    let (mut receiver, _) = trapped(Landing::AfterArm)?;
    expect(&mut receiver, b"timed")?;
    let mut sender = release();
    assert_error!(
        receiver.get_recv_completion_timeout(10 * MOMENT),
        Error::TimedOut { .. }
    );
    let stats = receiver.stats().recv;
    assert_eq!((stats.events, stats.empty_wakeups, stats.arms), (1, 1, 2));

    let asleep = Sleeper::spawn(move || expect(&mut receiver, b"next"))?;
    sender.send(b"next")?;
    asleep.join()
}

fn at_most_one_event_is_left_after_500_waits() -> Result<()> {
    let (mut receiver, cq) = trapped(Landing::AfterArm)?;
    (0..500).try_for_each(|_| expect(&mut receiver, b"timed"))?;
    assert_eq!((receiver.stats().recv.arms, events_left(cq)?), (500, 1));
    release();
    Ok(())
}

/// The control for the test above: `rdma_get_recv_comp` polls, arms, polls and returns.
fn librdmacms_sequence_leaves_an_event_for_each_wait() -> Result<()> {
    let (mut receiver, cq) = trapped(Landing::AfterArm)?;
    for _ in 0..500 {
        assert!(receiver.try_get_recv_completion()?.is_none());
        // SAFETY: the queue is alive.
        assert_eq!(unsafe { arm_with_trap(cq, 0) }, 0);
        let message = receiver.try_get_recv_completion()?.expect("it has landed");
        receiver.post_recv(message.into_buffer())?;
    }
    assert_eq!(events_left(cq)?, 500);
    release();
    Ok(())
}
