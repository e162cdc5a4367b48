//! rdma-cm's async forms.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Barrier};
use std::time::Duration;
use std::{io, option};

use harness::{Child, Result, assert_error, peer};
use rdma_cm::tokio::{Connector, Endpoint, Listener, ToOwnedAddrs};
use rdma_cm::{Config, Error, Interest};

use crate::despite_drops;
use crate::support::{RECEIVES, SIZE, dropped_after, expect, on_one_thread};

harness::tests![
    both_ends_connect_and_talk_on_one_thread,
    dropped_futures_lose_and_repeat_nothing,
    dropped_waits_for_a_request_lose_no_client,
    tasks_share_a_listener,
    a_dropped_connect_gives_up,
    a_slow_name_look_up_leaves_the_runtime_free,
    halves_wait_in_two_tasks_and_both_see_the_end,
    a_wait_that_could_never_end_is_an_error,
    last_messages_survive_a_drop_and_the_end_of_the_process,
    outside_a_runtime_is_an_error;
    peers: send_and_exit,
];

async fn connect(address: SocketAddr, config: &Config) -> Result<Endpoint> {
    let mut connector = Connector::resolve(address, config).await?;
    for _ in 0..RECEIVES {
        connector.post_recv(connector.alloc(SIZE)?)?;
    }
    Ok(connector.connect_with(b"client").await?)
}

async fn accept(listener: &Listener) -> Result<Endpoint> {
    let mut request = listener.get_request().await?;
    for _ in 0..RECEIVES {
        request.post_recv(request.alloc(SIZE)?)?;
    }
    Ok(request.accept_with(b"server").await?)
}

async fn pair(config: &Config) -> Result<(Endpoint, Endpoint)> {
    let listener = Listener::bind(harness::address(), config).await?;
    tokio::try_join!(connect(listener.local_addr(), config), accept(&listener))
}

fn both_ends_connect_and_talk_on_one_thread() -> Result<()> {
    on_one_thread(async {
        let (mut client, mut server) = pair(&Config::default()).await?;
        assert!(client.private_data().starts_with(b"server"));
        assert!(server.private_data().starts_with(b"client"));
        let (ready, ()) = tokio::try_join!(client.wait(Interest::BOTH), server.send(b"first"))?;
        assert_eq!(ready, Interest::RECV);
        let greeting = client.get_recv_completion().await?;
        client.post_send(greeting.into_buffer())?;
        client.get_send_completion().await?;
        client.disconnect().await?;
        assert_eq!(server.get_recv_completion().await?.data(), b"first");
        assert_error!(server.get_recv_completion().await, Error::Disconnected);
        Ok(())
    })
}

fn dropped_futures_lose_and_repeat_nothing() -> Result<()> {
    const ROUNDS: u8 = 60;
    const BURST: u8 = RECEIVES as u8 - 1;
    on_one_thread(async {
        let (mut client, mut server) = pair(&Config::default().send_depth(2)).await?;
        let sending = tokio::spawn(async move {
            let mut drops = 0;
            for round in 0..ROUNDS {
                for index in 0..BURST {
                    despite_drops!(drops, client.send(&[round, index]))?;
                }
                despite_drops!(drops, client.flush())?;
                let mut buffer = client.alloc(2)?;
                buffer.extend_from_slice(&[round, BURST])?;
                let id = client.post_send(buffer)?;
                assert_eq!(
                    despite_drops!(drops, client.get_send_completion())?.id(),
                    id
                );
                despite_drops!(drops, client.wait(Interest::RECV))?;
                let go_on = despite_drops!(drops, client.get_recv_completion())?;
                assert_eq!(go_on.data(), [round]);
                client.post_recv(go_on.into_buffer())?;
            }
            despite_drops!(drops, client.disconnect())?;
            Ok::<_, Error>(drops)
        });
        let mut drops = 0;
        for round in 0..ROUNDS {
            for index in 0..=BURST {
                let message = despite_drops!(drops, server.get_recv_completion())?;
                assert_eq!(message.data(), [round, index]);
                server.post_recv(message.into_buffer())?;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
            despite_drops!(drops, server.send(&[round]))?;
        }
        assert_error!(server.get_recv_completion().await, Error::Disconnected);
        assert!(drops > 0 && sending.await?? > 0, "no future was dropped");
        Ok(())
    })
}

fn dropped_waits_for_a_request_lose_no_client() -> Result<()> {
    on_one_thread(async {
        let listener = Listener::bind(harness::address(), &Config::default()).await?;
        let (address, mut drops) = (listener.local_addr(), 0);
        for number in 0..5 {
            let client = tokio::spawn(async move { connect(address, &Config::default()).await });
            despite_drops!(drops, listener.get_request())?.reject(&[number + 1])?;
            let error = client.await?.unwrap_err().downcast()?;
            assert!(matches!(error, Error::Rejected { data, .. } if data[0] == number + 1));
        }
        assert!(drops > 0);
        Ok(())
    })
}

fn tasks_share_a_listener() -> Result<()> {
    on_one_thread(async {
        let config = Config::default();
        let listener = Arc::new(Listener::bind(harness::address(), &config).await?);
        let address = listener.local_addr();
        let servers = [listener.clone(), listener.clone(), listener]
            .map(|listener| tokio::spawn(async move { accept(&listener).await }));
        let client = || connect(address, &config);
        let _clients = tokio::try_join!(client(), client(), client())?;
        for server in servers {
            assert!(server.await??.private_data().starts_with(b"client"));
        }
        Ok(())
    })
}

/// The runtime's drop waits for its blocking threads, so an attempt that went on would hang this.
fn a_dropped_connect_gives_up() -> Result<()> {
    let config = Config::default().connect_timeout(Duration::from_secs(600));
    let listener = harness::bind(&config)?;
    let mut unanswered = None;
    on_one_thread(async {
        let listener = Listener::new(listener)?;
        let connector = Connector::resolve(listener.local_addr(), &config).await?;
        tokio::select! {
            outcome = connector.connect() => panic!("nobody answered, yet {outcome:?}"),
            request = listener.get_request() => unanswered = Some(request?),
        }
        Ok(())
    })
}

fn a_slow_name_look_up_leaves_the_runtime_free() -> Result<()> {
    #[derive(Debug)]
    struct SlowName(Arc<Barrier>);

    impl ToOwnedAddrs for SlowName {
        type Owned = Self;

        fn to_owned_addrs(&self) -> Self {
            Self(self.0.clone())
        }
    }

    impl ToSocketAddrs for SlowName {
        type Iter = option::IntoIter<SocketAddr>;

        fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
            self.0.wait();
            (harness::ip(), 1).to_socket_addrs()
        }
    }
    on_one_thread(async {
        let (answer, config) = (Arc::new(Barrier::new(2)), Config::default());
        let mut resolving = Box::pin(Connector::resolve(SlowName(answer.clone()), &config));
        assert!(dropped_after(3, &mut resolving).await.is_none());
        answer.wait();
        assert_eq!(resolving.await?.peer_addr().port(), 1);
        Ok(())
    })
}

fn halves_wait_in_two_tasks_and_both_see_the_end() -> Result<()> {
    on_one_thread(async {
        let (client, mut server) = pair(&Config::default()).await?;
        let (mut sender, mut receiver) = client.split()?;
        let receiving = tokio::spawn(async move {
            assert_eq!(receiver.get_recv_completion().await?.data(), b"pong");
            receiver.get_recv_completion().await
        });
        sender.send(b"ping").await?;
        sender.flush().await?;
        assert_eq!(server.get_recv_completion().await?.data(), b"ping");
        server.send(b"pong").await?;
        drop(server);
        assert_error!(receiving.await?, Error::Disconnected);
        assert_error!(sender.send(b"late").await, Error::Disconnected);
        Ok(())
    })
}

fn a_wait_that_could_never_end_is_an_error() -> Result<()> {
    let (client, _server) = harness::pair(&Config::default(), 0, 0)?;
    on_one_thread(async {
        let mut client = Endpoint::new(client)?;
        assert_error!(client.get_recv_completion().await, Error::NothingPosted);
        assert_error!(client.get_send_completion().await, Error::NothingPosted);
        Ok(())
    })
}

static LAST: [u8; 200_000] = [7; 200_000];

fn send_and_exit(address: &[String]) -> Result<()> {
    on_one_thread(async {
        let config = Config::default().linger(Duration::from_secs(50));
        let mut client = connect(address[0].parse()?, &config).await?;
        for _ in 0..4 {
            client.send(&LAST).await?;
        }
        Ok(())
    })
}

fn last_messages_survive_a_drop_and_the_end_of_the_process() -> Result<()> {
    let listener = harness::bind(&Config::default())?;
    let mut client = Child::spawn(peer(send_and_exit)?.arg(listener.local_addr().to_string()))?;
    let mut request = listener.get_request()?;
    (0..5).try_for_each(|_| {
        request
            .post_recv(request.alloc(LAST.len())?)
            .map(drop)
            .map_err(Error::from)
    })?;
    let mut server = request.accept()?;
    assert!(client.wait()?.success());
    (0..4).try_for_each(|_| expect(&mut server, &LAST))?;
    assert_error!(server.get_recv_completion(), Error::Disconnected);
    Ok(())
}

fn outside_a_runtime_is_an_error() -> Result<()> {
    let (client, _server) = crate::support::pair()?;
    let text = assert_error!(Endpoint::new(client), Error::InvalidInput(_));
    assert!(text.contains("tokio runtime"), "{text}");
    Ok(())
}
