//! An echo server inside someone else's event loop, here mio's.
//!
//! The whole recipe is in `serve_client`: collect what is ready, and go back to the loop only once
//! `prepare_to_wait` allows it. The loop needs no timeout.
//!
//! With no `--listen` it runs a few clients against itself, and exits.

mod common;

use std::collections::HashMap;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::process::ExitCode;
use std::thread;

use anyhow::{Result, ensure};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rdma_cm::{Config, ConnectRequest, Connector, Endpoint, Error, Listener};

#[derive(clap::Parser)]
#[command(name = "mio_echo", about = "Echoes messages from a mio event loop")]
struct Args {
    /// Serve at this address, such as 0.0.0.0:7471
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
}

const MESSAGE_SIZE: usize = 4096;
/// The messages that a client may have unanswered.
const WINDOW: usize = 8;
const LISTENER: Token = Token(0);

fn main() -> ExitCode {
    common::run(|args: Args| {
        let config = Config::default();
        if let Some(address) = &args.listen {
            let listener = Listener::bind(address, &config)?;
            eprintln!("listening at {}", listener.local_addr());
            return serve(&listener);
        }
        let listener = Listener::bind(common::local_address()?, &config)?;
        let address = listener.local_addr();
        thread::spawn(move || serve(&listener));
        let clients = [(); 4].map(|()| thread::spawn(move || check_echoes(address, 100)));
        for client in clients {
            client.join().expect("a client panicked")?;
        }
        println!("4 clients got all their messages back");
        Ok(())
    })
}

fn serve(listener: &Listener) -> Result<()> {
    let mut poll = Poll::new()?;
    let watch = |poll: &Poll, fd, token| {
        (poll.registry()).register(&mut SourceFd(&fd), token, Interest::READABLE)
    };
    watch(&poll, listener.as_raw_fd(), LISTENER)?;
    let (mut clients, mut tokens) = (HashMap::new(), (1..).map(Token));
    let mut events = Events::with_capacity(64);
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            outcome => outcome?,
        }
        let mut ready: Vec<Token> = events.iter().map(|event| event.token()).collect();
        while ready.contains(&LISTENER)
            && let Some(request) = listener.try_get_request()?
        {
            let token = tokens.next().expect("tokens do not run out");
            let added = accept(request).and_then(|endpoint| {
                watch(&poll, endpoint.as_fd()?.as_raw_fd(), token)?;
                Ok(clients.insert(token, endpoint))
            });
            match added {
                // A descriptor says nothing before the first `prepare_to_wait`.
                Ok(_) => ready.push(token),
                Err(error) => eprintln!("turned a client away: {error}"),
            }
        }
        for token in ready {
            if let Some(endpoint) = clients.get_mut(&token)
                && let Err(error) = serve_client(endpoint)
            {
                if !matches!(error, Error::Disconnected) {
                    eprintln!("{}: {error}", endpoint.peer_addr());
                }
                // A plain drop could block while the last sends finish.
                endpoint.abort();
                clients.remove(&token);
            }
        }
    }
}

fn accept(mut request: ConnectRequest) -> Result<Endpoint> {
    // As many again, since a buffer is posted anew only once its echo has completed.
    for _ in 0..2 * WINDOW {
        request.post_recv(request.alloc(MESSAGE_SIZE)?)?;
    }
    Ok(request.accept_nowait(&[])?)
}

fn serve_client(endpoint: &mut Endpoint) -> rdma_cm::Result<()> {
    while !endpoint.prepare_to_wait()? {
        while let Some(sent) = endpoint.try_get_send_completion()? {
            endpoint.post_recv(sent.into_buffer().expect("a buffer was posted"))?;
        }
        while let Some(message) = endpoint.try_get_recv_completion()? {
            endpoint.post_send(message.into_buffer())?;
        }
    }
    Ok(())
}

fn check_echoes(address: SocketAddr, rounds: usize) -> Result<()> {
    let mut connector = Connector::resolve(address, &Config::default())?;
    for _ in 0..WINDOW {
        connector.post_recv(connector.alloc(MESSAGE_SIZE)?)?;
    }
    let mut endpoint = connector.connect()?;
    for round in 0..rounds {
        let messages = (0..WINDOW).map(|index| format!("message {index} of round {round}"));
        for message in messages.clone() {
            endpoint.send(message.as_bytes())?;
        }
        for message in messages {
            let echo = endpoint.get_recv_completion()?;
            ensure!(
                echo.data() == message.as_bytes(),
                "{message} came back changed"
            );
            endpoint.post_recv(echo.into_buffer())?;
        }
    }
    Ok(endpoint.disconnect()?)
}
