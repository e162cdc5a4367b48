//! A conversation for each crate that goes through set-up, every kind of traffic, and teardown.
//!
//! Both sides say the same. Wrong data is a panic, since no failing call can excuse it.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::anyhow;
use harness::Result;
use rdma_cm::{
    Access, Canceller, Config, Connector, Domain, Endpoint, Interest, RemoteSlice, SendOptions,
    SharedReceiveQueue, Spin, Transport,
};
use rustix::event::{PollFd, PollFlags, poll};

/// Serves one client that has asked to connect.
pub type Session = Box<dyn FnOnce() -> Result<()>>;
/// Blocks for the next client.
pub type Acceptor = Box<dyn Fn() -> Result<Session> + Send>;

#[derive(Clone, Copy, Debug)]
pub enum Layer {
    Cm,
    /// As `Cm`, and the server has a shared receive queue.
    Shared,
    Datagram,
    Msg,
    /// As `Msg`, and the client is async.
    Tokio,
}

/// No timer may rescue a wait, and no spinning may make the number of calls endless.
pub fn strict(config: Config) -> Config {
    let config = config.spin(Spin::Never).keepalive(None);
    config.connect_timeout(Duration::MAX).linger(Duration::MAX)
}

/// For the peer of a client that fails. On InfiniBand and RoCE, the kernel can miss a withdrawal
/// that is right behind its request, and then only the accept's timeout finds that out.
pub fn strict_once_confirmed(config: Config) -> Config {
    match harness::device().map(|device| device.transport()) {
        Ok(Transport::Iwarp) => strict(config),
        _ => strict(config).connect_timeout(Duration::from_secs(10)),
    }
}

impl Layer {
    pub fn named(name: &str) -> Self {
        let layers = [
            Self::Cm,
            Self::Shared,
            Self::Datagram,
            Self::Msg,
            Self::Tokio,
        ];
        let found = (layers.into_iter()).find(|layer| format!("{layer:?}") == name);
        found.expect("no such layer")
    }

    pub fn call(self, address: SocketAddr) -> Result<()> {
        match self {
            Self::Datagram => {
                let config = strict(Config::default().datagram(true));
                let mut connector = Connector::resolve(address, &config)?;
                connector.post_recv(connector.alloc(8)?)?;
                let mut endpoint = connector.connect()?;
                endpoint.send(b"datagram")?;
                return_datagram(endpoint)
            }
            Self::Tokio => {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build();
                let runtime =
                    runtime.map_err(|error| anyhow!("cannot build a runtime: {error}"))?;
                runtime.block_on(exchange_messages_async(address))
            }
            Self::Cm | Self::Shared => {
                let mut connector = Connector::resolve(address, &strict(Config::default()))?;
                for _ in 0..RECEIVES {
                    connector.post_recv(connector.alloc(SIZE)?)?;
                }
                converse(connector.connect_with(b"hello")?)
            }
            Self::Msg => {
                let config = rdma_msg::Config::default().transport(strict);
                exchange_messages(rdma_msg::connect_with(address, &config)?)
            }
        }
    }

    /// `stop` ends only the wait for a client.
    pub fn listen(
        self,
        stop: &Canceller,
        strict: fn(Config) -> Config,
    ) -> Result<(SocketAddr, Acceptor)> {
        match self {
            Self::Datagram => {
                let listener = harness::bind(&strict(Config::default().datagram(true)))?;
                let address = listener.local_addr();
                let accept = move || {
                    let mut request = listener.get_request()?;
                    Ok(Box::new(move || {
                        request.post_recv(request.alloc(8)?)?;
                        // Nothing tells of a client that has failed, so no one waits for this.
                        let endpoint = request.accept()?;
                        std::thread::spawn(|| return_datagram(endpoint));
                        Ok(())
                    }) as Session)
                };
                Ok((address, Box::new(accept)))
            }
            Self::Cm | Self::Shared => {
                let listener = harness::bind(&strict(Config::default()).canceller(stop))?;
                let address = listener.local_addr();
                let accept = move || {
                    let mut request = listener.get_request()?;
                    Ok(Box::new(move || {
                        let mut config = strict(Config::default());
                        if let Self::Shared = self {
                            let domain = Domain::new(request.device())?;
                            config =
                                config.shared_receive_queue(&SharedReceiveQueue::new(&domain, 4)?);
                        }
                        request.configure(&config)?;
                        for _ in 0..RECEIVES {
                            request.post_recv(request.alloc(SIZE)?)?;
                        }
                        converse(request.accept_with(b"welcome")?)
                    }) as Session)
                };
                Ok((address, Box::new(accept)))
            }
            Self::Msg | Self::Tokio => {
                let config = rdma_msg::Config::default().transport(strict);
                let listener =
                    rdma_msg::Listener::bind_with(harness::address(), &config.canceller(stop))?;
                let address = listener.local_addr();
                let accept = move || {
                    let mut connection = listener.accept()?;
                    connection.set_canceller(None);
                    Ok(Box::new(move || exchange_messages(connection)) as Session)
                };
                Ok((address, Box::new(accept)))
            }
        }
    }
}

const RECEIVES: usize = 3;
const SIZE: usize = 2048;

/// This call is the test's own, and waking early does no harm.
fn sleep_on(fd: BorrowedFd<'_>) {
    let _ = poll(&mut [PollFd::from_borrowed_fd(fd, PollFlags::IN)], None);
}

fn converse(mut endpoint: Endpoint) -> Result<()> {
    let mut region = (endpoint.domain()).region(8, Access::READ | Access::WRITE)?;
    region.write_at(0, b"read")?;
    endpoint.send(&region.remote().to_bytes())?;
    let theirs = RemoteSlice::from_bytes(endpoint.get_recv_completion()?.data())?;

    endpoint.post_read(endpoint.alloc(4)?, theirs.slice(..4)?)?;
    let read = endpoint.get_send_completion()?;
    assert_eq!(read.data(), b"read");
    endpoint.post_write(read.into_buffer().unwrap(), theirs.slice(4..)?)?;
    endpoint.post_send(endpoint.domain().register(vec![7; SIZE])?)?;
    endpoint.flush()?;

    endpoint.as_fd()?;
    let message = loop {
        if let Some(message) = endpoint.try_get_recv_completion()? {
            break message;
        }
        if endpoint.prepare_to_wait_for(Interest::RECV)? {
            sleep_on(endpoint.as_fd()?);
        }
    };
    assert_eq!(message.data(), [7; SIZE]);
    assert_eq!(&region.revoke()?[..], b"readread");

    let (mut sender, mut receiver) = endpoint.split();
    sender.send(b"bye")?;
    assert_eq!(receiver.get_recv_completion()?.data(), b"bye");
    Ok(sender.disconnect()?)
}

fn return_datagram(mut endpoint: Endpoint) -> Result<()> {
    let datagram = endpoint.get_recv_completion()?;
    assert_eq!(datagram.data(), b"datagram");
    let route = endpoint.route_to_sender(&datagram)?;
    endpoint.post_send_with(datagram.into_buffer(), SendOptions::default().route(&route))?;
    Ok(endpoint.get_send_completion().map(drop)?)
}

async fn exchange_messages_async(address: SocketAddr) -> Result<()> {
    let config = rdma_msg::Config::default().transport(strict);
    let mut connection = rdma_msg::tokio::connect_with(address, &config).await?;
    for message in [&b"short"[..], &[7; 5000], b"bye"] {
        connection.send_slice(message).await?;
    }
    connection.finish().await?;
    for message in [&b"short"[..], &[7; 5000], b"bye"] {
        assert_eq!(connection.recv().await?.unwrap(), message);
    }
    assert_eq!(connection.recv().await?, None);
    Ok(connection.close().await?)
}

fn exchange_messages(mut connection: rdma_msg::Connection) -> Result<()> {
    // Longer than a new connection's receives, so that it takes more memory on the way.
    let long = vec![7; 5000];
    connection.feed("short")?;
    connection.send_slice(&long)?;
    assert_eq!(connection.recv()?.unwrap(), "short");
    assert_eq!(connection.recv()?.unwrap(), long);

    let (mut sender, mut receiver) = connection.split()?;
    sender.send("bye")?;
    sender.finish()?;
    assert_eq!(receiver.recv()?.unwrap(), "bye");
    assert_eq!(receiver.recv()?, None);
    Ok(sender.reunite(receiver).unwrap().close()?)
}
