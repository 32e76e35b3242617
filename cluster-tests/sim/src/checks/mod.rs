//! The checkers. They share no code with the product, and a complaint begins with the promise that it is about.

pub(crate) mod body;
mod ledger;
mod replicas;
pub(crate) mod service;

pub(crate) use ledger::{Caller, Ledger};
pub(crate) use replicas::{Replicas, all_are_replicated, all_are_unloaded, disks_are_free};
