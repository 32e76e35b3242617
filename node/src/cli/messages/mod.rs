//! `warren publish`, `consume` and `trace`: a quick look at messages. They are ordinary AMQP clients.

pub(super) mod consume;
mod link;
pub(super) mod publish;
mod reader;
pub(super) mod trace;

use lapin::types::ShortString;

/// Names are at most 255 bytes long in AMQP.
fn name(text: &str) -> Result<ShortString, &'static str> {
    ShortString::try_new(text).or(Err("it is longer than 255 bytes"))
}
