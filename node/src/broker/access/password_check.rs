//! Checks passwords at a bounded cost: a few slow hashes at a time, off the threads that serve clients, and none twice.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use warren_machine::catalog::PasswordHash;

use super::hashes::{self, Hashing};
use super::recent::Recent;
use super::throttle::Throttle;

const HASHES_AT_ONCE_MAX: usize = 2;
const WAIT_MAX: Duration = Duration::from_secs(5);

/// Stands for an attempt, and is of no use outside this process.
type Fingerprint = [u8; 32];

/// A password could not be checked in time.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Busy;

pub(super) struct PasswordChecker {
    salt: [u8; 32],
    hash_permits: Arc<Semaphore>,
    /// Sources that keep failing wait here first, so that all of them together take one place in the queue for hashers.
    failing_source_permit: Semaphore,
    /// Equal attempts share a cell, and so a hash. The stored hash is part of the key, so a verdict never goes stale.
    results: Mutex<Recent<Fingerprint, Arc<OnceCell<bool>>>>,
    /// Attempts that have succeeded, with their address. They are not delayed for the failures of a neighbour.
    recent_successes: Mutex<Recent<Fingerprint, ()>>,
    throttle: Mutex<Throttle>,
}

/// Counts as a failure unless it is found right. A quick hash lets the right password in at once, so a guesser learns
/// enough without waiting to be refused.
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
            results: Mutex::default(),
            recent_successes: Mutex::default(),
            throttle: Mutex::default(),
        }
    }

    /// Whether a login is right. Without a `stored` hash it is wrong, in the same way and after the same time.
    pub(super) async fn check(
        &self,
        from: IpAddr,
        name: &[u8],
        password: &[u8],
        stored: Option<&PasswordHash>,
    ) -> Result<bool, Busy> {
        // As in RabbitMQ, where users who log in by certificate are often given an empty password.
        let stored = stored.filter(|_| !password.is_empty());
        let (algorithm, hash) = stored.map(|it| (it.algorithm.as_bytes(), it.hash.as_slice())).unwrap_or_default();
        let attempt = self.fingerprint(&[name, password, algorithm, hash]);
        let success_key = self.fingerprint(&[&attempt, from.to_string().as_bytes()]);
        if self.recent_successes.lock().get(success_key).is_some() {
            return Ok(true);
        }
        let penalty = self.throttle.lock().penalty(from, name, Instant::now());
        if !penalty.delay.is_zero() {
            sleep(penalty.delay).await;
        }
        let mut guess = Attempt { throttle: &self.throttle, from, name, right: false };
        guess.right = stored.is_some_and(|stored| !hashes::is_slow(stored) && hashes::matches(stored, password)) || {
            let result = self.result(attempt);
            let slowly = result.get_or_init(|| self.check_slowly(password, stored, penalty.source_is_failing));
            *timeout(WAIT_MAX, slowly).await.or(Err(Busy))?
        };
        if guess.right {
            self.recent_successes.lock().insert(success_key, ());
        }
        Ok(guess.right)
    }

    /// Waits for a free hasher, however long that takes.
    pub(super) async fn run<T: Send + 'static>(&self, hash: impl FnOnce() -> T + Send + 'static) -> T {
        let permit = self.hash_permits.clone().acquire_owned().await;
        let work = move || {
            // The thread keeps the turn, since it goes on even if nobody waits for it any more.
            let (done, _permit) = (hash(), permit);
            // Or the allocator would keep Argon2id's megabytes for as long as this thread lives.
            mimalloc::collect(true);
            done
        };
        match spawn_blocking(work).await {
            Ok(done) => done,
            Err(_) => std::future::pending().await, // The process is ending.
        }
    }

    async fn check_slowly(&self, password: &[u8], stored: Option<&PasswordHash>, source_is_failing: bool) -> bool {
        let _permit = if source_is_failing { Some(self.failing_source_permit.acquire().await) } else { None };
        let (password, stored) = (password.to_vec(), stored.filter(|stored| hashes::is_slow(stored)).cloned());
        self.run(move || {
            let Some(stored) = stored else {
                std::hint::black_box(Hashing::Argon2id.hash(&password));
                return false;
            };
            hashes::matches(&stored, &password)
        })
        .await
    }

    fn result(&self, attempt: Fingerprint) -> Arc<OnceCell<bool>> {
        let mut results = self.results.lock();
        let result = results.get(attempt).cloned().unwrap_or_default();
        results.insert(attempt, result.clone());
        result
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
        let (checker, stored) = (PasswordChecker::new(), Hashing::Argon2id.hash(b"right"));
        let all = checker.hash_permits.acquire_many(HASHES_AT_ONCE_MAX.try_into().unwrap()).await.unwrap();
        let mut logins = join_all((0..20).map(|_| checker.check(HERE, b"me", b"right", Some(&stored)))).boxed();
        assert!((&mut logins).now_or_never().is_none());

        // This is next in line after the storm's first, and leaves no hasher for a second.
        let mut next_waiter = checker.hash_permits.acquire_many(HASHES_AT_ONCE_MAX.try_into().unwrap()).boxed();
        assert!((&mut next_waiter).now_or_never().is_none());
        drop(all);
        assert!(logins.await.into_iter().all(|result| result == Ok(true)));
        assert_eq!(checker.check(THERE, b"me", b"right", Some(&stored)).now_or_never(), Some(Ok(true)));
    }

    #[tokio::test]
    async fn a_cached_result_is_not_used_after_the_password_changes() {
        let (checker, old, new) =
            (PasswordChecker::new(), Hashing::Argon2id.hash(b"old"), Hashing::Argon2id.hash(b"new"));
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
        let (checker, stored) = (PasswordChecker::new(), Hashing::Sha256.hash(b"right"));
        let _all = checker.hash_permits.acquire_many(HASHES_AT_ONCE_MAX.try_into().unwrap()).await.unwrap();
        for _ in 0..5 {
            assert_eq!(checker.check(HERE, b"me", b"wrong", Some(&stored)).now_or_never(), None);
        }
        assert_eq!(checker.check(HERE, b"me", b"right", Some(&stored)).now_or_never(), None, "it was not delayed");
    }

    #[tokio::test]
    async fn guessing_is_delayed_and_locks_nobody_out() {
        let (checker, stored) = (PasswordChecker::new(), Hashing::Sha256.hash(b"right"));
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
