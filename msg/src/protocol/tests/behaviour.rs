//! What the protocol costs, and how it treats a slow reader.

use super::{connected, send, settle};
use crate::Error;
use crate::protocol::Grant;

#[test]
fn a_ping_pong_needs_no_frame_but_its_messages() {
    let mut ends = connected(1000, 1000);
    for from in [0, 1].repeat(1000) {
        send(&mut ends, from, &[7; 64]);
        assert_eq!(ends[1 - from].try_recv().unwrap().unwrap().len(), 64);
    }
    assert_eq!(ends.map(|end| end.stats.frames_sent), [1001, 1000]);
}

#[test]
fn fed_messages_share_frames() {
    let mut ends = connected(1000, usize::MAX);
    for _ in 0..100_000 {
        while ends[0].feed(&mut [7; 64][..].into()).is_err() {
            settle(&mut ends);
        }
    }
    assert!(ends[0].stats.frames_sent < 200);
}

#[test]
fn a_sender_is_paused_at_the_backlog_and_resumes() {
    let backlog = 100_000;
    let mut ends = connected(1000, backlog);
    for _ in 0..10_000 {
        let _ = ends[0].send(&mut [7; 200][..].into());
        settle(&mut ends);
    }
    let accepted = ends[0].stats.messages_sent as usize;
    assert!((backlog / 232..=backlog / 232 + 256).contains(&accepted));
    for _ in 0..accepted {
        ends[1].try_recv().unwrap().unwrap();
    }
    settle(&mut ends);
    ends[0].send(&mut [7; 200][..].into()).unwrap();
}

#[test]
fn messages_of_any_size_cross_whatever_the_backlog() {
    let mut ends = connected(u32::MAX, 0);
    let bytes = vec![7; 10 << 20];
    let mut messages = [bytes[..].into(), bytes[..].into()].map(Some);
    for _ in 0..1000 {
        for (end, slot) in ends.iter_mut().zip(&mut messages) {
            slot.take_if(|message| end.send(message).is_ok());
        }
        settle(&mut ends);
    }
    for mut end in ends {
        assert_eq!(end.try_recv().unwrap().unwrap(), bytes);
    }
}

#[test]
fn resting_leaves_the_peer_with_only_its_base_receives() {
    let mut ends = connected(u32::MAX, usize::MAX);
    send(&mut ends, 0, &vec![7; 5 << 20]);
    assert!(ends[1].link.port().posted.iter().sum::<usize>() > 100_000);
    ends[0].rest();
    settle(&mut ends);
    let posted = &ends[1].link.port().posted;
    assert!(posted.iter().all(|&size| size == Grant::BASE.size()));
}

#[test]
fn finishing_does_not_wait_for_a_peer_that_is_not_reading() {
    let mut ends = connected(1000, 1000);
    while ends[0].send(&mut b"x"[..].into()).is_ok() {}
    ends[0].try_finish().unwrap();
    assert!(matches!(
        ends[0].send(&mut b"x"[..].into()),
        Err(Error::Finished)
    ));
}

#[test]
fn closing_after_the_peer_has_left_succeeds_only_if_it_had_read_everything() {
    for has_read in [true, false] {
        let [mut client, mut server] = connected(1000, 1000);
        client.send(&mut b"x"[..].into()).unwrap();
        if has_read {
            client.link.deliver();
            server.try_recv().unwrap();
        }
        server.leave();
        while server.link.deliver() {}
        server.end(Error::Cancelled);
        server.link.deliver();
        assert_eq!(client.try_close().is_ok(), has_read);
    }
}

#[test]
fn one_receiving_call_copies_only_a_part_of_a_long_message() {
    let mut ends = connected(u32::MAX, usize::MAX);
    ends[0].link.port().limits.longest_frame = 4 << 20;
    ends[1].link.port().limits.allowance = 1 << 30;
    let bytes = vec![7; 10 << 20];
    send(&mut ends, 0, &bytes.repeat(4));
    ends[1].try_recv().unwrap();
    ends[0].send(&mut bytes[..].into()).unwrap();
    while ends[0].link.deliver() {}
    assert!(matches!(ends[1].try_recv(), Err(Error::WouldBlock)));
    let message = (0..2).find_map(|_| ends[1].try_recv().ok()).flatten();
    assert!(message.unwrap() == bytes);
}

#[test]
fn a_stream_that_never_waits_still_gets_its_credits_in_few_frames() {
    let mut ends = connected(1000, usize::MAX);
    for _ in 0..10_000 {
        ends[0].send(&mut [7; 64][..].into()).unwrap();
        ends[0].link.deliver();
        ends[1].try_recv().unwrap();
        ends[1].link.deliver();
    }
    assert!(ends[1].stats.frames_sent < 100);
}

#[test]
fn a_receive_reports_the_post_that_ended_the_connection() {
    let [mut client, _] = connected(1000, 1000);
    client.link.port().refuses = true;
    let failure = client.send(&mut [7][..].into()).unwrap_err().to_string();
    assert_eq!(client.try_recv().unwrap_err().to_string(), failure);
}

#[test]
fn a_peer_that_got_the_frame_of_a_failed_post_is_not_blamed() {
    let [mut client, mut server] = connected(1000, 1000);
    client.link.port().refuses = true;
    let failure = client.send(&mut [7][..].into()).unwrap_err().to_string();
    server.stats.frames_received += 1;
    server.send(&mut b"reply"[..].into()).unwrap();
    let reply = server.link.port().outbound.pop_front().unwrap();
    client.link.port().arrived.push_back(reply);
    assert_eq!(client.try_recv().unwrap().unwrap(), "reply");
    assert_eq!(client.try_recv().unwrap_err().to_string(), failure);
}
