//! The commands that talk to a running node, as an operator's shell runs them.
