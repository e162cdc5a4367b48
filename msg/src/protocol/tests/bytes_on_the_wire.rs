//! The example in `docs/wire-format.md`, and frames that break its rules.

use super::connected;
use crate::Error;
use crate::protocol::simulation::{End, Limits, pair};
use crate::protocol::{Grant, Hello};

fn hex(text: &str) -> Vec<u8> {
    let byte = |word| u8::from_str_radix(word, 16).unwrap();
    text.split_whitespace().map(byte).collect()
}

/// Checks that `end` has sent exactly this frame, and delivers it.
#[track_caller]
fn expect(end: &End, frame: &str) {
    assert_eq!(end.link.port().outbound, [hex(frame)]);
    end.link.deliver();
}

#[test]
fn the_handshake_has_the_documented_bytes() {
    for (grant, bytes) in [
        (Grant::NONE, "52 4d 53 47 01 00 00 00 40 00 00 00"),
        (Grant::BASE, "52 4d 53 47 01 00 20 08 40 00 00 00"),
    ] {
        let hello = Hello {
            grant,
            max_message_size: 1 << 30,
        };
        assert_eq!(hello.encode(), hex(bytes)[..]);
        let padded = [hex(bytes), vec![0; 44]].concat();
        assert_eq!(Hello::parse(&padded).unwrap(), hello);
    }
}

#[test]
fn a_conversation_has_the_documented_bytes() {
    let [mut client, mut server] = pair([Limits::AMPLE; 2], 1 << 30, 1000);
    expect(&client, "00 08 20 08 00 00 00 00");
    client.feed(&mut b"hi"[..].into()).unwrap();
    client.send(&mut b""[..].into()).unwrap();
    expect(
        &client,
        "00 08 00 00 00 00 00 00  00 00 00 02 68 69  00 00 00 00",
    );
    assert_eq!(server.try_recv().unwrap().unwrap(), "hi");
    assert_eq!(server.try_recv().unwrap().unwrap(), "");

    server.send(&mut [0x61; 246][..].into()).unwrap();
    let last = server.link.port().outbound.pop_back().unwrap();
    let first = "01 09 02 08 00 00 00 02  00 00 00 f6".to_owned() + &" 61".repeat(244);
    expect(&server, &first);
    server.link.port().outbound.push_back(last);
    expect(&server, "00 09 00 00 00 00 00 02  61 61");
    assert_eq!(client.try_recv().unwrap().unwrap().len(), 246);

    client.try_finish().unwrap();
    expect(&client, "04 08 02 09 00 00 00 02");
    assert!(server.try_recv().unwrap().is_none());
    expect(&server, "00 09 01 08 00 00 00 03");
}

#[test]
fn a_bad_handshake_is_named() {
    for (bytes, problem) in [
        ("", "magic"),
        ("47 45 54 20 2f 20 48 54 54 50 2f 31", "magic"),
        ("52 4d 53 47", "cut off"),
        ("52 4d 53 47 01 00 00 00 40 00 00", "cut off"),
        ("52 4d 53 47 02", "version 2"),
        ("52 4d 53 47 01 00 01 07 40 00 00 00", "2^7"),
    ] {
        let error = Hello::parse(&hex(bytes)).unwrap_err().to_string();
        assert!(error.contains(problem), "{bytes}: {error}");
    }
}

#[test]
fn a_bad_frame_ends_the_connection_and_is_named() {
    for (frames, problem) in [
        ("", "cut off in its header"),
        ("00 08 00 00 00 00 00", "cut off in its header"),
        (
            "00 08 00 00 00 00 00 00  00 00",
            "cut off in a message's length",
        ),
        (
            "00 08 00 00 00 00 00 00  00 00 00 02 61",
            "cut off in a message",
        ),
        (
            "05 08 00 00 00 00 00 00  00 00 00 02 61",
            "cut off in a message",
        ),
        ("01 08 00 00 00 00 00 00", "more of no message"),
        ("01 08 00 00 00 00 00 00  00 00 03 e9", "1001 bytes"),
        ("80 08 00 00 00 00 00 00", "unknown flags"),
        ("00 1f 00 00 00 00 00 00", "2^31"),
        ("00 08 01 00 00 00 00 00", "2^0"),
        ("00 08 e0 08 00 00 00 00", "more than 255 credits"),
        ("00 08 00 00 00 00 00 01", "never sent"),
        (
            "04 08 00 00 00 00 00 00, 04 08 00 00 00 00 00 00  00 00 00 00",
            "after finishing",
        ),
    ] {
        let [_, mut server] = connected(1000, 1000);
        server
            .link
            .port()
            .arrived
            .extend(frames.split(',').map(hex));
        server.link.port().posted.truncate(16);
        server.advance();
        let error = server.ended().expect(frames);
        assert!(matches!(error, Error::Protocol(_)), "{frames}: {error}");
        assert!(error.to_string().contains(problem), "{frames}: {error}");
        assert!(server.link.port().down);
    }
}

#[test]
fn a_peer_that_ignores_a_hold_is_cut_off_in_bounded_memory() {
    let [_, mut server] = connected(1000, 0);
    let mut frames = 0;
    while server.ended().is_none() {
        let mut port = server.link.port();
        port.posted.pop_front();
        port.arrived
            .push_back(hex("00 08 01 08 00 00 00 00  00 00 00 01 61"));
        drop(port);
        server.advance();
        frames += 1;
    }
    assert!(frames <= 33);
    assert!(
        server
            .ended()
            .unwrap()
            .to_string()
            .contains("without a credit")
    );
}
