//! From the arguments of a queue to its settings.

pub(super) use warren_machine::catalog::CONSUMER_TIMEOUT;
use warren_machine::catalog::QueueRecord;
use warren_machine::queue::Settings;

use super::Error;
use super::arguments::Arguments;

pub(super) fn of_queue(arguments: Arguments<'_>) -> Result<Settings, Error> {
    Settings::declared(arguments.table).map_err(|invalid| arguments.refusal(invalid))
}

pub(super) fn shows_delivery_count(queue: &QueueRecord) -> bool {
    queue.shows_delivery_count()
}
