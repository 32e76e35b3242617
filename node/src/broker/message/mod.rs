//! Messages, in the form in which queues store them.
//!
//! A publisher's message grows in a [`Draft`] and becomes a [`Message`]: opaque bytes, and the options that a queue
//! must know. `envelope` defines those bytes. They keep the properties as the publisher's protocol encoded them, and
//! their first byte names that [`WireFormat`].
//!
//! An [`Envelope`] is the one view of a stored message. Its methods in `view` read and change properties in any format,
//! by calling the module of that format: so far only `amqp091`. `rewrite` uses the view to make dead letters, and to
//! release delayed and moved messages.

mod amqp091;
mod draft;
mod envelope;
mod rewrite;
mod view;

pub use warren_replication::Message;

pub use self::amqp091::table_from_amqp091;
pub use self::draft::{Address, Draft};
pub use self::envelope::{Envelope, WireFormat};
pub use self::rewrite::MessageRewriter;
pub(super) use self::view::{HASHABLE_PROPERTIES, message_from_table};
