//! Many Raft groups on one node: a shared log, a gRPC transport, failure detection and elections.
