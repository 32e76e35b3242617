//! Limits how deep recursive types are decoded. A level takes only two bytes, so a short input could overflow the
//! stack.

use std::cell::Cell;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Above what a client can write: AMQP's tables stop at 64 levels, and JSON at 128.
const VALUE_LEVELS_MAX: usize = 160;
/// Warren never nests batches, so a small limit is enough.
const BATCH_LEVELS_MAX: usize = 4;

thread_local! {
    /// The current depth. It returns to 0 after each decoding, so no decoding affects another.
    static LEVELS: Cell<usize> = const { Cell::new(0) };
}

/// Decodes the contents of an array or a table.
pub(crate) fn in_value<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    descend(from, VALUE_LEVELS_MAX)
}

/// Decodes the commands of a batch, or the refusal of one of them.
pub(crate) fn in_batch<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    descend(from, BATCH_LEVELS_MAX)
}

fn descend<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D, levels_max: usize) -> Result<T, D::Error> {
    let above = LEVELS.replace(LEVELS.get() + 1);
    let inner = if above < levels_max { T::deserialize(from) } else { Err(D::Error::custom("nested too deep")) };
    LEVELS.set(above);
    inner
}

#[cfg(test)]
mod tests {
    use serde::Serialize;
    use serde::de::DeserializeOwned;

    use super::*;
    use crate::catalog::{Command, Refusal};
    use crate::{Table, Value};

    /// Whether `leaf` is decoded from within so many levels of `wrap`.
    fn decodes<T: Serialize + DeserializeOwned>(leaf: T, wrap: fn(T) -> T, levels: usize) -> bool {
        let bare = postcard::to_stdvec(&leaf).unwrap();
        let wrapped = postcard::to_stdvec(&wrap(leaf)).unwrap();
        let level = wrapped.strip_suffix(&bare[..]).unwrap();
        postcard::from_bytes::<T>(&[level.repeat(levels), bare].concat()).is_ok()
    }

    #[test]
    fn nesting_is_decoded_up_to_its_limit_and_refused_beyond() {
        let wraps: [fn(Value) -> Value; 2] =
            [|inner| Value::Array(vec![inner]), |inner| Value::Table(Table::from([(String::new(), inner)]))];
        for (beyond, expected) in [(1_000_000, false), (1, false), (0, true)] {
            assert_eq!(wraps.map(|wrap| decodes(Value::Void, wrap, VALUE_LEVELS_MAX + beyond)), [expected; 2]);
            let command = Command::DeleteUser(String::new());
            let levels = BATCH_LEVELS_MAX + beyond;
            assert_eq!(decodes(command, |inner| Command::Batch(vec![inner]), levels), expected);
            let in_batch = |inner| Refusal::InBatch { index: 0, refusal: Box::new(inner) };
            assert_eq!(decodes(Refusal::NoVhost, in_batch, levels), expected);
        }
    }
}
