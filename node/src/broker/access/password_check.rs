//! Checks passwords at a bounded cost.
//!
//! Only a few slow hashes run at a time, on threads that serve no clients, and equal attempts share one hash.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use warren_machine::catalog::PasswordHash;

use super::hashes::{self, Hashing};
use super::throttle::Throttle;

const HASHES_AT_ONCE_MAX: usize = 2;
const WAIT_MAX: Duration = Duration::from_secs(5);
/// How many attempts each of the caches remembers.
const CACHE_ENTRIES_MAX: NonZeroUsize = NonZeroUsize::new(8192).expect("it is not zero");

/// A salted digest that identifies a login attempt. It reveals nothing about the password outside this process.
type Fingerprint = [u8; 32];

/// A password could not be checked in time.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Busy;

/// Checks this node's passwords, and remembers recent results and failures.
pub(super) struct PasswordChecker {
    salt: [u8; 32],
    /// One permit for each slow hash that may run.
    hash_permits: Arc<Semaphore>,
    /// Sources that keep failing wait for this permit first, so that together they take one place in the queue for
    /// `hash_permits`.
    failing_source_permit: Semaphore,
    /// Equal attempts share a cell, and so one hash. The stored hash is part of the key, so a result never goes stale.
    results: Mutex<LruCache<Fingerprint, Arc<OnceCell<bool>>>>,
    /// Attempts that have succeeded, by attempt and address. These are not delayed when another client at the same
    /// address fails.
    recent_successes: Mutex<LruCache<Fingerprint, ()>>,
    throttle: Mutex<Throttle>,
}

/// Records a failure when dropped, unless the password was found right.
///
/// A client that hangs up early must still be counted: with a fast hash the right password is accepted at once, so a
/// guesser learns enough without waiting for the refusal.
struct Attempt<'a> {
    throttle: &'a Mutex<Throttle>,
    from: IpAddr,
    name: &'a [u8],
    right: bool,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if !self.right {
            self.throttle.lock().record_failure(self.from, self.name, Instant::now());
        }
    }
}

impl PasswordChecker {
    pub(super) fn new() -> Self {
        Self {
            salt: rand::random(),
            hash_permits: Arc::new(Semaphore::new(HASHES_AT_ONCE_MAX)),
            failing_source_permit: Semaphore::new(1),
            results: Mutex::new(LruCache::sparse(CACHE_ENTRIES_MAX)),
            recent_successes: Mutex::new(LruCache::sparse(CACHE_ENTRIES_MAX)),
            throttle: Mutex::default(),
        }
    }

    /// Whether the password matches `stored`. Without a stored hash the answer is no, and takes as long as for a wrong
    /// password, so that it does not reveal which users exist.
    pub(super) async fn check(
        &self,
        from: IpAddr,
        name: &[u8],
        password: &[u8],
        stored: Option<&PasswordHash>,
    ) -> Result<bool, Busy> {
        // An empty password never matches, as in RabbitMQ, where users who log in by certificate are often given one.
        let stored = stored.filter(|_| !password.is_empty());
        let (algorithm, hash) = stored.map(|it| (it.algorithm.as_bytes(), it.hash.as_slice())).unwrap_or_default();
        let attempt = self.fingerprint(&[name, password, algorithm, hash]);
        let success_key = self.fingerprint(&[&attempt, from.to_string().as_bytes()]);
        if self.recent_successes.lock().get(&success_key).is_some() {
            return Ok(true);
        }
        let penalty = self.throttle.lock().penalty(from, name, Instant::now());
        if !penalty.delay.is_zero() {
            sleep(penalty.delay).await;
        }
        let mut outcome = Attempt { throttle: &self.throttle, from, name, right: false };
        outcome.right = stored.is_some_and(|stored| !hashes::is_slow(stored) && hashes::matches(stored, password));
        if !outcome.right {
            let result = self.shared_result(attempt);
            let checking = result.get_or_init(|| self.check_slowly(password, stored, penalty.source_is_failing));
            outcome.right = *timeout(WAIT_MAX, checking).await.or(Err(Busy))?;
        }
        if outcome.right {
            self.recent_successes.lock().put(success_key, ());
        }
        Ok(outcome.right)
    }

    /// Runs `hash` on a blocking thread, once a permit is free. The wait has no time limit.
    pub(super) async fn run<T: Send + 'static>(&self, hash: impl FnOnce() -> T + Send + 'static) -> T {
        let permit = self.hash_permits.clone().acquire_owned().await;
        let work = move || {
            // The thread holds the permit, because the hash runs on even if its caller has stopped waiting.
            let _permit = permit;
            let done = hash();
            // Otherwise the allocator would keep Argon2id's megabytes for as long as this thread lives.
            mimalloc::collect(true);
            done
        };
        match spawn_blocking(work).await {
            Ok(done) => done,
            Err(_) => std::future::pending().await, // The process is ending.
        }
    }

    /// Takes the time of one slow hash, even if there is no slow hash to compare with.
    async fn check_slowly(&self, password: &[u8], stored: Option<&PasswordHash>, source_is_failing: bool) -> bool {
        let _permit = if source_is_failing { Some(self.failing_source_permit.acquire().await) } else { None };
        let password = password.to_vec();
        let stored = stored.filter(|stored| hashes::is_slow(stored)).cloned();
        self.run(move || {
            let Some(stored) = stored else {
                std::hint::black_box(Hashing::Argon2id.hash(&password));
                return false;
            };
            hashes::matches(&stored, &password)
        })
        .await
    }

    /// The cell in which all equal attempts find their result.
    fn shared_result(&self, attempt: Fingerprint) -> Arc<OnceCell<bool>> {
        self.results.lock().get_or_insert(attempt, Arc::default).clone()
    }

    fn fingerprint(&self, parts: &[&[u8]]) -> Fingerprint {
        let add = |digest: Sha256, part: &&[u8]| digest.chain_update(part.len().to_le_bytes()).chain_update(part);
        parts.iter().fold(Sha256::new_with_prefix(self.salt), add).finalize().into()
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    const HERE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
    const THERE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));

    #[tokio::test]
    async fn equal_logins_share_one_hash() {
        let checker = PasswordChecker::new();
        let stored = Hashing::Argon2id.hash(b"right");
        let all = checker.hash_permits.acquire_many(HASHES_AT_ONCE_MAX.try_into().unwrap()).await.unwrap();
        let mut logins = join_all((0..20).map(|_| checker.check(HERE, b"me", b"right", Some(&stored)))).boxed();
        assert!((&mut logins).now_or_never().is_none());

        // This waiter is queued after the first login, and leaves no permit for a second hash.
        let mut next_waiter = checker.hash_permits.acquire_many(HASHES_AT_ONCE_MAX.try_into().unwrap()).boxed();
        assert!((&mut next_waiter).now_or_never().is_none());
        drop(all);
        assert!(logins.await.into_iter().all(|result| result == Ok(true)));
        assert_eq!(checker.check(THERE, b"me", b"right", Some(&stored)).now_or_never(), Some(Ok(true)));
    }

    #[tokio::test]
    async fn a_cached_result_is_not_used_after_the_password_changes() {
        let checker = PasswordChecker::new();
        let old = Hashing::Argon2id.hash(b"old");
        let new = Hashing::Argon2id.hash(b"new");
        for (stored, expected) in [(Some(&old), true), (Some(&new), false), (None, false)] {
            assert_eq!(checker.check(HERE, b"me", b"old", stored).await, Ok(expected));
        }
    }

    #[tokio::test]
    async fn an_empty_password_lets_nobody_in() {
        assert_eq!(PasswordChecker::new().check(HERE, b"me", b"", Some(&Hashing::Sha256.hash(b""))).await, Ok(false));
    }

    #[tokio::test]
    async fn a_guess_counts_even_if_its_answer_is_not_awaited() {
        let checker = PasswordChecker::new();
        let stored = Hashing::Sha256.hash(b"right");
        let _all = checker.hash_permits.acquire_many(HASHES_AT_ONCE_MAX.try_into().unwrap()).await.unwrap();
        for _ in 0..5 {
            assert_eq!(checker.check(HERE, b"me", b"wrong", Some(&stored)).now_or_never(), None);
        }
        assert_eq!(checker.check(HERE, b"me", b"right", Some(&stored)).now_or_never(), None, "it was not delayed");
    }

    #[tokio::test]
    async fn guessing_is_delayed_and_locks_nobody_out() {
        let checker = PasswordChecker::new();
        let stored = Hashing::Sha256.hash(b"right");
        let check = |from, password| checker.check(from, b"me", password, Some(&stored));
        for _ in 0..5 {
            assert_eq!(check(HERE, b"wrong").await, Ok(false));
        }
        assert_eq!(check(THERE, b"right").now_or_never(), Some(Ok(true)));
        assert_eq!(check(HERE, b"right").now_or_never(), None, "a lucky guess was not delayed");
        assert_eq!(check(HERE, b"right").await, Ok(true));
        assert_eq!(check(HERE, b"right").now_or_never(), Some(Ok(true)));
    }
}
