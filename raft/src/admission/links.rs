//! Bounds what is on its way to one peer, and decides the order in which it is sent.
//!
//! - A [`Budget`] bounds the bytes that are read from the log for a peer.
//! - A [`SendQueue`] decides whose bytes go next.
//! - A [`Window`] limits the bytes that have left that queue, so that waiting happens where the order can still change.
//!
//! The first two treat each [`SizeClass`] apart, so that no message waits behind much larger ones.

mod budget;
mod queue;
mod window;

pub(crate) use self::budget::Budget;
pub use self::budget::LinkPermit;
pub(crate) use self::queue::{Chunk, SendQueue};
pub(crate) use self::window::Window;

/// The largest message of each class but the last, which has no limit.
const CLASS_LIMITS: [usize; 4] = [1 << 10, 16 << 10, 128 << 10, 1 << 20];
/// Each size class gets one memory budget divided by this number, or two messages if that is more.
const CLASSES_IN_MEMORY_BUDGET: u32 = 32;

/// A node refuses appends while this many bytes from one peer wait to be stored. Only a peer of an older release, or
/// one with messages above the default limit, sends so much.
pub(crate) const WAITING_BYTES_MAX: usize = 64 << 20;
/// While a link has this many unanswered requests, further ones fail at once, and their groups try again later.
pub(crate) const UNANSWERED_MAX: usize = 1 << 18;

/// A range of message sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SizeClass(usize);

impl SizeClass {
    pub(crate) const COUNT: usize = CLASS_LIMITS.len() + 1;

    pub(crate) fn of(bytes: usize) -> Self {
        Self(CLASS_LIMITS.partition_point(|&limit| limit < bytes))
    }

    /// Below [`Self::COUNT`], and greater for larger messages.
    pub(crate) fn index(self) -> usize {
        self.0
    }
}
