//! The protocols that clients speak, each a translation to and from [`crate::broker`].

pub mod amqp091;
