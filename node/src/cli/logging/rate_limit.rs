//! Keeps a storm of clients from flooding the log.
//!
//! Each kind of line has its own limit, so that a flood of one kind hides no line of another. A kind is a place in the
//! code, together with the field `event` if the line has one. The levels `debug` and `trace` have no limit.

use std::collections::HashMap;
use std::fmt::Debug;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD_MAX: u64 = 500;

/// Clones share the same counts.
#[derive(Clone, Default)]
pub(super) struct RateLimit(Arc<Mutex<HashMap<(Identifier, String), Count>>>);

/// The lines of one kind in the current period.
#[derive(Default)]
struct Count {
    lines: u64,
    /// The message of the first line that was left out.
    example: String,
}

impl<S: Subscriber> Layer<S> for RateLimit {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        if *event.metadata().level() > Level::INFO {
            return true;
        }
        let kind = (event.metadata().callsite(), field_of(event, "event"));
        let mut counts = self.0.lock();
        let count = counts.entry(kind).or_default();
        count.lines += 1;
        if count.lines == LINES_PER_PERIOD_MAX + 1 {
            count.example = field_of(event, "event") + &field_of(event, "message");
        }
        count.lines <= LINES_PER_PERIOD_MAX
    }
}

impl RateLimit {
    /// Ends each period, and logs how many lines it has left out.
    pub(super) async fn report_forever(self) {
        loop {
            tokio::time::sleep(PERIOD).await;
            for (left_out, like) in self.end_period() {
                tracing::warn!(left_out, like, "too many lines of one kind in {PERIOD:?}");
            }
        }
    }

    fn end_period(&self) -> Vec<(u64, String)> {
        let counts = mem::take(&mut *self.0.lock()).into_values();
        let over = counts.filter(|count| count.lines > LINES_PER_PERIOD_MAX);
        over.map(|count| (count.lines - LINES_PER_PERIOD_MAX, count.example)).collect()
    }
}

/// The text of a field, which is empty if the event lacks it.
fn field_of(event: &Event<'_>, name: &'static str) -> String {
    struct Finder(&'static str, String);

    impl Visit for Finder {
        fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
            if field.name() == self.0 {
                self.1.push_str(format!("{value:?}").trim_matches('"'));
            }
        }
    }

    let mut finder = Finder(name, String::new());
    event.record(&mut finder);
    finder.1
}

#[cfg(test)]
mod tests {
    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    #[test]
    fn a_flood_of_one_kind_is_counted_and_hides_no_other_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let limit = RateLimit::default();
        let lines = tracing_subscriber::fmt::layer().with_writer(Arc::new(file.reopen().unwrap()));
        let log = |event| tracing::info!(event);
        tracing::subscriber::with_default(tracing_subscriber::registry().with(limit.clone()).with(lines), || {
            (0..LINES_PER_PERIOD_MAX + 7).for_each(|_| log("connection.created"));
            log("user.deleted");
            assert_eq!(limit.end_period(), [(7, "connection.created".to_owned())]);
            log("connection.created");
        });
        let written = std::fs::read_to_string(file.path()).unwrap();
        assert_eq!(written.matches("connection.created").count() as u64, LINES_PER_PERIOD_MAX + 1);
        assert!(written.contains("user.deleted"));
    }
}
