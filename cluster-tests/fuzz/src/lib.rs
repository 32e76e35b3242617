//! Fuzz targets for all that Warren reads: [`amqp`] frames, a whole [`connection`], its [`log`], and what a [`peer`]
//! sends.
//!
//! Each target is one `check` function, which takes its decisions from [`Choices`] and panics if the product breaks a
//! promise. libFuzzer supplies the input in `targets/`, and a seed does in the tests here. `generate` makes the AMQP
//! frames for the first two.

pub mod amqp;
mod choices;
pub mod connection;
mod generate;
pub mod log;
pub mod peer;
pub mod serde_access;

pub use choices::Choices;

/// Turns a check into a program. `cargo fuzz` builds a fuzzer; any other build replays the files that it is given.
#[macro_export]
macro_rules! target {
    ($check:path) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|input: &[u8]| $check(&mut $crate::Choices::new(input)));

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            for path in std::env::args_os().skip(1) {
                $check(&mut $crate::Choices::new(&std::fs::read(path)?));
            }
            Ok(())
        }
    };
}

/// Runs `work`. Returns its result, and the most memory that this thread had allocated for it at any time.
fn peak_bytes<T>(work: impl FnOnce() -> T) -> (T, usize) {
    let mut outcome = None;
    let peak = allocation_counter::measure(|| outcome = Some(work())).bytes_max;
    (outcome.expect("the work was done"), peak.try_into().unwrap_or(usize::MAX))
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// Runs a check on random inputs. `FUZZ_SEEDS` overrides how many.
    fn try_seeds(check: fn(&mut Choices<'_>), default_count: u64) {
        for seed in 0..std::env::var("FUZZ_SEEDS").map_or(default_count, |seeds| seeds.parse().unwrap()) {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut input = vec![0; rng.random_range(0..1500)];
            rng.fill(&mut input[..]);
            assert!(std::panic::catch_unwind(|| check(&mut Choices::new(&input))).is_ok(), "seed {seed}");
        }
    }

    #[test]
    fn the_codec_agrees_with_the_library_on_any_bytes() {
        try_seeds(amqp::check, 10_000);
    }

    #[test]
    fn no_client_loses_a_message_or_harms_another() {
        try_seeds(connection::check, 100);
    }

    #[test]
    fn a_damaged_log_is_reported_or_yields_a_prefix_of_what_was_written() {
        try_seeds(log::check, 300);
    }

    #[test]
    fn what_another_node_sends_is_refused_or_understood() {
        try_seeds(peer::check, 3000);
    }
}
