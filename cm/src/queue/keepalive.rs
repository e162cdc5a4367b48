//! Deciding when a silent peer is dead.

use std::time::Duration;

/// TCP keeps time in ticks of up to 10 ms.
const CLOCK_ERROR: Duration = Duration::from_millis(20);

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
    /// The time since the last check, if there was one.
    pub period: Option<Duration>,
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
}

impl Keepalive {
    pub fn judge(&mut self, seen: Observation) -> Verdict {
        let moved = std::mem::replace(&mut self.retired_before, seen.retired) != seen.retired;
        // Since the last check there has always been something to acknowledge, or an answer.
        let silence = seen.unanswered_for.zip(seen.period);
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
            keepalive.judge(Observation {
                probe,
                retired,
                device_gives_up,
                unanswered_for: None,
                period: None,
            })
        })
    }

    #[test]
    fn acknowledgements_overrule_the_probe() {
        let judge = |probe, unanswered_ms, period_ms: Option<u64>| {
            let (unanswered_for, period) = (
                Some(Duration::from_millis(unanswered_ms)),
                period_ms.map(Duration::from_millis),
            );
            Keepalive::default().judge(Observation {
                probe,
                retired: 0,
                device_gives_up: false,
                unanswered_for,
                period,
            })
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
