//! A bare TCP socket: the soft provider's floor.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;

use anyhow::{Result, bail};

use super::{Args, round_trips};

fn connect(args: &Args) -> Result<TcpStream> {
    Ok(if args.serve {
        TcpListener::bind(args.address)?.accept()?.0
    } else {
        TcpStream::connect(args.address)?
    })
}

/// Repeats `step` on what is left of `size` bytes, without ever sleeping.
fn spin(size: usize, mut step: impl FnMut(usize) -> std::io::Result<usize>) -> Result<()> {
    let mut done = 0;
    while done < size {
        match step(done) {
            Ok(0) => bail!("the peer left"),
            Ok(count) => done += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

pub fn round_trip(args: &Args) -> Result<f64> {
    let mut socket = connect(args)?;
    socket.set_nodelay(true)?;
    socket.set_nonblocking(true)?;
    let size = args.size.max(1);
    let (outgoing, mut incoming) = (vec![1; size], vec![0; size]);
    round_trips(
        args,
        &mut socket,
        |socket| spin(size, |done| socket.write(&outgoing[done..])),
        |socket| spin(size, |done| socket.read(&mut incoming[done..])),
    )
}

/// Writes a second, with Nagle's algorithm on and a reader that takes all it can get.
pub fn stream(args: &Args) -> Result<f64> {
    let mut socket = connect(args)?;
    let size = args.size.max(1);
    if args.serve {
        let mut sink = vec![0; size.max(1 << 20)];
        spin(size * args.count, |_| socket.read(&mut sink))?;
        socket.write_all(&[0])?;
        return Ok(0.0);
    }
    let (message, start) = (vec![1; size], Instant::now());
    (0..args.count).try_for_each(|_| socket.write_all(&message))?;
    socket.set_nodelay(true)?;
    socket.read_exact(&mut [0])?;
    Ok(args.count as f64 / start.elapsed().as_secs_f64())
}
