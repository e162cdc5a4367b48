//! The C objects behind a connection, and a device error that only they can bring about.

use std::ffi::c_int;

use anyhow::Context;
use harness::{Result, assert_error, bind, connect_pair, device, pair, skip};
use rdma_cm::{Access, Config, Error, Provider};
// With the feature, this file compiles only if the handles have rdma-sys's types.
#[cfg(not(feature = "rdma-sys"))]
use rdma_cm::raw::{ibv_cq, ibv_mr, ibv_qp, rdma_cm_id};
#[cfg(feature = "rdma-sys")]
use rdma_sys::{ibv_cq, ibv_mr, ibv_qp, rdma_cm_id};

use crate::fixtures::{await_end, deliver};

harness::tests![
    the_handles_are_the_connections_own,
    the_soft_provider_has_no_handles,
    an_asynchronous_error_ends_only_the_connection_that_it_concerns,
];

fn the_handles_are_the_connections_own() -> Result<()> {
    if device()?.provider() == Provider::Soft {
        return skip("the soft provider has no C objects");
    }
    let (client, _server) = pair(&Config::default(), 0, 0)?;
    let raw = client.raw().context("no handles")?;
    // SAFETY: the endpoint is alive, and no call on it is under way.
    let (id, qp): (&rdma_cm_id, &ibv_qp) = unsafe { (&*raw.id, &*raw.qp) };
    assert_eq!((id.qp, qp.pd), (raw.qp, raw.pd));
    assert_eq!((qp.send_cq, qp.recv_cq), (raw.send_cq, raw.recv_cq));
    assert_eq!(Some(qp.qp_num), client.queue_pair_number());
    assert_eq!(client.domain().raw(), Some(raw.pd));

    let region = client.domain().region(100, Access::READ)?;
    let buffer = client.alloc(100)?;
    let shared = client.domain().register(vec![0; 100])?;
    for (mr, address) in [
        (region.raw(), region.remote().address() as usize),
        (buffer.raw(), buffer.as_ptr().addr()),
        (shared.raw(), shared.as_ptr().addr()),
    ] {
        // SAFETY: what it came from is alive.
        let mr: &ibv_mr = unsafe { &*mr.context("no ibv_mr")? };
        assert_eq!(mr.pd, raw.pd);
        assert!(mr.addr.addr() <= address && address + 100 <= mr.addr.addr() + mr.length);
    }
    Ok(())
}

fn the_soft_provider_has_no_handles() -> Result<()> {
    let (client, _server) = pair(&Config::default().provider(Provider::Soft), 0, 0)?;
    assert!(client.raw().is_none() && client.queue_pair_number().is_none());
    assert!(client.domain().raw().is_none() && client.alloc(1)?.raw().is_none());
    Ok(())
}

/// A send queue's completion queue that overruns drops completions, and says so only in an event.
fn an_asynchronous_error_ends_only_the_connection_that_it_concerns() -> Result<()> {
    let listener = bind(&Config::default())?;
    let connect = || connect_pair(&listener, &Config::default(), |_| Ok(()), |_| Ok(()));
    let (mut victim, mut its_server) = connect()?;
    let (mut bystander, mut server) = connect()?;
    let Some(raw) = victim.raw() else {
        return skip("the soft provider has no asynchronous events");
    };
    type Resize = unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int;
    // SAFETY: the library is already loaded, this is the function's type, and the queue is idle.
    let refused = unsafe {
        let library = libloading::Library::new("libibverbs.so.1")?;
        library.get::<Resize>(b"ibv_resize_cq")?(raw.send_cq, 1) != 0
    };
    // SAFETY: the endpoint is alive.
    let size = unsafe { (*raw.send_cq).cqe };
    if refused || size > 100 {
        return skip("the device cannot shrink a completion queue, so none can overrun");
    }

    let region = its_server.domain().region(1, Access::WRITE)?;
    for _ in 0..=size {
        victim.post_write(victim.alloc(0)?, region.remote())?;
    }
    victim.post_recv(victim.alloc(1)?)?;
    let text = assert_error!(victim.get_recv_completion(), Error::Device(_));
    assert!(text.contains("IBV_EVENT_CQ_ERR"), "{text}");
    assert!(matches!(await_end(&mut victim), Error::Device(_)));
    assert!(matches!(await_end(&mut its_server), Error::Disconnected));
    deliver(&mut bystander, &mut server)?;
    deliver(&mut server, &mut bystander)
}
