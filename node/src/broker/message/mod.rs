//! The stored form of a message.

pub(super) mod draft;
pub(super) mod envelope;
pub(super) mod headers;
pub(super) mod properties;
pub(super) mod rewrite;
