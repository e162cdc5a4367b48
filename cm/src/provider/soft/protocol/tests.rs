use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::handshake::{Opening, Terms, Wishes};
use super::simulation::{End, Pipe};
use crate::error::Error;
use crate::provider::soft::fuzz;
use crate::provider::soft::wire::fpdu::{Checksum, Header, Message, Place, ReadRequest};
use crate::provider::soft::wire::mpa::Kind;
use crate::provider::soft::wire::terminate::{Terminate, Violation};
use crate::provider::{Queue, Status};

const ALL: usize = usize::MAX;
const MSS: usize = 1448;
const TERMS: Terms = Terms {
    crc: true,
    inbound_reads: 2,
    outbound_reads: 2,
    opening: Opening::Speak,
    unaligned: true,
};

fn pattern(length: usize, seed: usize) -> Vec<u8> {
    (0..length)
        .map(|index| (index % 251 + seed) as u8)
        .collect()
}

fn at(place: Place, offset: i64) -> Place {
    let address = place.address.wrapping_add_signed(offset);
    Place { address, ..place }
}

fn fpdu(message: Message, last: bool, payload: &[u8]) -> Vec<u8> {
    let (mut bytes, mut checksum, length) = (Vec::new(), Checksum::new(true), payload.len());
    Header {
        message,
        last,
        length,
    }
    .emit(&mut bytes);
    bytes.extend(payload);
    checksum.add(&bytes);
    checksum.emit_trailer(length, &mut bytes);
    bytes
}

fn send(sequence: u32, offset: u32) -> Message {
    Message::Send {
        solicited: false,
        sequence,
        offset,
    }
}

fn feed(end: &mut End, bytes: &[u8]) {
    let mut pipe = Pipe::default();
    pipe.bytes.extend(bytes);
    end.receive(&mut pipe, ALL);
}

fn output(end: &mut End) -> Vec<u8> {
    let mut pipe = Pipe::default();
    end.transmit(&mut pipe, ALL);
    pipe.bytes.into()
}

/// Lets two ends talk until neither has more to say.
fn converse(one: &mut End, other: &mut End) {
    loop {
        let said = output(one);
        feed(other, &said);
        let answered = output(other);
        feed(one, &answered);
        if said.is_empty() && answered.is_empty() {
            return;
        }
    }
}

fn pair() -> (End, End) {
    (End::new(TERMS, MSS), End::new(TERMS, MSS))
}

fn statuses(end: &mut End, queue: Queue) -> Vec<Status> {
    end.completions(queue).iter().map(|done| done.0).collect()
}

#[derive(Clone, Copy, Debug)]
enum Verb {
    Send { inline: bool },
    Write { inline: bool },
    Read,
}

fn operation() -> impl Strategy<Value = (usize, Verb, usize)> {
    let verb = prop_oneof![
        any::<bool>().prop_map(|inline| Verb::Send { inline }),
        any::<bool>().prop_map(|inline| Verb::Write { inline }),
        Just(Verb::Read),
    ];
    let length = prop_oneof![3 => 0..9usize, 3 => 1000..9000usize, 1 => 64_740..64_750usize, 1 => 0..140_000usize];
    (0..2usize, verb, length)
}

proptest! {
    #![proptest_config(Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(5040),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn everything_arrives_whole_and_in_order(
        operations in vec(operation(), 1..16),
        quotas in vec(prop_oneof![1..60usize, 1..100_000usize], 6),
        (crc, unaligned) in any::<(bool, bool)>(),
    ) {
        let wishes = Wishes { crc, inbound_reads: 2, outbound_reads: 5 };
        let (reply, responder) = wishes.accept(&wishes.request(b""), b"");
        let terms = [wishes.conclude(&reply).unwrap(), responder];
        let mut ends = terms.map(|terms| End::new(Terms { unaligned, ..terms }, MSS));
        let mut pipes = [Pipe::default(), Pipe::default()];
        let mut expected: [[Vec<_>; 2]; 2] = Default::default();
        let (mut windows, mut operations) = (Vec::new(), operations.into_iter().enumerate());

        // One turn in seven moves all that it can, so that small quotas do not take for ever.
        let mut quotas = quotas.into_iter().chain([ALL]).cycle();
        for _ in 0..200 {
            if let Some((seed, (side, verb, length))) = operations.next() {
                let (bytes, blank) = (pattern(length, seed), vec![0; length + 1]);
                let framed = [&[0], &bytes[..]].concat();
                let mut brought = Vec::new();
                match verb {
                    Verb::Send { inline } => {
                        ends[side].send(&bytes, None, inline);
                        expected[1 - side][Queue::Recv as usize].push((Status::SUCCESS, bytes));
                    }
                    Verb::Write { inline } => {
                        let window = ends[1 - side].open(blank, false, true);
                        ends[side].send(&bytes, Some(at(window.place, 1)), inline);
                        windows.push((window, framed));
                    }
                    Verb::Read => {
                        let window = ends[1 - side].open(framed.clone(), true, false);
                        ends[side].read(length, at(window.place, 1));
                        windows.push((window, framed));
                        brought = bytes;
                    }
                }
                expected[side][Queue::Send as usize].push((Status::SUCCESS, brought));
            }
            for side in 0..2 {
                if ends[side].session.is_stalled() {
                    ends[side].post_recv(140_000);
                }
                ends[side].transmit(&mut pipes[side], quotas.next().unwrap());
                ends[side].receive(&mut pipes[1 - side], quotas.next().unwrap());
            }
        }

        for (end, [sends, receives]) in ends.iter_mut().zip(expected) {
            prop_assert!(end.failure.is_none(), "{:?}", end.failure);
            prop_assert!(end.completions(Queue::Send) == sends);
            prop_assert!(end.completions(Queue::Recv) == receives);
        }
        for (window, contents) in windows {
            prop_assert!(window.revoke() == contents);
        }
    }

    #[test]
    fn a_damaged_stream_harms_nothing(
        settings in any::<[u8; 2]>(),
        damage in vec(any::<(prop::sample::Index, u8)>(), 0..3),
    ) {
        let marked = |mut bytes: Vec<u8>, offset: usize, region: u8| {
            let mark = fuzz::PLACE_MARK.into_iter().chain([region]);
            bytes.splice(offset..offset + 12, mark);
            bytes
        };
        let (sink, source) = (Place::NOWHERE, Place::NOWHERE);
        let read = Message::ReadRequest(ReadRequest { sequence: 1, sink, length: 2000, source });
        let mut stream = [
            fpdu(send(1, 0), false, b"one"),
            marked(fpdu(Message::Write(sink), true, b"two"), 4, 0),
            fpdu(send(1, 3), true, b"three"),
            marked(fpdu(read, true, b""), 36, 1),
            fpdu(Message::ReadResponse(Place { key: 1 << 31 | 1, address: 0 }), true, &[4; 8]),
        ].concat();
        for (index, byte) in damage {
            *index.get_mut(&mut stream) = byte;
        }
        fuzz::stream(&[&[settings[0] & !1, settings[1]], &stream[..]].concat());
    }

    #[test]
    fn a_damaged_handshake_harms_nothing(
        data in vec(any::<u8>(), 0..252),
        damage in vec((12..24usize, any::<u8>()), 0..3),
    ) {
        let wishes = Wishes { crc: true, inbound_reads: 1, outbound_reads: 1 };
        let mut frame = wishes.request(&data).emit(Kind::Request);
        for (index, byte) in damage {
            frame[index] = byte;
        }
        fuzz::handshake(&frame);
    }
}

#[test]
fn a_stream_may_be_cut_at_any_byte() {
    let script = |client: &mut End, server: &mut End| {
        let window = server.open(pattern(4200, 1), true, true);
        client.send(b"", None, false);
        client.send(&pattern(4101, 2), None, false);
        client.read(3, at(window.place, 4150));
        client.send(&pattern(4102, 3), Some(window.place), false);
        client.send(b"last", None, true);
        (0..3).for_each(|_| server.post_recv(4101));
        window
    };
    for cut in 0..8400 {
        let (mut client, mut server) = pair();
        let (window, mut pipe) = (script(&mut client, &mut server), Pipe::default());
        client.transmit(&mut pipe, cut);
        client.transmit(&mut pipe, ALL);
        server.receive(&mut pipe, cut);
        server.receive(&mut pipe, ALL);
        converse(&mut server, &mut client);

        let messages = [vec![], pattern(4101, 2), b"last".to_vec()];
        assert!(server.completions(Queue::Recv) == messages.map(|bytes| (Status::SUCCESS, bytes)));
        assert_eq!(
            client.completions(Queue::Send)[2].1,
            pattern(4200, 1)[4150..4153]
        );
        assert!(window.revoke()[..4102] == pattern(4102, 3));
    }
}

#[test]
fn an_empty_send_has_the_standard_bytes() {
    let mut end = End::new(
        Terms {
            crc: false,
            ..TERMS
        },
        MSS,
    );
    end.send(b"", None, false);
    let words = [0x0012_4143, 0, 0, 1, 0, 0].map(u32::to_be_bytes);
    assert_eq!(output(&mut end), words.as_flattened());
}

#[test]
fn a_peer_that_needs_alignment_gets_whole_fpdus_within_a_segment() {
    let (mut end, mut pipe) = (
        End::new(
            Terms {
                unaligned: false,
                ..TERMS
            },
            MSS,
        ),
        Pipe::default(),
    );
    for length in [5000, 1, 1400, 2] {
        end.send(&pattern(length, 0), None, false);
        end.read(1, Place::NOWHERE);
    }
    end.transmit(&mut pipe, ALL);
    assert!(pipe.writes.len() > 4);
    let mut rest = &*pipe.bytes.make_contiguous();
    for length in pipe.writes {
        assert!(length <= MSS);
        let mut record = rest.split_off(..length).unwrap();
        while let [high, low, ..] = *record {
            let length = usize::from(u16::from_be_bytes([high, low]));
            record = &record[(2 + length).next_multiple_of(4) + 4..];
        }
    }
}

#[test]
fn a_responder_waits_for_any_kind_of_ready_message() {
    for opening in [Opening::ReadyWrite, Opening::ReadyRead, Opening::ReadySend] {
        let mut client = End::new(Terms { opening, ..TERMS }, MSS);
        let mut server = End::new(
            Terms {
                opening: Opening::AwaitReady,
                inbound_reads: 0,
                ..TERMS
            },
            MSS,
        );
        for end in [&mut client, &mut server] {
            end.post_recv(5);
            end.send(b"hello", None, false);
        }
        assert_eq!(output(&mut server), b"");
        converse(&mut client, &mut server);
        for end in [&mut client, &mut server] {
            assert_eq!(
                end.completions(Queue::Recv),
                [(Status::SUCCESS, b"hello".to_vec())]
            );
            assert_eq!(statuses(end, Queue::Send), [Status::SUCCESS]);
        }
    }
}

#[test]
fn a_message_that_is_too_long_fails_its_receive() {
    let (mut client, mut server) = pair();
    (0..2).for_each(|_| server.post_recv(70_000));
    client.send(&pattern(70_001, 0), None, false);
    converse(&mut client, &mut server);
    assert_eq!(
        statuses(&mut server, Queue::Recv),
        [Status::LOCAL_LENGTH, Status::FLUSHED]
    );
    assert!(matches!(
        server.failure,
        Some(Error::MessageTooLong { capacity: 70_000 })
    ));
    assert!(matches!(
        client.failure,
        Some(Error::Failed {
            operation: "send",
            ..
        })
    ));
}

#[test]
fn access_beyond_what_was_opened_is_refused() {
    for (is_allowed, key_change, offset) in [
        (false, 0, 0),
        (true, 1, 0),
        (true, 0, -1),
        (true, 0, 1),
        (true, 0, i64::MAX),
    ] {
        for verb in ["read", "write"] {
            let (mut client, mut server) = pair();
            let is_readable = is_allowed == (verb == "read");
            let window = server.open(vec![7; 64], is_readable, !is_readable);
            let mut place = at(window.place, offset);
            place.key ^= key_change;
            match verb {
                "read" => client.read(64, place),
                _ => client.send(&[9; 64], Some(place), false),
            }
            client.read(0, place);
            converse(&mut client, &mut server);

            let first = if verb == "read" {
                Status::REMOTE_ACCESS
            } else {
                Status::SUCCESS
            };
            assert_eq!(statuses(&mut client, Queue::Send), [first, Status::FLUSHED]);
            assert!(matches!(
                client.failure,
                Some(Error::Failed { operation, status: Status::REMOTE_ACCESS }) if operation == verb
            ));
            assert_eq!(window.revoke(), [7; 64]);
        }
    }
}

#[test]
fn revoking_in_mid_transfer_fails_the_connection() {
    const LENGTH: usize = 50_000;
    for (crc, is_read) in [(false, false), (false, true), (true, false)] {
        let [mut client, mut server] = [(); 2].map(|()| End::new(Terms { crc, ..TERMS }, MSS));
        let (window, mut pipe) = (server.open(vec![7; LENGTH], true, true), Pipe::default());
        match is_read {
            true => client.read(LENGTH, window.place),
            false => client.send(&[9; LENGTH], Some(window.place), false),
        }
        client.transmit(&mut pipe, ALL);
        server.receive(&mut pipe, 1000);
        server.transmit(&mut Pipe::default(), 1000);
        let memory = window.revoke();
        server.receive(&mut pipe, ALL);
        assert!(output(&mut server).len() < 100);
        assert!(matches!(server.failure, Some(Error::Protocol(_))));
        assert!(memory[1000..].iter().all(|&byte| byte == 7));
    }
}

#[test]
fn each_broken_rule_draws_its_terminate() {
    let altered = |index: usize, byte| {
        let mut bytes = fpdu(send(1, 0), true, b"data");
        bytes[index] = byte;
        bytes
    };
    let read = |sequence| {
        let (sink, source) = (Place::NOWHERE, Place::NOWHERE);
        fpdu(
            Message::ReadRequest(ReadRequest {
                sequence,
                sink,
                length: 0,
                source,
            }),
            true,
            b"",
        )
    };
    let response = |key: u32, address, last, payload: &[u8]| {
        fpdu(
            Message::ReadResponse(Place {
                key: key | 1 << 31,
                address,
            }),
            last,
            payload,
        )
    };
    for (bytes, violation) in [
        (altered(1, 17), Violation::Malformed),
        (altered(2, 0x42), Violation::Version),
        (altered(3, 0x48), Violation::Opcode),
        (altered(3, 0x44), Violation::Invalidate),
        (altered(11, 1), Violation::Queue),
        (altered(15, 2), Violation::Sequence),
        (altered(19, 1), Violation::Offset),
        (altered(20, 0), Violation::Checksum),
        (read(2), Violation::Sequence),
        (
            [read(1), read(2), read(3)].concat(),
            Violation::TooManyReads,
        ),
        (response(2, 0, true, b"1234"), Violation::PlacementKey),
        (response(1, 1, false, b"234"), Violation::PlacementRange),
        (response(1, 0, true, b"123"), Violation::PlacementRange),
        (response(1, 0, false, b"12345"), Violation::PlacementRange),
        (response(1, 0, true, b"1234").repeat(2), Violation::Opcode),
    ] {
        let mut end = End::new(TERMS, MSS);
        end.post_recv(100);
        end.read(4, Place::NOWHERE);
        output(&mut end);
        feed(&mut end, &bytes);
        assert_eq!(statuses(&mut end, Queue::Recv), [Status::FLUSHED]);
        assert_eq!(
            Terminate::parse(&output(&mut end)[20..]).violation(),
            Some(violation)
        );
    }
}

#[test]
fn a_terminate_follows_the_fpdu_that_it_interrupts() {
    let ((mut client, mut server), mut pipe) = (pair(), Pipe::default());
    client.post_recv(5000);
    server.send(&pattern(5000, 0), None, false);
    server.transmit(&mut pipe, 100);
    client.read(1, Place::NOWHERE);
    feed(&mut server, &output(&mut client));
    assert_eq!(statuses(&mut server, Queue::Send), [Status::FLUSHED]);
    server.transmit(&mut pipe, ALL);
    client.receive(&mut pipe, ALL);
    assert_eq!(statuses(&mut client, Queue::Send), [Status::REMOTE_ACCESS]);
}

#[test]
fn a_send_after_only_the_sends_were_closed_is_flushed() {
    let (mut client, _server) = pair();
    client.session.close_sends();
    client.send(&pattern(1, 0), None, false);
    assert_eq!(statuses(&mut client, Queue::Send), [Status::FLUSHED]);
}

#[test]
fn a_terminate_in_siws_bit_order_is_understood() {
    let violation = |payload: [u8; 4]| Terminate::parse(&payload).violation();
    assert_eq!(violation([0x21, 0x02, 0x00, 0]), Some(Violation::NoReceive));
    assert_eq!(violation([0x10, 0x00, 0x07, 0]), Some(Violation::ReadKey));
}
