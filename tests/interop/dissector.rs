//! Wireshark's iWARP dissectors as an independent reader of what the soft provider sends.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::Context;
use harness::{Child, Result, bind, connect_pair, device, skip};
use rdma_cm::{Access, Config, Listener, Provider};

use crate::program::tool;

harness::tests![tshark_finds_every_frame_well_formed_with_a_good_crc];

/// Every amount of padding, one frame and several.
const SIZES: [usize; 8] = [0, 1, 2, 3, 64, 4097, 40_000, 200_001];

/// Protocols that run over RDMA, whose dissectors would try to make sense of our payload.
const GUESSERS: [&str; 2] = ["rpcordma", "smb_direct"];

fn tshark_finds_every_frame_well_formed_with_a_good_crc() -> Result<()> {
    if device()?.provider() != Provider::Soft {
        return skip("this reads the soft provider's traffic");
    }
    let config = Config::default().crc(true);
    let listener = bind(&config)?;
    let mut tshark = capture(listener.local_addr().port())?;
    talk(&listener, &config)?;

    let mut text = String::new();
    while text.matches("= Fin: Set").count() < 2 {
        // Each packet ends with an empty line.
        while let line = tshark.line()?
            && !line.is_empty()
        {
            text.extend([&line, "\n"]);
        }
    }
    let count = |needle: &str| text.matches(needle).count();
    assert_eq!(count("Malformed") + count("Bad CRC32"), 0, "{text}");
    assert_eq!(count("ID Req frame") + count("ID Rep frame"), 2, "{text}");
    assert_eq!(count("Good CRC32"), count("ULPDU length:"), "{text}");

    // Every byte must have been in a frame that it recognised.
    let total: usize = SIZES.iter().sum();
    assert_eq!(payload(&text, "Send", 18)?, total);
    assert_eq!(payload(&text, "Write", 14)?, total);
    assert_eq!(payload(&text, "Read Response", 14)?, total);
    assert!(count("OpCode: Read Request") >= SIZES.len());
    Ok(())
}

/// Starts dissecting loopback traffic on `port`, and blocks until the capture is running.
fn capture(port: u16) -> Result<Child> {
    let mut command = tool("tshark", "tshark")?;
    command.args(["-i", "lo", "-f", &format!("tcp port {port}"), "-B", "32"]);
    command.args(["-n", "-l", "-V", "-o", "tcp.try_heuristic_first:TRUE"]);
    command.args(["-o", "tcp.reassemble_out_of_order:TRUE"]);
    command.args(GUESSERS.map(|name| format!("--disable-protocol={name}")));
    let mut tshark = Child::spawn(command.stderr(Stdio::piped()))?;
    let mut log = BufReader::new(tshark.process.stderr.as_mut().context("no pipe")?);
    let mut said = String::new();
    while !said.contains("Capture started") {
        if log.read_line(&mut said)? == 0 {
            anyhow::ensure!(said.contains("permission"), "tshark failed: {said}");
            return skip("capturing needs root or CAP_NET_RAW");
        }
    }
    Ok(tshark)
}

fn talk(listener: &Listener, config: &Config) -> Result<()> {
    let (mut client, mut server) = connect_pair(listener, config, |_| Ok(()), |_| Ok(()))?;
    for size in SIZES {
        let region = server.domain().region(size, Access::READ | Access::WRITE)?;
        let bytes = client.domain().register(vec![0xa5; size])?;
        server.post_recv(server.alloc(size)?)?;
        client.post_send(bytes.clone())?;
        assert_eq!(server.get_recv_completion()?.data(), &*bytes);
        client.post_write(bytes.clone(), region.remote())?;
        client.post_read(client.alloc(size)?, region.remote())?;
        for _ in 0..3 {
            assert_eq!(client.get_send_completion()?.data(), &*bytes);
        }
    }
    Ok(client.disconnect()?)
}

/// The bytes that the frames of one kind carry behind their headers.
fn payload(text: &str, opcode: &str, header: usize) -> Result<usize> {
    let frames = text.split("ULPDU length: ").skip(1);
    let frames = frames.filter(|frame| frame.contains(&format!("OpCode: {opcode} (")));
    let lengths = frames.map(|frame| frame.split(' ').next().unwrap_or_default().parse::<usize>());
    lengths.map(|length| Ok(length? - header)).sum()
}
