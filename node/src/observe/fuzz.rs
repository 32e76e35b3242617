//! What a fuzzer needs of this module: the questions that nodes ask each other.

use warren_replication::fuzz::{Format, FormatCheck, question};

use super::{clients, nodes, problems, queues, traffic};

/// Each question, with its answer.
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
