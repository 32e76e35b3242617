//! A record of the faults, and of how many messages got through meanwhile.

use std::cell::{RefCell, RefMut};
use std::fs;
use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use warren_cluster_tests::Load;

use crate::chart::{self, Band, Panel, Sample};
use crate::fault::{Fault, Plan};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

/// The chart is written when this is dropped, so a run that fails leaves one too.
pub(crate) struct Timeline {
    seed: u64,
    path: PathBuf,
    began: Instant,
    /// One for each round.
    panels: RefCell<Vec<Panel>>,
}

/// A fault lasts until this is dropped.
pub(crate) struct Span<'a>(&'a Timeline, &'a Fault, f64);

impl Drop for Span<'_> {
    fn drop(&mut self) {
        let Self(timeline, fault, from) = *self;
        let band = Band { label: fault.to_string(), kind: fault.kind, from, to: timeline.now() };
        timeline.panel().bands.push(band);
    }
}

impl Timeline {
    pub(crate) fn new(seed: u64, path: PathBuf) -> Self {
        Self { seed, path, began: Instant::now(), panels: RefCell::default() }
    }

    /// Begins a round, and records the throughput of its `loads` for as long as `work` takes.
    pub(crate) async fn watch<T>(&self, plan: &Plan, loads: &[Load], work: impl Future<Output = T>) -> T {
        let began = self.began.elapsed();
        let nodes = loads.len();
        let clock = format!("{}:{:02}", began.as_secs() / 60, began.as_secs() % 60);
        let caption = [format!("{clock}, {nodes} nodes, round {}", plan.number), plan.fault.to_string()];
        self.panels.borrow_mut().push(Panel { caption, began, bands: Vec::new(), samples: Vec::new() });

        let sum = |count: fn(&Load) -> usize| u32::try_from(loads.iter().map(count).sum::<usize>()).map(f64::from);
        let read = || (self.now(), [Load::confirmed, Load::delivered].map(|count| sum(count).expect("a bounded load")));
        let mut work = pin!(work);
        let mut last = read();
        loop {
            tokio::select! {
                outcome = &mut work => return outcome,
                () = sleep(SAMPLE_INTERVAL) => {}
            }
            let (at, counts) = read();
            let rates = [0, 1].map(|series| (counts[series] - last.1[series]) / (at - last.0));
            self.panel().samples.push(Sample { at, rates });
            last = (at, counts);
        }
    }

    pub(crate) fn span<'a>(&'a self, fault: &'a Fault) -> Span<'a> {
        Span(self, fault, self.now())
    }

    /// Seconds since the round began.
    fn now(&self) -> f64 {
        self.began.elapsed().saturating_sub(self.panel().began).as_secs_f64()
    }

    fn panel(&self) -> RefMut<'_, Panel> {
        RefMut::map(self.panels.borrow_mut(), |panels| panels.last_mut().expect("a round is being watched"))
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        match fs::write(&self.path, chart::draw(self.seed, self.panels.get_mut())) {
            Ok(()) => println!("The timeline is in {}.", self.path.display()),
            Err(error) => eprintln!("{} cannot be written: {error}", self.path.display()),
        }
    }
}
