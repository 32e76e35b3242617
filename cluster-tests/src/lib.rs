//! Tests that drive real Warren processes with a real client.
