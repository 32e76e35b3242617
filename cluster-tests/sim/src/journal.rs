//! What a run prints: the faults, and what the nodes log, each with the true time. A panic anywhere ends the run.

use std::fmt;
use std::{env, panic, process};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

use crate::machine::system;

/// The machine that is running, if any.
static SPEAKER: parking_lot::Mutex<Option<usize>> = parking_lot::Mutex::new(None);

pub(crate) fn start() {
    let usual = Targets::new().with_target("warren", Level::INFO);
    let targets = env::var("SIM_LOG").map_or(usual, |targets| targets.parse().expect("SIM_LOG lists targets"));
    let stamp: fn(&mut Writer<'_>) -> fmt::Result = |out| write!(out, "{}", stamp());
    let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_target(false).with_timer(stamp);
    tracing_subscriber::registry().with(targets).with(lines).init();

    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        println!("{} FAILED: {}", self::stamp(), panic.payload_as_str().unwrap_or_default().replace('\n', " "));
        process::exit(1);
    }));
}

pub(crate) fn set_speaker(machine: Option<usize>) {
    *SPEAKER.lock() = machine;
}

fn stamp() -> String {
    let speaker = SPEAKER.lock().map_or_else(|| "--".to_owned(), |machine| format!("n{machine}"));
    format!("{:7.3} {speaker}", system::now().as_secs_f64())
}
