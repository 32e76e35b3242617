//! AMQP 0-9-1 on the wire, as RabbitMQ speaks it.
//!
//! On input, `frame.rs` splits the bytes into frames, `method.rs` decodes a method frame, and `properties.rs` checks a
//! header frame. `table.rs` reads and writes field tables, and `cursor.rs` reads the primitive types for all of them.
//! On output, `writer.rs` encodes frames. `revision.rs` changes a message's properties, as dead-lettering must.
//!
//! The code that every message passes through is written by hand, and borrows from the read buffer: frames, publishes,
//! deliveries, acknowledgements and properties. The `amq-protocol` crate handles the other methods. It is not used for
//! messages because it sorts headers and refuses text that is not UTF-8, and a broker must pass both on unchanged.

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
