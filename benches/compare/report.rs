//! Tables for people, and lines of JSON for programs.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;

use anyhow::Result;

use crate::case::{Case, Summary, median};
use crate::launch::Bench;

struct Ratio<'a> {
    times: f64,
    rival: &'a str,
    goal: f64,
}

/// For each goal of one contender, the ratio to the best rival that ran.
fn ratios<'a>(case: &'a Case, results: &[Result<Summary>], index: usize) -> Vec<Ratio<'a>> {
    let Ok(ours) = &results[index] else {
        return Vec::new();
    };
    let against = |(goal, rivals): &(f64, Vec<&str>)| {
        let ran = case
            .contenders
            .iter()
            .zip(results)
            .filter(|(rival, _)| rivals.contains(&&*rival.name));
        ran.filter_map(|(rival, theirs)| {
            // The machine changes speed every few seconds, so only neighbours compare.
            let pairs = ours.rounds.iter().zip(&theirs.as_ref().ok()?.rounds);
            let times = median(pairs.map(|(&ours, &theirs)| case.unit.ratio(ours, theirs)));
            Some(Ratio {
                times,
                rival: &rival.name,
                goal: *goal,
            })
        })
        .min_by(|one, other| one.times.total_cmp(&other.times))
    };
    case.contenders[index]
        .goals
        .iter()
        .filter_map(against)
        .collect()
}

/// Three significant digits.
fn short(figure: f64) -> String {
    let decimals = (2 - figure.max(1e-3).log10().floor() as i32).max(0) as usize;
    format!("{figure:.decimals$}")
}

pub fn print(bench: &Bench, case: &Case, results: &[Result<Summary>]) {
    println!(
        "\n{}: {} ({})",
        bench.device.name(),
        case.title,
        case.unit.label()
    );
    for (index, (contender, result)) in case.contenders.iter().zip(results).enumerate() {
        let summary = match result {
            Ok(summary) => summary,
            Err(error) => {
                println!("  {:<26} not measured: {error:#}", contender.name);
                continue;
            }
        };
        let verdicts = ratios(case, results, index).into_iter().map(
            |Ratio { times, rival, goal }| match goal {
                0.0 => format!("{times:.2}x {rival}"),
                _ if times >= goal => format!("{times:.2}x {rival} (goal {goal})"),
                _ => format!("{times:.2}x {rival} (BELOW goal {goal})"),
            },
        );
        let spread = format!("{}..{}", short(summary.least), short(summary.most));
        let (name, median, verdicts) = (
            &contender.name,
            short(summary.median),
            verdicts.collect::<Vec<_>>().join(", "),
        );
        let cpu = format!(
            "cpu {:.2} s, {:.1} cores",
            summary.cpu_seconds, summary.cores
        );
        println!("  {name:<26} {median:>9} {spread:>19}  {cpu}  {verdicts}");
    }
}

pub fn record(path: &Path, bench: &Bench, case: &Case, results: &[Result<Summary>]) -> Result<()> {
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    for (index, contender) in case.contenders.iter().enumerate() {
        for Ratio { times, rival, goal } in ratios(case, results, index) {
            let line = serde_json::json!({
                "device": bench.device.name(), "case": case.title, "contender": contender.name,
                "rival": rival, "ratio": times, "goal": goal,
            });
            writeln!(file, "{line}")?;
        }
    }
    Ok(())
}
