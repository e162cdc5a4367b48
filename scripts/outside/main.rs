//! A user's program, which `scripts/check-packages` builds in a new crate outside the checkout.

use std::thread;

use rdma_cm::{BufMut, Config, Connector, Listener, Provider};

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

const ROUNDS: u32 = 100;

fn main() -> Result {
    ping_pong()?;
    echo()?;
    if std::env::args().any(|flag| flag == "--without-rdma-core") {
        verbs_names_the_missing_library();
    }
    Ok(())
}

fn ping_pong() -> Result {
    let config = Config::default();
    let listener = Listener::bind("127.0.0.1:0", &config)?;
    let address = listener.local_addr();
    let server = thread::spawn(move || {
        let mut request = listener.get_request()?;
        for _ in 0..2 {
            request.post_recv(request.alloc(64)?)?;
        }
        let mut endpoint = request.accept()?;
        for _ in 0..ROUNDS {
            let ping = endpoint.get_recv_completion()?;
            endpoint.send(ping.data())?;
            endpoint.post_recv(ping.into_buffer())?;
        }
        endpoint.disconnect()
    });

    let mut endpoint = Connector::resolve(address, &config)?.connect()?;
    for round in 0..ROUNDS {
        endpoint.post_recv(endpoint.alloc(64)?)?;
        let mut ping = endpoint.alloc(64)?;
        ping.put_u32(round);
        endpoint.post_send(ping)?;
        endpoint.get_send_completion()?;
        assert_eq!(endpoint.get_recv_completion()?.data(), round.to_be_bytes());
    }
    server.join().expect("the server panicked")?;
    println!("ping-pong: {ROUNDS} round trips on {}", endpoint.device());
    Ok(())
}

fn echo() -> Result {
    let listener = rdma_msg::Listener::bind("127.0.0.1:0")?;
    let address = listener.local_addr();
    let server = thread::spawn(move || {
        let mut connection = listener.accept()?;
        while let Some(message) = connection.recv()? {
            connection.send(message)?;
        }
        connection.close()
    });

    let mut connection = rdma_msg::connect(address)?;
    let sizes = [0, 64, 1 << 20];
    for size in sizes {
        let message: rdma_msg::Bytes = (0..251).cycle().take(size).collect();
        connection.send(message.clone())?;
        assert!(connection.recv()? == Some(message), "{size} bytes changed");
    }
    connection.finish()?;
    assert_eq!(connection.recv()?, None);
    server.join().expect("the server panicked")?;
    println!("echo: messages of {sizes:?} bytes came back");
    Ok(())
}

fn verbs_names_the_missing_library() {
    let verbs = Config::default().provider(Provider::Verbs);
    match Listener::bind("127.0.0.1:0", &verbs) {
        Err(error @ rdma_cm::Error::NoLibrary(_)) => println!("verbs, as expected: {error}"),
        other => panic!("expected the libraries to be missing, got {other:?}"),
    }
}
