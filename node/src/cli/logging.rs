//! Where logs go, and which.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::config::{LogFormat, LogLevel};

/// Sends logs to standard error, for the rest of the process's life.
pub(super) fn start(level: LogLevel, format: LogFormat) {
    let logs = tracing_subscriber::registry().with(filter(level));
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr);
    match format {
        LogFormat::Text => logs.with(lines.with_ansi(io::stderr().is_terminal())).init(),
        LogFormat::Json => logs.with(lines.json().flatten_event(true).with_span_list(false)).init(),
    }
}

/// Libraries log a step or two more coarsely than Warren, which they would drown. openraft reports every failed call to
/// a dead peer as an error, for each group, where Warren says once that the peer is down.
fn filter(level: LogLevel) -> Targets {
    let (warren, libraries, openraft) = match level {
        LogLevel::Error => (LevelFilter::ERROR, LevelFilter::ERROR, LevelFilter::OFF),
        LogLevel::Warn => (LevelFilter::WARN, LevelFilter::WARN, LevelFilter::OFF),
        LogLevel::Info => (LevelFilter::INFO, LevelFilter::WARN, LevelFilter::OFF),
        LogLevel::Debug => (LevelFilter::DEBUG, LevelFilter::WARN, LevelFilter::WARN),
        LogLevel::Trace => (LevelFilter::TRACE, LevelFilter::DEBUG, LevelFilter::DEBUG),
    };
    // A target is a prefix, so the first of these covers all of Warren's crates.
    Targets::new().with_target("warren", warren).with_target("openraft", openraft).with_default(libraries)
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn libraries_stay_quiet_until_they_are_asked() {
        let cases = [
            (LogLevel::Info, "warren_raft::link", Level::INFO, true),
            (LogLevel::Info, "warrenmq", Level::DEBUG, false),
            (LogLevel::Info, "openraft::replication", Level::ERROR, false),
            (LogLevel::Debug, "openraft::replication", Level::WARN, true),
            (LogLevel::Debug, "warren_raft", Level::DEBUG, true),
            (LogLevel::Debug, "h2::codec", Level::DEBUG, false),
        ];
        for (setting, target, level, expected) in cases {
            assert_eq!(filter(setting).would_enable(target, &level), expected, "{level} of {target} at {setting:?}");
        }
    }
}
