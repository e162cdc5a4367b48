//! A client in another process, which can be stopped, killed or told what to do.

use std::io::{Write, stdin};
use std::time::Duration;

use anyhow::{Context, bail};
use harness::{Child, Result};
use rdma_cm::{Config, Connector, Endpoint};

use crate::fixtures::pattern;

harness::tests![; peers: client];

pub struct Remote {
    pub child: Child,
}

impl Remote {
    /// It has 4 receives of 64 bytes posted, and the server that is returned has `receives`.
    pub fn connect(config: &Config, receives: usize, size: usize) -> Result<(Self, Endpoint)> {
        let listener = harness::bind(config)?;
        let address = listener.local_addr().to_string();
        let mut child = Child::spawn(harness::peer(client)?.arg(address))?;
        let mut request = listener.get_request()?;
        for _ in 0..receives {
            request.post_recv(request.alloc(size)?)?;
        }
        let server = request.accept()?;
        assert_eq!(child.line()?, "connected");
        Ok((Self { child }, server))
    }

    /// Has it take `steps`, with no pause between them. A number sends `pattern(n, n)`.
    pub fn tell(&mut self, steps: &str) -> Result<()> {
        let input = self.child.process.stdin.as_mut().context("no pipe")?;
        Ok(input.write_all(format!("{steps}\n").as_bytes())?)
    }
}

fn client(arguments: &[String]) -> Result<()> {
    let mut connector =
        Connector::resolve(&arguments[0], &Config::default().linger(Duration::MAX))?;
    for _ in 0..4 {
        connector.post_recv(connector.alloc(64)?)?;
    }
    let mut endpoint = Some(connector.connect()?);
    println!("connected");
    for line in stdin().lines() {
        for step in line?.split(' ') {
            match (step, &mut endpoint) {
                ("exit", _) => std::process::exit(0),
                ("drop", _) => endpoint = None,
                ("flush", Some(endpoint)) => endpoint.flush()?,
                ("disconnect", Some(endpoint)) => endpoint.disconnect()?,
                (size, Some(endpoint)) => endpoint.send(&pattern(size.parse()?, size.parse()?))?,
                (step, None) => bail!("cannot {step} after the drop"),
            }
        }
    }
    Ok(())
}
