//! The async runtime that openraft is given.
//!
//! It is tokio's, except for the [`watch`] and [`mpsc`] channels. Each replica has several of those, so with thousands
//! of replicas their memory and locking count, and the two files here replace them with leaner ones.

mod mpsc;
mod watch;

use std::time::Duration;

use openraft::AsyncRuntime;
use openraft_rt_tokio::TokioRuntime as Tokio;

#[derive(Debug)]
pub(crate) struct Runtime(Tokio);

impl AsyncRuntime for Runtime {
    type Mpsc = mpsc::Channel;
    type Watch = watch::Channel;

    type Instant = <Tokio as AsyncRuntime>::Instant;
    type JoinError = <Tokio as AsyncRuntime>::JoinError;
    type JoinHandle<T: Send + 'static> = <Tokio as AsyncRuntime>::JoinHandle<T>;
    type Mutex<T: Send + 'static> = <Tokio as AsyncRuntime>::Mutex<T>;
    type Oneshot = <Tokio as AsyncRuntime>::Oneshot;
    type Sleep = <Tokio as AsyncRuntime>::Sleep;
    type ThreadLocalRng = <Tokio as AsyncRuntime>::ThreadLocalRng;
    type Timeout<R, F: Future<Output = R> + Send> = <Tokio as AsyncRuntime>::Timeout<R, F>;
    type TimeoutError = <Tokio as AsyncRuntime>::TimeoutError;

    fn spawn<F: Future<Output: Send + 'static> + Send + 'static>(future: F) -> Self::JoinHandle<F::Output> {
        Tokio::spawn(future)
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        Tokio::sleep(duration)
    }

    fn sleep_until(deadline: Self::Instant) -> Self::Sleep {
        Tokio::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R> + Send>(duration: Duration, future: F) -> Self::Timeout<R, F> {
        Tokio::timeout(duration, future)
    }

    fn timeout_at<R, F: Future<Output = R> + Send>(deadline: Self::Instant, future: F) -> Self::Timeout<R, F> {
        Tokio::timeout_at(deadline, future)
    }

    fn is_panic(error: &Self::JoinError) -> bool {
        Tokio::is_panic(error)
    }

    fn thread_rng() -> Self::ThreadLocalRng {
        Tokio::thread_rng()
    }

    fn new(threads: usize) -> Self {
        Self(Tokio::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        self.0.block_on(future)
    }
}

#[cfg(test)]
mod tests {
    use openraft::rt::testing::Suite;

    #[test]
    fn the_runtime_passes_openrafts_suite() {
        Suite::<super::Runtime>::test_all();
    }
}
