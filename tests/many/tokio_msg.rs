//! rdma-msg's async forms.

use std::io::{ErrorKind, Read};
use std::pin::pin;
use std::time::Duration;

use futures_util::{FutureExt, SinkExt, StreamExt, stream};
use harness::{Result, address, assert_error, example};
use rdma_msg::tokio::{ByteStream, Connection, Listener, connect, connect_with};
use rdma_msg::{Bytes, Config, Error};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::despite_drops;
use crate::support::{dropped_after, on_one_thread};

harness::tests![
    dropped_futures_lose_and_repeat_nothing,
    a_send_dropped_at_any_poll_arrives_whole_or_not_at_all,
    a_send_that_is_leaked_half_way_delivers_no_part,
    halves_send_and_receive_at_once_on_many_threads,
    a_stream_forwards_into_a_sink,
    a_dropped_connection_delivers_and_then_ends_the_stream_with_an_error,
    a_finish_that_was_waited_for_is_reported_again,
    a_busy_receiver_lets_other_tasks_run,
    bytes_flow_both_ways_between_split_tasks,
    written_bytes_need_no_flush_and_a_cut_off_stream_is_an_error,
    an_address_can_be_borrowed,
    a_dropped_connect_gives_up,
    hyper_serves_http_over_the_byte_stream,
    the_async_pingpong_example_runs,
];

async fn pair_with(config: &Config) -> Result<(Connection, Connection)> {
    let listener = Listener::bind_with(address(), config).await?;
    let client = connect_with(listener.local_addr(), config);
    Ok(tokio::try_join!(client, listener.accept())?)
}

async fn pair() -> Result<(Connection, Connection)> {
    pair_with(&Config::default()).await
}

/// The `number`th message. Its length is anything from nothing to `longest`.
fn message(number: usize, longest: usize) -> Bytes {
    let length = [number % 50, number * 7919 % longest][usize::from(number % 4 == 3)];
    Bytes::from_iter((number..).map(|byte| (byte % 251) as u8).take(length))
}

fn dropped_futures_lose_and_repeat_nothing() -> Result<()> {
    const COUNT: usize = 600;
    on_one_thread(async {
        let listener = Listener::bind(address()).await?;
        let address = listener.local_addr();
        let sending = tokio::spawn(async move {
            let (mut client, mut drops) = (connect(address).await?, 0);
            for number in 0..COUNT {
                let message = message(number, 2000);
                match number % 3 {
                    0 => despite_drops!(drops, client.send(message.clone()))?,
                    1 => despite_drops!(drops, client.send_slice(&message))?,
                    _ => despite_drops!(drops, client.feed(&message))?,
                }
                if number % 7 == 0 {
                    despite_drops!(drops, client.flush())?;
                }
            }
            despite_drops!(drops, client.finish())?;
            assert_eq!(despite_drops!(drops, client.recv())?, None);
            Ok::<_, Error>(drops)
        });
        let mut drops = 0;
        let mut server = despite_drops!(drops, listener.accept())?;
        for number in 0..COUNT {
            let received = match number % 2 {
                0 => despite_drops!(drops, server.recv())?,
                _ => despite_drops!(drops, server.next()).transpose()?,
            };
            assert_eq!(received.unwrap(), message(number, 2000));
        }
        assert_eq!(despite_drops!(drops, server.recv())?, None);
        server.close().await?;
        assert!(drops > 0 && sending.await?? > 0, "no future was dropped");
        Ok(())
    })
}

fn a_send_dropped_at_any_poll_arrives_whole_or_not_at_all() -> Result<()> {
    on_one_thread(async {
        let (mut client, mut server) = pair().await?;
        let receiving = tokio::spawn(async move {
            let (mut received, mut drops) = (Vec::new(), 0);
            while let Some(message) = despite_drops!(drops, server.recv())? {
                received.push(message);
            }
            Ok::<_, Error>(received)
        });
        let (mut sent, mut dropped) = (Vec::new(), 0);
        for polls in 1..=12 {
            // Longer than any window, so that it takes many polls.
            let long = Bytes::from(vec![polls as u8; 100_000 * polls]);
            match dropped_after(polls, client.send(long.clone())).await {
                Some(outcome) => sent.push(outcome.map(|()| long)?),
                None => dropped += 1,
            }
            sent.push(message(polls, 100));
            client.send(message(polls, 100)).await?;
        }
        client.finish().await?;
        assert!(dropped > 0 && receiving.await?? == sent);
        Ok(())
    })
}

fn a_send_that_is_leaked_half_way_delivers_no_part() -> Result<()> {
    on_one_thread(async {
        for last in [None, Some(Bytes::from("next"))] {
            let (mut client, mut server) = pair().await?;
            let mut sending = Box::pin(client.send(vec![1; 100_000]));
            assert!((&mut sending).now_or_never().is_none());
            std::mem::forget(sending);
            let rest = async {
                if let Some(last) = &last {
                    client.send(last.clone()).await?;
                }
                client.finish().await
            };
            let (sent, received) = tokio::join!(rest, (&mut server).collect::<Vec<_>>());
            sent?;
            assert!(
                received
                    .into_iter()
                    .map(|message| message.unwrap())
                    .eq(last)
            );
        }
        Ok(())
    })
}

fn halves_send_and_receive_at_once_on_many_threads() -> Result<()> {
    const COUNT: usize = 400;
    async fn talk(connection: Connection) -> Result<()> {
        let (mut sender, mut receiver) = connection.split();
        let sending = tokio::spawn(async move {
            for number in 0..COUNT {
                sender.send(message(number, 60_000)).await?;
            }
            sender.finish().await.map(|()| sender)
        });
        for number in 0..COUNT {
            assert!(receiver.recv().await?.unwrap() == message(number, 60_000));
        }
        assert_eq!(receiver.recv().await?, None);
        Ok(sending.await??.reunite(receiver).unwrap().close().await?)
    }
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime
        .worker_threads(4)
        .enable_io()
        .build()?
        .block_on(async {
            // With no backlog, each sender depends on the receiver of its own side as well.
            let (client, server) = pair_with(&Config::default().receive_backlog(0)).await?;
            let (client, server) = (tokio::spawn(talk(client)), tokio::spawn(talk(server)));
            client.await?.and(server.await?)
        })
}

fn a_stream_forwards_into_a_sink() -> Result<()> {
    on_one_thread(async {
        let ((mut sender, receiver), server) = pair().await.map(|(a, b)| (a.split(), b))?;
        let (echoes, requests) = server.split();
        let echoing = tokio::spawn(requests.forward(echoes));
        let messages = || (0..300).map(|number| message(number, 50_000));
        let sending = async {
            sender
                .send_all(&mut stream::iter(messages().map(Ok)))
                .await?;
            SinkExt::close(&mut sender).await
        };
        let (sent, echoed) = tokio::join!(sending, receiver.collect::<Vec<_>>());
        sent?;
        assert!(echoed.into_iter().map(|echo| echo.unwrap()).eq(messages()));
        Ok(echoing.await??)
    })
}

fn a_dropped_connection_delivers_and_then_ends_the_stream_with_an_error() -> Result<()> {
    on_one_thread(async {
        let (mut client, mut server) = pair().await?;
        client.send("sent").await?;
        client.feed("only fed").await?;
        drop(client);
        assert_eq!(server.next().await.unwrap()?, "sent");
        assert_eq!(server.next().await.unwrap()?, "only fed");
        assert_error!(server.next().await.unwrap(), Error::CutOff);
        assert!(server.next().await.is_none());
        Ok(())
    })
}

fn a_finish_that_was_waited_for_is_reported_again() -> Result<()> {
    on_one_thread(async {
        // With keepalive, its timer would end the second wait.
        let (mut client, mut server) = pair_with(&Config::default().keepalive(None)).await?;
        assert!(server.recv().now_or_never().is_none());
        client.finish().await?;
        assert_eq!(server.recv().await?, None);
        assert_eq!(server.recv().await?, None);
        Ok(())
    })
}

fn a_busy_receiver_lets_other_tasks_run() -> Result<()> {
    on_one_thread(async {
        let (mut client, mut server) = pair().await?;
        client.finish().await?;
        assert_eq!(server.recv().await?, None);
        // From here on, each call is ready at once.
        let other = tokio::spawn(async {});
        while !other.is_finished() {
            server.recv().await?;
        }
        Ok(())
    })
}

fn bytes_flow_both_ways_between_split_tasks() -> Result<()> {
    on_one_thread(async {
        let (client, server) = pair().await?;
        let echoing = tokio::spawn(async move {
            let (mut from, mut to) = tokio::io::split(ByteStream::new(server));
            tokio::io::copy(&mut from, &mut to).await?;
            to.shutdown().await
        });
        let bytes = Bytes::from_iter((0..251).cycle().take(3_000_000));
        let ((mut from, mut to), copy) = (tokio::io::split(ByteStream::new(client)), bytes.clone());
        let writing = tokio::spawn(async move {
            let (mut rest, mut drops) = (&copy[..], 0);
            while !rest.is_empty() {
                rest = &rest[despite_drops!(drops, to.write(rest))?..];
            }
            to.shutdown().await
        });
        let mut echoed = Vec::new();
        from.read_to_end(&mut echoed).await?;
        assert!(echoed == bytes);
        Ok(writing.await?.and(echoing.await?)?)
    })
}

fn written_bytes_need_no_flush_and_a_cut_off_stream_is_an_error() -> Result<()> {
    let listener = rdma_msg::Listener::bind(address())?;
    let address = listener.local_addr();
    let reader = std::thread::spawn(move || {
        let mut bytes = vec![0; 100_000];
        rdma_msg::ByteStream::new(listener.accept()?).read_exact(&mut bytes)?;
        anyhow::Ok(bytes)
    });
    on_one_thread(async {
        let mut stream = ByteStream::new(connect(address).await?);
        stream.write_all(&[7; 100_000]).await?;
        assert!(reader.join().unwrap()? == [7; 100_000]);
        let end = stream.read(&mut [0]).await.unwrap_err();
        assert_eq!(end.kind(), ErrorKind::ConnectionReset);
        Ok(())
    })
}

fn an_address_can_be_borrowed() -> Result<()> {
    on_one_thread(async {
        let listener = Listener::bind(&address().to_string()).await?;
        let address = listener.local_addr();
        let (text, host) = (address.to_string(), address.ip().to_string());
        tokio::try_join!(connect(&text), listener.accept())?;
        tokio::try_join!(connect((&*host, address.port())), listener.accept())?;
        tokio::try_join!(connect(std::slice::from_ref(&address)), listener.accept()).map(drop)?;
        Ok(())
    })
}

/// The runtime's drop waits for its blocking threads, so an attempt that went on would hang this.
fn a_dropped_connect_gives_up() -> Result<()> {
    let never_accepts = rdma_msg::Listener::bind(address())?;
    on_one_thread(async {
        let config = Config::default().connect_timeout(Duration::from_secs(600));
        let connecting = pin!(connect_with(never_accepts.local_addr(), &config));
        let outcome = tokio::time::timeout(Duration::from_millis(200), connecting).await;
        assert!(outcome.is_err(), "{outcome:?}");
        Ok(())
    })
}

fn hyper_serves_http_over_the_byte_stream() -> Result<()> {
    let output = example("http")?.output()?;
    assert!(output.status.success(), "{output:?}");
    let expected = "GET  200 OK: Hello over RDMA\nPOST 200 OK: 3000000 bytes came back\n";
    assert_eq!(String::from_utf8(output.stdout)?, expected);
    Ok(())
}

fn the_async_pingpong_example_runs() -> Result<()> {
    for layer in [None, Some("--messages")] {
        let mut command = example("async_pingpong")?;
        let output = command
            .args(["--count", "100", "--json"])
            .args(layer)
            .output()?;
        assert!(output.status.success(), "{output:?}");
        let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
        assert!(report["median_us"].as_f64() > Some(0.0), "{report}");
    }
    Ok(())
}
