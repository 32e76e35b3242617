//! Sets up logging: the format, the level for each library, and the `rate_limit` on lines of one kind.
//!
//! Events quote names that users have chosen. Control characters are escaped here, for all events, so that no name can
//! forge a line or send a command to a terminal.

mod rate_limit;

use std::fmt::Debug;
use std::io::{self, IsTerminal, Write};

use tokio_util::task::AbortOnDropHandle;
use tracing::Subscriber;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, reload};

use self::rate_limit::RateLimit;
use super::output::printable;
use crate::config::{LogFormat, LogLevel};
use crate::http::SetLogLevel;

/// Sends logs to standard error, for the rest of the process's life. The task that it returns reports the lines that
/// were left out.
pub(super) fn start(level: LogLevel, format: LogFormat) -> (SetLogLevel, AbortOnDropHandle<()>) {
    let (levels, handle) = reload::Layer::new(filter(level));
    let rate_limit = RateLimit::default();
    let lines = match format {
        LogFormat::Text => text_lines(io::stderr, io::stderr().is_terminal()).boxed(),
        LogFormat::Json => json_lines(|| EscapedJson(io::stderr())).boxed(),
    };
    tracing_subscriber::registry().with(levels).with(rate_limit.clone()).with(lines).init();
    let set_level = move |level| handle.reload(filter(level)).expect("the subscriber lives as long as the process");
    (Box::new(set_level), AbortOnDropHandle::new(tokio::spawn(rate_limit.report_forever())))
}

fn text_lines<S, W>(writer: W, in_colour: bool) -> impl Layer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    W: for<'a> MakeWriter<'a> + 'static,
{
    let fields = debug_fn(write_field).delimited(" ");
    tracing_subscriber::fmt::layer().with_writer(writer).with_ansi(in_colour).fmt_fields(fields)
}

fn write_field(writer: &mut Writer<'_>, field: &Field, value: &dyn Debug) -> std::fmt::Result {
    if field.name() != "message" {
        write!(writer, "{field}=")?;
    }
    writer.write_str(&printable(&format!("{value:?}")))
}

fn json_lines<S, W>(writer: W) -> impl Layer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    W: for<'a> MakeWriter<'a> + 'static,
{
    tracing_subscriber::fmt::layer().with_writer(writer).json().flatten_event(true).with_span_list(false)
}

/// Escapes the control characters that JSON leaves as they are. Each write must be one whole line.
struct EscapedJson<W>(W);

impl<W: Write> Write for EscapedJson<W> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let escaped = printable(String::from_utf8_lossy(line).trim_end_matches('\n')) + "\n";
        self.0.write_all(escaped.as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Libraries log a level or two less than Warren, whose lines they would otherwise drown. openraft reports every failed
/// call to a dead peer as an error, for each group, whereas Warren says once that the peer is down.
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
    use tracing_subscriber::registry;

    use super::*;

    const HOSTILE: &str = "a\nERROR forged\u{1b}[2J\u{9b}\u{202e}";

    #[test]
    fn no_name_forges_a_line_or_reaches_the_terminal_raw() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_owned();
        let append = move || std::fs::File::options().append(true).open(&path).unwrap();
        let log = || tracing::error!(shown = %HOSTILE, quoted = HOSTILE, "queue '{HOSTILE}'");
        tracing::subscriber::with_default(registry().with(text_lines(append.clone(), false)), log);
        tracing::subscriber::with_default(registry().with(json_lines(move || EscapedJson(append()))), log);

        let written = std::fs::read_to_string(file.path()).unwrap();
        assert!(!written.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{written:?}");
        let [text, json] = written.lines().collect::<Vec<_>>()[..] else { panic!("{written:?}") };
        assert!(text.contains(r"queue 'a\nERROR forged\u001b[2J\u009b\u202e' shown=a\nERROR"), "{text}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(json).unwrap()["shown"], HOSTILE);
    }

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
