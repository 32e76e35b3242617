//! What a fuzzer needs of this module: the questions that nodes ask each other.

use warren_replication::fuzz::{Format, FormatCheck, question};

use super::{clients, concerns, nodes, queues, traffic};

/// Each question, with its answer.
pub fn formats<T: FormatCheck>() -> Vec<Format<T>> {
    vec![
        question::<T, clients::List>(),
        question::<T, clients::Count>(),
        question::<T, clients::Close>(),
        question::<T, concerns::Concerns>(),
        question::<T, nodes::HowAreYou>(),
        question::<T, queues::Survey>(),
        question::<T, traffic::Vhosts>(),
        question::<T, traffic::Exchanges>(),
    ]
}
