//! Unmodified hyper, serving HTTP/1.1 over rdma-msg's byte stream.
//!
//! With neither `--listen` nor `--connect` it runs both ends.

mod common;

use std::convert::Infallible;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::handshake;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use rdma_msg::tokio::{ByteStream, Listener, connect};

#[derive(clap::Parser)]
#[command(
    name = "http",
    about = "HTTP over RDMA with hyper; with no address it runs both ends"
)]
struct Args {
    #[command(flatten)]
    ends: common::Ends,
}

fn main() -> ExitCode {
    common::run(|args: Args| {
        tokio::runtime::Runtime::new()?.block_on(async {
            if let Some(address) = args.ends.connect {
                return fetch(address).await;
            }
            if let Some(address) = args.ends.listen {
                let listener = Listener::bind(address).await?;
                eprintln!("listening at {}", listener.local_addr());
                return serve(listener).await;
            }
            let listener = Listener::bind(common::local_address()?).await?;
            let address = listener.local_addr().to_string();
            tokio::spawn(serve(listener));
            fetch(address).await
        })
    })
}

async fn serve(listener: Listener) -> Result<()> {
    loop {
        let connection = listener.accept().await?;
        let (client, stream) = (connection.peer_addr(), ByteStream::new(connection));
        let http = http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer));
        tokio::spawn(async move {
            if let Err(error) = http.await {
                log::warn!("{client}: {error}");
            }
        });
    }
}

/// Streams a POST's body back, and greets anything else.
async fn answer(
    request: Request<Incoming>,
) -> Result<Response<Either<Incoming, Full<Bytes>>>, Infallible> {
    Ok(Response::new(match *request.method() {
        Method::POST => Either::Left(request.into_body()),
        _ => Either::Right("Hello over RDMA".into()),
    }))
}

async fn fetch(address: String) -> Result<()> {
    let stream = ByteStream::new(connect(address.clone()).await?);
    let (mut client, connection) = handshake(TokioIo::new(stream)).await?;
    let connection = tokio::spawn(connection);

    let upload = Bytes::from_iter((0..251).cycle().take(3_000_000));
    for (method, body) in [(Method::GET, Bytes::new()), (Method::POST, upload)] {
        let request = Request::builder().method(&method).header("host", &address);
        client.ready().await?;
        let response = (client.send_request(request.body(Full::new(body.clone()))?)).await?;
        let (status, reply) = (response.status(), response.collect().await?.to_bytes());
        if method == Method::GET {
            println!("GET  {status}: {}", reply.escape_ascii());
        } else {
            ensure!(reply == body, "the body came back changed");
            println!("POST {status}: {} bytes came back", reply.len());
        }
    }
    drop(client);
    Ok(connection.await??)
}
