//! What the fuzzer runs, and the tests too: any bytes at all, as if from a peer.

use super::protocol::handshake::{self, FrameReader, Opening, Terms, Wishes};
use super::protocol::simulation::{End, Pipe};
use super::wire::mpa::{Frame, Kind, Parsed};
use crate::provider::Queue;

/// In an input to [`stream`], this and one more byte stand for the key and address of a region,
/// which no fuzzer could guess. That byte's low bits choose the region, and the rest the offset.
pub const PLACE_MARK: [u8; 3] = *b"KEY";

const REGION: usize = 5000;
const UNTOUCHED: u8 = 0x5a;
const SECRET: u8 = 0xc7;

/// Takes `input` as a request and as a reply, whole and a byte at a time, and answers it.
pub fn handshake(input: &[u8]) {
    for kind in [Kind::Request, Kind::Reply] {
        let mut pipe = Pipe::default();
        pipe.bytes.extend(input);
        let (mut reader, mut trickled) = (FrameReader::default(), Ok(None));
        while matches!(trickled, Ok(None)) && !pipe.bytes.is_empty() {
            pipe.quota = 1;
            trickled = reader.read(kind, &mut pipe);
        }
        let frame = match Frame::parse(kind, input) {
            Ok(Parsed::Frame(frame)) => frame,
            Ok(Parsed::Needs(_)) => {
                assert!(matches!(trickled, Ok(None)));
                continue;
            }
            Err(malformed) => {
                assert!(trickled.is_err() && !malformed.to_string().contains('\n'));
                continue;
            }
        };
        assert_eq!(trickled.ok().flatten().as_ref(), Some(&frame));
        assert_eq!(frame.emit(kind).len(), input.len() - pipe.bytes.len());

        let wishes = Wishes {
            crc: false,
            inbound_reads: 3,
            outbound_reads: 200,
        };
        let (reply, terms) = wishes.accept(&frame, b"yes");
        for answer in [reply, handshake::rejection(&frame, b"no")] {
            let parsed = Frame::parse(Kind::Reply, &answer.emit(Kind::Reply));
            assert_eq!(parsed, Ok(Parsed::Frame(answer)));
        }
        for terms in wishes.conclude(&frame).into_iter().chain([terms]) {
            let granted = frame
                .enhanced
                .map_or(128, |peer| peer.inbound_reads.min(128));
            assert!(terms.outbound_reads <= granted.into() && terms.crc == frame.crc);
        }
    }
}

/// Feeds `input` to a session with regions, receives and Reads. Its first two bytes choose the
/// terms and how the stream is cut.
pub fn stream(input: &[u8]) {
    let Some((&[settings, cut], mut input)) = input.split_first_chunk() else {
        return;
    };
    let openings = [
        Opening::Speak,
        Opening::ReadyRead,
        Opening::AwaitReady,
        Opening::AwaitAnything,
    ];
    let terms = Terms {
        crc: settings & 1 != 0,
        unaligned: settings & 2 != 0,
        opening: openings[usize::from(settings >> 2 & 3)],
        inbound_reads: usize::from(settings >> 4 & 3),
        outbound_reads: 2,
    };
    let knows_secret = input.contains(&SECRET);
    let mut end = End::new(terms, 1448);
    let windows = [
        end.open(vec![0; REGION], true, true),
        end.open(vec![UNTOUCHED; REGION], true, false),
        end.open(vec![SECRET; REGION], false, true),
        end.open(vec![SECRET; REGION], true, true),
    ];
    let places = windows.each_ref().map(|window| window.place);
    let [_open, read_only, _write_only, revoked] = windows;
    let revoked = revoked.revoke();

    let (mut inbound, mut outbound) = (Pipe::default(), Pipe::default());
    while let Some((&first, rest)) = input.split_first() {
        if let Some([choice, rest @ ..]) = input.strip_prefix(&PLACE_MARK) {
            let place = places[usize::from(choice & 3)];
            let address = place.address + u64::from(choice >> 2) * 80;
            inbound.bytes.extend(place.key.to_be_bytes());
            inbound.bytes.extend(address.to_be_bytes());
            input = rest;
        } else {
            inbound.bytes.push_back(first);
            input = rest;
        }
    }

    end.post_recv(16);
    end.read(8, places[0]);
    end.send(b"between the Reads", None, true);
    end.read(REGION, places[0]);
    let quota = if cut == 0 { usize::MAX } else { cut.into() };
    while end.failure.is_none() && !inbound.bytes.is_empty() {
        end.transmit(
            &mut outbound,
            if settings & 0x40 == 0 { usize::MAX } else { 60 },
        );
        end.receive(&mut inbound, quota);
        while end.session.is_stalled() {
            end.post_recv(REGION);
        }
    }
    end.transmit(&mut outbound, usize::MAX);
    end.session.close();

    end.completions(Queue::Send);
    end.completions(Queue::Recv);
    assert_eq!(end.outstanding(), 0);
    assert!(read_only.revoke() == [UNTOUCHED; REGION] && revoked == [SECRET; REGION]);
    let said = outbound.bytes.make_contiguous();
    if !knows_secret && said.contains(&SECRET) {
        assert!(said.windows(8).all(|bytes| bytes != [SECRET; 8]));
    }
}
