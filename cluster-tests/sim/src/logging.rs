//! Prints the faults and the nodes' logs, each line with the true time and its machine. A panic anywhere ends the run.

use std::fmt;
use std::{env, panic, process};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

use crate::machine::system;

/// The machine whose code is running, if any.
static CURRENT_MACHINE: parking_lot::Mutex<Option<usize>> = parking_lot::Mutex::new(None);

pub(crate) fn start() {
    let usual = Targets::new().with_target("warren", Level::INFO);
    let targets = env::var("SIM_LOG").map_or(usual, |targets| targets.parse().expect("SIM_LOG lists targets"));
    let timer: fn(&mut Writer<'_>) -> fmt::Result = |out| write!(out, "{}", line_prefix());
    let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_target(false).with_timer(timer);
    tracing_subscriber::registry().with(targets).with(lines).init();

    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        println!("{} FAILED: {}", line_prefix(), panic.payload_as_str().unwrap_or_default().replace('\n', " "));
        process::exit(1);
    }));
}

pub(crate) fn set_current_machine(machine: Option<usize>) {
    *CURRENT_MACHINE.lock() = machine;
}

fn line_prefix() -> String {
    let machine_name = CURRENT_MACHINE.lock().map_or_else(|| "--".to_owned(), |machine| format!("n{machine}"));
    format!("{:7.3} {machine_name}", system::now().as_secs_f64())
}
