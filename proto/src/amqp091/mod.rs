//! AMQP 0-9-1 on the wire, as RabbitMQ speaks it.
//!
//! What each message passes through is written by hand and borrows from the buffer: frames, publishes, deliveries,
//! acknowledgements and properties. `amq-protocol` does the other methods. It would re-sort a message's headers and
//! refuse text that is not UTF-8, whereas a broker must pass both on unchanged.

mod cursor;
mod frame;
mod method;
mod properties;
mod revision;
mod table;
#[cfg(test)]
mod tests;
mod writer;

pub use amq_protocol::{protocol, types};

pub use cursor::Malformed;
pub use frame::{Frame, FrameError, FrameKind, PROTOCOL_HEADER, is_supported_header};
pub use method::{Method, MethodError, MethodId, Publish, Settle, Verdict};
pub use properties::{ContentHeader, Properties};
pub use revision::Revision;
pub use table::{Array, ArrayBuf, NESTING_MAX, Table, TableBuf, Value};
pub use writer::{Content, FrameWriter};
