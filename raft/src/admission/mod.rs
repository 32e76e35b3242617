//! Admission control: how much work a whole node takes on at once.
//!
//! Each limit here is for all groups together, so what a node needs does not grow with their number.
