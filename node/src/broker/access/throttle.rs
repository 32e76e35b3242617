//! Slows down password guessing.
//!
//! Failures are counted by source address, and only ever cause a delay. So guessing never locks a user out, and does
//! not affect logins from other addresses.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use lru::LruCache;

/// This many failures cause no delay.
const FREE_FAILURES: u32 = 5;
const FIRST_DELAY: Duration = Duration::from_millis(125);
const DELAY_MAX: Duration = Duration::from_secs(2);
/// Failures are forgotten when there has been none for this long.
const FORGET_AFTER: Duration = Duration::from_mins(1);
/// How many counts of failures are kept. Beyond that, the least recently used is dropped.
const COUNTS_MAX: NonZeroUsize = NonZeroUsize::new(8192).expect("it is not zero");

/// How a login attempt is slowed down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Penalty {
    /// The wait before the check. After the check it would be useless: a guesser would take silence for a refusal.
    pub(super) delay: Duration,
    /// Whether the address has been failing repeatedly, under any user names.
    pub(super) source_is_failing: bool,
}

pub(super) struct Throttle {
    keys: RandomState,
    /// Keyed by a hash of the source address, and also by a hash of the address and the user name.
    failures: LruCache<u64, Failures>,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { keys: RandomState::new(), failures: LruCache::sparse(COUNTS_MAX) }
    }
}

struct Failures {
    count: u32,
    last: Instant,
}

impl Throttle {
    pub(super) fn penalty(&mut self, from: IpAddr, name: &[u8], now: Instant) -> Penalty {
        let [of_source, of_name] = self.keys(from, name).map(|key| self.count(key, now));
        let doublings = of_name.checked_sub(FREE_FAILURES);
        let delay = doublings.map_or(Duration::ZERO, |doublings| FIRST_DELAY * 2_u32.saturating_pow(doublings));
        Penalty { delay: delay.min(DELAY_MAX), source_is_failing: of_source >= FREE_FAILURES }
    }

    pub(super) fn record_failure(&mut self, from: IpAddr, name: &[u8], now: Instant) {
        for key in self.keys(from, name) {
            let count = self.count(key, now).saturating_add(1);
            self.failures.put(key, Failures { count, last: now });
        }
    }

    fn count(&mut self, key: u64, now: Instant) -> u32 {
        self.failures
            .get(&key)
            .filter(|failures| now < failures.last + FORGET_AFTER)
            .map_or(0, |failures| failures.count)
    }

    fn keys(&self, from: IpAddr, name: &[u8]) -> [u64; 2] {
        // One machine can choose among a whole /64 block of IPv6 addresses, so the block counts as one source.
        let source = match from {
            IpAddr::V4(_) => from,
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        };
        [self.keys.hash_one(source), self.keys.hash_one((source, name))]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_a_bound_and_is_forgotten() {
        let mut throttle = Throttle::default();
        let from = [192, 0, 2, 1].into();
        let now = Instant::now();
        let delays = [(); 100].map(|()| {
            throttle.record_failure(from, b"admin", now);
            throttle.penalty(from, b"admin", now).delay.as_millis()
        });
        assert_eq!((&delays[..10], delays[99]), (&[0, 0, 0, 0, 125, 250, 500, 1000, 2000, 2000][..], 2000));
        assert_eq!(throttle.penalty(from, b"admin", now + FORGET_AFTER), Penalty::default());
    }

    #[test]
    fn guesses_delay_only_their_own_source_and_name() {
        let mut throttle = Throttle::default();
        let now = Instant::now();
        for host in 0..100 {
            throttle.record_failure(format!("2001:db8::{host}").parse().unwrap(), b"admin", now);
        }
        let mut penalty = |from: &str, name| throttle.penalty(from.parse().unwrap(), name, now);
        assert_eq!(penalty("2001:db8::ffff", b"admin"), Penalty { delay: DELAY_MAX, source_is_failing: true });
        assert_eq!(penalty("2001:db8::ffff", b"other"), Penalty { delay: Duration::ZERO, source_is_failing: true });
        assert_eq!(penalty("2001:db8:0:1::1", b"admin"), Penalty::default());
    }

    #[test]
    fn the_counts_stay_bounded_and_keep_a_source_that_goes_on_guessing() {
        let mut throttle = Throttle::default();
        let now = Instant::now();
        let guesser = [192, 0, 2, 1].into();
        for name in 0..2 * COUNTS_MAX.get() {
            throttle.record_failure([192, 0, 2, 2].into(), &name.to_le_bytes(), now);
            throttle.record_failure(guesser, b"admin", now);
        }
        assert_eq!(throttle.failures.len(), COUNTS_MAX.get());
        assert_eq!(throttle.penalty(guesser, b"admin", now).delay, DELAY_MAX);
    }
}
