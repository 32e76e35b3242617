//! Clocks and randomness, replaced where all code gets them: in the C library.
//!
//! So `Instant`, `SystemTime`, tokio's timers, `rand`, the order of `select!` and that of hash maps all follow the
//! simulation, in Warren and in its dependencies alike, and none of them needs a hook.

#![expect(unsafe_code, reason = "C's functions take pointers, and are replaced by their names")]

use std::ffi::{c_int, c_uint};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};

/// In nanoseconds: the true time since the run began, and the two clocks of the machine that is running.
static NOW: AtomicU64 = AtomicU64::new(0);
static MONOTONIC: AtomicU64 = AtomicU64::new(0);
static WALL: AtomicU64 = AtomicU64::new(0);
static ENTROPY: Mutex<Option<SmallRng>> = Mutex::new(None);

/// Must be called before anything draws a random number.
pub(crate) fn seed_randomness(seed: u64) {
    *ENTROPY.lock() = Some(SmallRng::seed_from_u64(seed));
}

/// The true time, which no node can read.
pub(crate) fn now() -> Duration {
    Duration::from_nanos(NOW.load(SeqCst))
}

pub(crate) fn advance(by: Duration) {
    NOW.fetch_add(nanos(by), SeqCst);
}

/// Sets the clocks that the code which runs next will read.
pub(crate) fn set_clocks(monotonic: Duration, wall: Duration) {
    MONOTONIC.store(nanos(monotonic), SeqCst);
    WALL.store(nanos(wall), SeqCst);
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().expect("the time is before the year 2554")
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, out: *mut libc::timespec) -> c_int {
    let time = Duration::from_nanos(if clock == libc::CLOCK_REALTIME { &WALL } else { &MONOTONIC }.load(SeqCst));
    let time = libc::timespec { tv_sec: time.as_secs().cast_signed(), tv_nsec: time.subsec_nanos().into() };
    // SAFETY: `out` points to one `timespec`, as the C function requires of its caller.
    unsafe { out.write(time) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(out: *mut u8, len: usize, _flags: c_uint) -> isize {
    let mut entropy = ENTROPY.lock();
    let entropy = entropy.get_or_insert_with(|| SmallRng::seed_from_u64(0));
    for at in 0..len {
        // SAFETY: `out` points to `len` bytes, as the C function requires of its caller.
        unsafe { out.add(at).write(entropy.next_u32().to_le_bytes()[0]) };
    }
    len.cast_signed()
}
