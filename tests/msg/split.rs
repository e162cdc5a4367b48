//! Two threads on one connection.

use std::time::Duration;

use harness::{Result, assert_error};
use rdma_msg::{Error, Spin};

use crate::support::*;

harness::tests![
    both_halves_stream_through_an_echo,
    a_sleeping_receiver_wakes_for_every_reply,
    a_blocked_sender_does_not_hold_up_the_receiver,
    aborting_one_half_wakes_the_other,
    a_half_that_never_sleeps_lets_the_other_work,
];

fn both_halves_stream_through_an_echo() -> Result<()> {
    let count = if is_soft()? { 30_000 } else { 3000 };
    let message = |number: usize| {
        pattern(
            number,
            if number % 1000 == 999 {
                MIB
            } else {
                number % 400
            },
        )
    };
    let (client, server) = pair_with(&untimed().receive_backlog(0))?;
    let server = spawn(|| echo(server));
    let (mut sender, mut receiver) = client.split()?;
    let sender = spawn(move || {
        (0..count).try_for_each(|number| sender.send(message(number)))?;
        sender.finish()?;
        Ok(sender)
    });
    for number in 0..count {
        assert!(
            receiver.recv()? == Some(message(number)),
            "message {number}"
        );
    }
    assert_eq!(receiver.recv()?, None);
    let whole = sender
        .join()?
        .reunite(receiver)
        .expect("they belong together");
    whole.close()?;
    server.join()
}

fn a_sleeping_receiver_wakes_for_every_reply() -> Result<()> {
    let (client, server) = pair_with(&untimed())?;
    let server = spawn(|| echo(server));
    let (mut sender, mut receiver) = client.split()?;
    let (heard, replies) = std::sync::mpsc::channel();
    let receiver = spawn(move || {
        while let Some(reply) = receiver.recv()? {
            heard.send(reply)?;
        }
        Ok(())
    });
    for number in 0..if is_soft()? { 5000 } else { 500 } {
        sender.send(pattern(number, 20))?;
        // This takes the reply from under the receiver, if it is there in time.
        for _ in 0..number % 4 {
            sender.prepare_to_wait()?;
        }
        assert_eq!(replies.recv()?, pattern(number, 20));
    }
    sender.finish()?;
    receiver.join()?;
    server.join()
}

fn a_blocked_sender_does_not_hold_up_the_receiver() -> Result<()> {
    let (client, mut server) = pair_with(&untimed().receive_backlog(0))?;
    let (mut sender, mut receiver) = client.split()?;
    let sender = spawn(move || Ok((0..5000).try_for_each(|_| sender.send("flood"))?));
    for number in 0..200 {
        server.send(pattern(number, 10))?;
        assert_eq!(receiver.recv()?, Some(pattern(number, 10)));
    }
    assert!(receiver.stats().messages_sent < 5000);
    (0..5000).try_for_each(|_| next(&mut server).map(drop))?;
    sender.join()
}

fn aborting_one_half_wakes_the_other() -> Result<()> {
    let (client, mut server) = pair_with(&untimed())?;
    let (mut sender, mut receiver) = client.split()?;
    sender.feed("the receiver is waiting")?;
    let receiver = spawn(move || Ok(receiver.recv()));
    next(&mut server)?;
    sender.abort();
    assert_error!(receiver.join()?, Error::Transport(rdma_cm::Error::Closed));
    assert_error!(server.recv(), Error::CutOff);
    Ok(())
}

fn a_half_that_never_sleeps_lets_the_other_work() -> Result<()> {
    let listener = bind(&untimed())?;
    let (client, server) = pair_through(&listener, &untimed().spin(Spin::For(Duration::MAX)))?;
    let server = spawn(|| echo(server));
    let (mut sender, mut receiver) = client.split()?;
    assert_error!(receiver.recv_timeout(BRIEFLY), Error::TimedOut { .. });
    let receiver = spawn(move || {
        for number in 0..300 {
            assert_eq!(receiver.recv()?, Some(pattern(number, 20)));
        }
        Ok(receiver.recv()?)
    });
    (0..300).try_for_each(|number| sender.send(pattern(number, 20)))?;
    sender.finish()?;
    assert_eq!(receiver.join()?, None);
    server.join()
}
