//! Each system call of a provider fails in turn, which covers rdma-core's as well as our own.
//!
//! The outcome must be success with the right data, or an error that names the step and the
//! reason. The peer, in another process, must not be left waiting, a listener must go on serving,
//! and descriptors, threads and pinned memory must come back. Loading the libraries and opening the
//! devices, which a process does once, come before the first fault. `RUST_LOG=stress=info` with
//! `--nocapture` shows every outcome.

mod calls;
mod injector;
mod layers;
#[allow(unsafe_code)]
mod seccomp;
mod sweep;

use std::io::{self, Write};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Error, ensure};
use harness::{Child, Result, peer, skip};
use rdma_cm::{Canceller, Config, Domain, Provider};
use rdma_msg::Bytes;
use rdma_msg::serve::{Client, Handler};

use calls::DESTROY_QP;
use injector::{Fault, Injector};
use layers::{Layer, strict, strict_once_confirmed};
use sweep::sweep;

harness::tests![
    a_client_survives_each: 600,
    a_server_survives_each: 600,
    a_message_client_survives_each: 600,
    a_message_server_survives_each: 600,
    a_server_with_a_shared_receive_queue_survives_each: 600,
    a_datagram_client_survives_each: 600,
    an_async_client_survives_each: 600,
    serve_survives_each: 600,
    memory_is_leaked_if_its_queue_pair_cannot_be_destroyed;
    peers: peer_server, peer_client
];

fn a_client_survives_each() -> Result<()> {
    as_client(Layer::Cm)
}

fn a_server_survives_each() -> Result<()> {
    as_server(Layer::Cm)
}

fn a_message_client_survives_each() -> Result<()> {
    as_client(Layer::Msg)
}

fn a_message_server_survives_each() -> Result<()> {
    as_server(Layer::Msg)
}

fn a_server_with_a_shared_receive_queue_survives_each() -> Result<()> {
    match harness::device()?.capabilities().shared_receive_queues {
        true => as_server(Layer::Shared),
        false => skip("the device has no shared receive queues"),
    }
}

fn a_datagram_client_survives_each() -> Result<()> {
    match harness::device()?.capabilities().datagrams {
        true => as_client(Layer::Datagram),
        false => skip("the device has no datagrams"),
    }
}

fn an_async_client_survives_each() -> Result<()> {
    as_client(Layer::Tokio)
}

/// Echoes, and reports how its client ended.
struct Echo(mpsc::Sender<rdma_msg::Result<()>>);

impl Handler for Echo {
    fn on_message(&mut self, message: Bytes, client: &mut Client) -> rdma_msg::Result<()> {
        client.send(message)
    }

    fn on_close(&mut self, outcome: rdma_msg::Result<()>) {
        self.0.send(outcome).expect("it is collected");
    }
}

fn serve_survives_each() -> Result<()> {
    let mut client = Child::spawn(peer(peer_client)?.arg("Msg"))?;
    sweep(&[], |injector| {
        let (tell, outcomes) = mpsc::channel();
        let start = || {
            let (config, tell) = (rdma_msg::Config::default().transport(strict), tell.clone());
            let listen = move || rdma_msg::Listener::bind_with(harness::address(), &config);
            injector
                .spawn(move || listen()?.serve(1, move |_| Echo(tell.clone())))
                .recv()
        };
        let server = match start()? {
            Ok(server) => server,
            Err(error) => tell.send(Err(error)).map(|()| start())???,
        };
        ask(&mut client, server.local_addr())?;
        ensure!(injector.spawn(|| server.shutdown(Duration::MAX)).recv()?);
        Ok(Vec::from_iter(
            outcomes
                .try_iter()
                .filter_map(|outcome| Some(outcome.err()?.into())),
        ))
    })
}

fn ask(child: &mut Child, question: impl std::fmt::Display) -> Result<String> {
    let input = child.process.stdin.as_mut().context("no pipe")?;
    input.write_all(format!("{question}\n").as_bytes())?;
    child.line()
}

fn as_client(layer: Layer) -> Result<()> {
    let mut server = Child::spawn(peer(peer_server)?.arg(format!("{layer:?}")))?;
    let address = server.line()?.parse()?;
    // tokio itself panics if it cannot start a thread.
    let spared: &[_] = match layer {
        Layer::Tokio => &["clone", "clone3"],
        _ => &[],
    };
    sweep(spared, |injector| {
        let outcome = injector.spawn(move || layer.call(address)).recv()?;
        ask(&mut server, "idle?")?;
        Ok(Vec::from_iter(outcome.err()))
    })
}

/// Serves one client at a time, and answers each line once it is not serving any.
fn peer_server(arguments: &[String]) -> Result<()> {
    let (address, accept) =
        Layer::named(&arguments[0]).listen(&Canceller::new()?, strict_once_confirmed)?;
    println!("{address}");
    let serving = Arc::new(Mutex::new(()));
    let idle = serving.clone();
    thread::spawn(move || {
        loop {
            let session = accept().expect("the listener broke");
            let _serving = serving.lock();
            let _ = session();
        }
    });
    for _ in io::stdin().lines() {
        drop(idle.lock());
        println!("idle");
    }
    Ok(())
}

fn as_server(layer: Layer) -> Result<()> {
    let mut client = Child::spawn(peer(peer_client)?.arg(format!("{layer:?}")))?;
    sweep(&[], |injector| {
        let (stop, (tell, hear)) = (Canceller::new()?, mpsc::channel());
        let stopped = stop.clone();
        let server = injector.spawn(move || {
            let mut errors = Vec::new();
            let (address, accept) = layer.listen(&stopped, strict).or_else(|error| {
                errors.push(error);
                layer.listen(&stopped, strict)
            })?;
            tell.send(address)?;
            loop {
                match accept().and_then(|session| session()) {
                    Err(error) if is_cancellation(&error) => return Result::<_>::Ok(errors),
                    outcome => errors.extend(outcome.err()),
                }
            }
        });
        if let Ok(address) = hear.recv() {
            ask(&mut client, address)?;
        }
        stop.cancel();
        server.recv()?
    })
}

fn is_cancellation(error: &Error) -> bool {
    matches!(error.downcast_ref(), Some(rdma_cm::Error::Cancelled))
        || matches!(error.downcast_ref(), Some(rdma_msg::Error::Cancelled))
}

/// Calls each address that it is given. One fault can spoil only one conversation.
fn peer_client(arguments: &[String]) -> Result<()> {
    let layer = Layer::named(&arguments[0]);
    for line in io::stdin().lines() {
        let address = line?.parse()?;
        let outcome = layer.call(address).or_else(|error| {
            eprintln!("the client's first try: {error}");
            layer.call(address)
        });
        outcome.context("the listener no longer serves")?;
        println!("served");
    }
    Ok(())
}

fn memory_is_leaked_if_its_queue_pair_cannot_be_destroyed() -> Result<()> {
    let device = harness::device()?;
    if device.provider() == Provider::Soft {
        return skip("the soft provider's queues take no system call to destroy");
    }
    let injector = Injector::start()?;
    let pinned_after = |fault| {
        // In a shared domain the registration lives on, so nothing else stops the device.
        let domain = Domain::new(&device)?;
        let (client, server) = harness::pair(&Config::default().domain(&domain), 1, 4096)?;
        injector.arm(fault);
        injector.spawn(move || drop(client)).recv()?;
        drop(server);
        domain.trim();
        Result::<_>::Ok(domain.pinned_bytes())
    };
    ensure!(pinned_after(None)? == 0);
    let mut calls = injector.arm(None).seen.into_keys();
    let call = (calls.find(|call| call.name == DESTROY_QP)).context("it was never destroyed")?;
    let pinned = pinned_after(Some(Fault { call, after: 0 }))?;
    ensure!(pinned >= 4096, "the posted receive went back to the pool");
    Ok(())
}
