//! An exhaustive check of the real wait machine, and proof that the check can fail.

#[path = "../../src/wait/machine.rs"]
mod machine;
mod model;

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use model::Rule;

fn holds(rule: Rule) {
    for completions in [[4, 0], [2, 1], [1, 2]] {
        let states = model::check(rule, completions).unwrap();
        assert!(states > 10_000, "only {states} states were explored");
    }
}

#[test]
fn promises_hold_when_only_new_entries_fire() {
    holds(Rule::NewEntries);
}

#[test]
fn promises_hold_when_queued_entries_fire_too() {
    holds(Rule::QueuedEntriesToo);
}

/// Each classic mistake: a piece of the machine's source, what replaces it, and what goes wrong.
const MISTAKES: [(&str, &str, &str); 5] = [
    // No poll between the arm and the sleep.
    ("poll_again |= ", "", "a wake-up is lost"),
    // The arm is forgotten on return.
    (
        "return Ok(true);",
        "disarm(wait); return Ok(true);",
        "events pile up",
    ),
    // The arm is forgotten on a timeout.
    (
        "wait.sleep()?",
        "wait.sleep().inspect_err(|_| disarm(wait))?",
        "events pile up",
    ),
    // An empty wake-up is not followed by a new arm.
    ("*wait.state(queue) = Arm::Idle;", "", "a wake-up is lost"),
    // An event is not acknowledged.
    ("wait.ack_event(queue);", "", "acks differ from reads"),
];

const DISARM: &str = "
    fn disarm<W: Wait>(wait: &mut W) {
        for queue in wait.awaited().into_iter().flatten() { *wait.state(queue) = Arm::Idle; }
    }";

/// Compiles the machine's source with each mistake in it, so that the product needs no switches.
#[test]
fn each_classic_mistake_is_caught() {
    let machine = include_str!("../../src/wait/machine.rs");
    let (mut source, mut checks) = (String::new(), String::new());
    for (index, (original, mistake, _)) in MISTAKES.iter().enumerate() {
        assert_eq!(
            machine.matches(original).count(),
            1,
            "update this test for `{original}`"
        );
        let (mutant, model) = (machine.replace(original, mistake), include_str!("model.rs"));
        write!(
            source,
            "mod m{index} {{ mod machine {{ {mutant} {DISARM} }} pub mod model {{ {model} }} }}"
        )
        .unwrap();
        write!(
            checks,
            "{{ use m{index}::model::*; println!(\"{{:?}}\", check(Rule::NewEntries, [2, 0])); }}"
        )
        .unwrap();
    }
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("wait_mutants");
    fs::write(
        program.with_extension("rs"),
        format!("{source} fn main() {{ {checks} }}"),
    )
    .unwrap();
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc
        .args(["--edition=2024", "-Awarnings", "-o"])
        .arg(&program)
        .arg(program.with_extension("rs"));
    assert!(rustc.status().unwrap().success());

    let verdicts = String::from_utf8(Command::new(&program).output().unwrap().stdout).unwrap();
    assert_eq!(verdicts.lines().count(), MISTAKES.len());
    for (verdict, (original, _, harm)) in verdicts.lines().zip(MISTAKES) {
        assert!(
            verdict.starts_with(&format!("Err(\"{harm}")),
            "changing `{original}` gave {verdict}"
        );
    }
}
