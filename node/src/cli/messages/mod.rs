//! `warren publish`, `consume` and `trace`: a quick look at messages.
//!
//! All three are ordinary AMQP clients, which connect through `amqp`. `consume` and `trace` print their messages
//! through `reader`.

mod amqp;
pub(super) mod consume;
pub(super) mod publish;
mod reader;
pub(super) mod trace;

use lapin::types::ShortString;

use super::exit::Exit;

/// The delivery mode of a message that is meant to outlive a restart.
pub(super) const PERSISTENT: u8 = 2;
pub(super) const REPLY_SUCCESS: u16 = 200;

/// The error for a channel or a connection that a broker has closed with this reply.
pub(super) fn refusal(code: u16, text: &ShortString) -> anyhow::Error {
    let exit = match code {
        403 | 530 => Exit::NoPermission,
        311 | 404..=406 => Exit::Data,
        _ => Exit::Unavailable,
    };
    exit.because(text)
}

/// Names are at most 255 bytes long in AMQP.
fn name(text: &str) -> Result<ShortString, &'static str> {
    ShortString::try_new(text).or(Err("it is longer than 255 bytes"))
}
