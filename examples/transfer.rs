//! Copies a file to another host. The copy gets its name only once it is whole and on disk.

mod common;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rdma_msg::Listener;

#[derive(clap::Parser)]
#[command(name = "transfer", about = "Copies a file to another host")]
struct Args {
    /// Receive one file at this address, such as 0.0.0.0:7471
    #[arg(
        long,
        value_name = "ADDR",
        requires = "output",
        required_unless_present = "connect"
    )]
    listen: Option<String>,
    /// Where to put it
    #[arg(long, value_name = "FILE", conflicts_with = "connect")]
    output: Option<PathBuf>,
    /// Send FILE to this address, such as server:7471
    #[arg(
        long,
        value_name = "ADDR",
        requires = "file",
        conflicts_with = "listen"
    )]
    connect: Option<String>,
    /// The file to send
    #[arg(conflicts_with = "listen")]
    file: Option<PathBuf>,
}

/// The first message is this and the expected length. The file follows, and ends with `finish`.
const MAGIC: &[u8] = b"file";
/// The receiver's one message.
const STORED: &[u8] = b"stored";
const CHUNK: usize = 1 << 20;

fn main() -> ExitCode {
    common::run(
        |args: Args| match (args.listen.zip(args.output), args.connect.zip(args.file)) {
            (Some((address, output)), _) => receive(&address, &output),
            (_, Some((address, file))) => send(&address, &file),
            _ => unreachable!("clap demands one of the two"),
        },
    )
}

fn send(address: &str, path: &Path) -> Result<()> {
    let unreadable = || format!("cannot read {path:?}");
    let file = File::open(path).with_context(unreadable)?;
    let metadata = file.metadata().with_context(unreadable)?;
    ensure!(!metadata.is_dir(), "{path:?} is a folder");

    let mut connection = rdma_msg::connect(address)?;
    connection.send([MAGIC, &metadata.len().to_be_bytes()].concat())?;
    let bar = progress_bar(metadata.len())?;
    loop {
        let mut chunk = Vec::with_capacity(CHUNK);
        let read = (&file).take(CHUNK as u64).read_to_end(&mut chunk);
        match read.with_context(unreadable)? {
            0 => break,
            count => bar.inc(count as u64),
        }
        connection.send(chunk)?;
    }
    connection.finish()?;
    let reply = connection.recv().context("the file was not confirmed")?;
    ensure!(
        reply.as_deref() == Some(STORED),
        "the server is not `transfer`"
    );
    bar.finish_and_clear();
    println!("sent {} bytes", bar.position());
    Ok(())
}

fn receive(address: &str, path: &Path) -> Result<()> {
    let unwritable = || format!("cannot write {path:?}");
    let mut output = Output::create(path).with_context(unwritable)?;
    let listener = Listener::bind(address)?;
    eprintln!("listening at {}", listener.local_addr());
    let mut connection = listener.accept()?;
    drop(listener);

    let first = connection.recv()?.unwrap_or_default();
    let length = first
        .strip_prefix(MAGIC)
        .and_then(|rest| rest.try_into().ok());
    let length = length.context("the client is not `transfer`")?;
    let bar = progress_bar(u64::from_be_bytes(length))?;
    while let Some(chunk) = connection.recv()? {
        output.file.write_all(&chunk).with_context(unwritable)?;
        bar.inc(chunk.len() as u64);
    }
    output.keep().with_context(unwritable)?;
    bar.finish_and_clear();
    println!("received {} bytes", bar.position());
    // The file is whole even if the sender has not stayed to hear it.
    let _ = connection.send(STORED).and_then(|()| connection.close());
    Ok(())
}

fn progress_bar(length: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")?;
    let bar = ProgressBar::new(length).with_style(style);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}

/// A file that is written under another name, and removed unless it is kept.
struct Output {
    file: File,
    /// The present name and the final one. A device or a pipe is written in place.
    names: Option<(PathBuf, PathBuf)>,
}

impl Output {
    fn create(path: &Path) -> std::io::Result<Self> {
        if path.exists() && !path.is_file() {
            let file = File::options().write(true).open(path)?;
            return Ok(Self { file, names: None });
        }
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut partial = path.clone().into_os_string();
        partial.push(format!(".{}.part", process::id()));
        let file = File::create_new(&partial)?;
        let names = Some((partial.into(), path));
        Ok(Self { file, names })
    }

    fn keep(&mut self) -> std::io::Result<()> {
        if let Some((partial, path)) = &self.names {
            self.file.sync_all()?;
            fs::rename(partial, path)?;
            self.names = None;
        }
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some((partial, _)) = &self.names {
            let _ = fs::remove_file(partial);
        }
    }
}
