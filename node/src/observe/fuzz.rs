//! The formats of this module's RPCs, for the fuzzers and the test that pins wire bytes.

use warren_replication::fuzz::{Format, FormatCheck, rpc_format};

use super::{clients, nodes, problems, queues, traffic};

/// Each RPC, with its answer.
pub fn formats<T: FormatCheck>() -> Vec<Format<T>> {
    vec![
        rpc_format::<T, clients::ListClients>(),
        rpc_format::<T, clients::CountClients>(),
        rpc_format::<T, clients::CloseConnections>(),
        rpc_format::<T, problems::ListProblems>(),
        rpc_format::<T, nodes::GetNodeState>(),
        rpc_format::<T, queues::GetQueueStates>(),
        rpc_format::<T, traffic::GetVhostTrends>(),
        rpc_format::<T, traffic::GetExchangeTrends>(),
    ]
}
