//! What travels between clients and nodes.
