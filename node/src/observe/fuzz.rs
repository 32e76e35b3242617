//! The formats of this module's RPCs, for the fuzzers and the test that pins wire bytes.

use warren_replication::fuzz::{Format, FormatCheck, question};

use super::{clients, nodes, problems, queues, traffic};

/// Each RPC, with its answer.
pub fn formats<T: FormatCheck>() -> Vec<Format<T>> {
    vec![
        question::<T, clients::ListClients>(),
        question::<T, clients::CountClients>(),
        question::<T, clients::CloseConnections>(),
        question::<T, problems::ListProblems>(),
        question::<T, nodes::GetNodeState>(),
        question::<T, queues::GetQueueStates>(),
        question::<T, traffic::GetVhostTrends>(),
        question::<T, traffic::GetExchangeTrends>(),
    ]
}
