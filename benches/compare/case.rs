//! One piece of work, and who competes at it.

use anyhow::Result;

use crate::launch::{Bench, Run, Sample};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Micros,
    Nanos,
    Instructions,
    PercentOfCore,
    Each,
    PerSecond,
    MibPerSecond,
}

impl Unit {
    pub fn label(self) -> &'static str {
        match self {
            Self::Micros => "us",
            Self::Nanos => "ns",
            Self::Instructions => "instructions",
            Self::Each => "for each",
            Self::PercentOfCore => "% of a core",
            Self::PerSecond => "/s",
            Self::MibPerSecond => "MiB/s",
        }
    }

    /// How many times as fast `ours` is as `theirs`.
    pub fn ratio(self, ours: f64, theirs: f64) -> f64 {
        match self {
            Self::PerSecond | Self::MibPerSecond => ours / theirs,
            _ => theirs / ours,
        }
    }
}

pub struct Contender {
    pub name: String,
    pub run: Run,
    /// How many times as fast it should be as the best of the named contenders.
    pub goals: Vec<(f64, Vec<&'static str>)>,
}

impl Contender {
    pub fn new(name: impl Into<String>, run: Run) -> Self {
        Self {
            name: name.into(),
            run,
            goals: Vec::new(),
        }
    }

    /// A goal of 0 only shows the ratio. Rivals that are not in the case are left out.
    pub fn goal(mut self, ratio: f64, rivals: &[&'static str]) -> Self {
        self.goals.push((ratio, rivals.to_vec()));
        self
    }
}

pub struct Case {
    pub title: String,
    pub unit: Unit,
    pub contenders: Vec<Contender>,
    scattered: bool,
}

/// One contender's rounds.
pub struct Summary {
    pub rounds: Vec<f64>,
    pub median: f64,
    pub least: f64,
    pub most: f64,
    /// Cores kept busy by both ends together, from start to exit.
    pub cores: f64,
    pub cpu_seconds: f64,
}

impl Case {
    pub fn new(
        title: impl Into<String>,
        unit: Unit,
        contenders: impl IntoIterator<Item = Contender>,
    ) -> Self {
        Self {
            title: title.into(),
            unit,
            contenders: contenders.into_iter().collect(),
            scattered: false,
        }
    }

    /// For short rounds whose figure depends on the cores that their threads happen to land on.
    pub fn scattered(mut self) -> Self {
        self.scattered = true;
        self
    }

    /// Takes the contenders in turn, round after round, so that drift hits them all alike.
    pub fn run(&self, bench: &Bench, rounds: u32) -> Vec<Result<Summary>> {
        let mut samples: Vec<Vec<Result<Sample>>> =
            self.contenders.iter().map(|_| Vec::new()).collect();
        for _ in 0..rounds * if self.scattered { 3 } else { 1 } {
            for (contender, samples) in self.contenders.iter().zip(&mut samples) {
                if samples.iter().all(Result::is_ok) {
                    samples.push(bench.sample(&contender.run));
                }
            }
        }
        samples
            .into_iter()
            .map(|samples| Ok(summarise(samples.into_iter().collect::<Result<_>>()?)))
            .collect()
    }
}

pub fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures: Vec<f64> = figures.collect();
    figures.sort_by(f64::total_cmp);
    (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.0
}

fn summarise(samples: Vec<Sample>) -> Summary {
    let each = |figure: fn(&Sample) -> f64| samples.iter().map(figure);
    let values = each(|sample| sample.value);
    Summary {
        median: median(values.clone()),
        least: values.clone().fold(f64::INFINITY, f64::min),
        most: values.clone().fold(0.0, f64::max),
        rounds: values.collect(),
        cores: median(each(|sample| sample.cpu_seconds / sample.seconds)),
        cpu_seconds: median(each(|sample| sample.cpu_seconds)),
    }
}
