//! Deciding when a silent peer is dead.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// TCP keeps time in ticks of up to 10 ms.
const CLOCK_ERROR: Duration = Duration::from_millis(20);

/// When the check after one at `now` is due: in at most half of `bound`, and at least 3/8.
///
/// All of a process's checks fall on one grid, so that one wake-up serves many connections.
pub(crate) fn next_check(now: Instant, bound: Duration) -> Instant {
    static ORIGIN: OnceLock<Instant> = OnceLock::new();
    let latest = now + bound / 2;
    let since_origin = latest.saturating_duration_since(*ORIGIN.get_or_init(|| now));
    latest - Duration::from_nanos((since_origin.as_nanos() % (bound / 8).as_nanos()) as u64)
}

/// The send queue at one of the two checks in each keepalive bound.
#[derive(Clone, Copy)]
pub(super) struct Observation {
    /// The probe that is still in flight, if any.
    pub probe: Option<u64>,
    /// Requests below this number have finished.
    pub retired: u64,
    /// The device fails an unanswered request by itself, as on InfiniBand and RoCE.
    pub device_gives_up: bool,
    /// How long the peer has owed an acknowledgement, if the provider can tell.
    pub unanswered_for: Option<Duration>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Probe,
    Wait,
    Dead,
}

/// A probe goes out at one check and must be answered by the next.
#[derive(Default)]
pub(super) struct Keepalive {
    retired_before: u64,
    last_check: Option<Instant>,
}

impl Keepalive {
    /// When the next check is due, if that is after `now`.
    pub fn resting_until(&self, now: Instant, bound: Duration) -> Option<Instant> {
        Some(next_check(self.last_check?, bound)).filter(|&due| now < due)
    }

    pub fn judge(&mut self, now: Instant, seen: Observation) -> Verdict {
        let period = self.last_check.replace(now).map(|last| now - last);
        let moved = std::mem::replace(&mut self.retired_before, seen.retired) != seen.retired;
        // Since the last check there has always been something to acknowledge, or an answer.
        let silence = seen.unanswered_for.zip(period);
        if silence.is_some_and(|(silence, period)| silence > period + CLOCK_ERROR) {
            return Verdict::Dead;
        }
        match seen.probe {
            None => Verdict::Probe,
            // The probe is only waiting its turn.
            Some(_) if moved || seen.unanswered_for.is_some() => Verdict::Wait,
            // It may be stuck behind a Send for which a busy peer has posted no receive.
            Some(probe) if seen.retired < probe && seen.device_gives_up => Verdict::Wait,
            Some(_) => Verdict::Dead,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    fn verdicts<const N: usize>(
        device_gives_up: bool,
        checks: [(Option<u64>, u64); N],
    ) -> [Verdict; N] {
        let mut keepalive = Keepalive::default();
        checks.map(|(probe, retired)| {
            let seen = Observation {
                probe,
                retired,
                device_gives_up,
                unanswered_for: None,
            };
            keepalive.judge(Instant::now(), seen)
        })
    }

    #[test]
    fn checks_share_a_grid_and_keep_the_bound() {
        let (start, bound) = (Instant::now(), Duration::from_secs(8));
        let mut times = Vec::new();
        for now in (0..4000).map(|millis| start + Duration::from_millis(millis)) {
            let due = next_check(now, bound);
            assert!((bound * 3 / 8..=bound / 2).contains(&(due - now)));
            let late = due + Duration::from_millis(30);
            assert_eq!(next_check(late, bound), due + bound / 2);
            times.push(due);
        }
        times.dedup();
        assert!(times.len() <= 5);
    }

    #[test]
    fn acknowledgements_overrule_the_probe() {
        let judge = |probe, unanswered_ms, period_ms: Option<u64>| {
            let start = Instant::now();
            let mut keepalive = Keepalive {
                retired_before: 0,
                last_check: period_ms.map(|_| start),
            };
            let seen = Observation {
                probe,
                retired: 0,
                device_gives_up: false,
                unanswered_for: Some(Duration::from_millis(unanswered_ms)),
            };
            keepalive.judge(start + Duration::from_millis(period_ms.unwrap_or(0)), seen)
        };
        assert_eq!(judge(None, 9000, None), Probe);
        assert_eq!(judge(None, 510, Some(500)), Probe);
        assert_eq!(judge(Some(0), 0, Some(500)), Wait);
        assert_eq!(judge(None, 900, Some(500)), Dead);
    }

    #[test]
    fn an_unanswered_probe_is_fatal_at_the_next_check() {
        for device_gives_up in [false, true] {
            assert_eq!(
                verdicts(device_gives_up, [(None, 0), (None, 1), (Some(1), 1)]),
                [Probe, Probe, Dead]
            );
        }
    }

    #[test]
    fn a_probe_behind_other_requests_is_given_time() {
        let checks = [(None, 0), (Some(9), 4), (Some(9), 4)];
        assert_eq!(verdicts(false, checks), [Probe, Wait, Dead]);
        assert_eq!(verdicts(true, checks), [Probe, Wait, Wait]);
    }
}
