//! What a fuzzer needs of this crate: the types that it decodes from other nodes.

use serde::Serialize;
use serde::de::DeserializeOwned;
use warren_machine::catalog::Command;
use warren_machine::queue::{Op, Outcome, Queue, Step};
use warren_machine::session::Entry;

use crate::note::{ToHost, ToSession};
use crate::{catalog, replies};

/// Something to be done with a type that only this crate can name.
pub trait Trial {
    /// Does it with `T`.
    fn format<T: Serialize + DeserializeOwned>(&mut self);
}

/// The trial of each kind of note, entry and checkpoint.
pub fn formats<T: Trial>() -> [fn(&mut T); 9] {
    [
        T::format::<ToHost<Op>>,
        T::format::<ToSession<Outcome>>,
        T::format::<Entry<Op, Step>>,
        T::format::<Queue>,
        T::format::<ToHost<Command>>,
        T::format::<ToSession<catalog::Applied>>,
        T::format::<Entry<Command, catalog::Step>>,
        T::format::<Vec<catalog::Item>>,
        T::format::<replies::Word>,
    ]
}
