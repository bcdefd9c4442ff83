//! Keeping dumps that trigger themselves rare.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const HOUR: Duration = Duration::from_secs(3600);

pub(super) struct Limiter {
    cooldown: Duration,
    per_hour: usize,
    /// The latest times that were allowed, the oldest first.
    allowed: VecDeque<Instant>,
}

impl Limiter {
    pub(super) fn new(cooldown: Duration, per_hour: usize) -> Self {
        Self { cooldown, per_hour, allowed: VecDeque::new() }
    }

    /// Whether a dump may be made `now`; if so, it is counted.
    pub(super) fn allows(&mut self, now: Instant) -> bool {
        let within = |span: Duration, time: Option<&Instant>| {
            time.is_some_and(|time| now.duration_since(*time) < span)
        };
        let is_full = self.allowed.len() >= self.per_hour;
        if within(self.cooldown, self.allowed.back()) || is_full && within(HOUR, self.allowed.front()) {
            return false;
        }
        if is_full {
            self.allowed.pop_front();
        }
        self.allowed.push_back(now);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cooldown_and_the_cap_both_hold() {
        let (start, mut limiter) = (Instant::now(), Limiter::new(Duration::from_secs(300), 3));
        let allowed: Vec<u64> =
            (0..130).filter(|minute| limiter.allows(start + Duration::from_secs(minute * 60))).collect();
        assert_eq!(allowed, [0, 5, 10, 60, 65, 70, 120, 125]);
    }
}
