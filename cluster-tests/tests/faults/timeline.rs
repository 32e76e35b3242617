//! A picture of the faults, and of how many messages got through meanwhile.

use std::cell::RefCell;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use warren_cluster_tests::Load;

use crate::fault::{Fault, Kind};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
/// A minute to a row, at twenty pixels a second.
const ROW_SECONDS: u32 = 60;
const WIDTH: u32 = 1200;
const PLOT_HEIGHT: u32 = 120;
const ROW_HEIGHT: u32 = PLOT_HEIGHT + 30;
const MARGIN: u32 = 50;
const STYLE: &str = "text { font: 11px sans-serif; fill: #333 } polyline { fill: none; stroke-width: 1.5 } \
    .confirmed { stroke: #1f6feb } .delivered { stroke: #1a7f37 } \
    .cut { fill: #ffd8a8 } .kill { fill: #ffc9c9 } .pause { fill: #e5dbff }";

/// It is written when it is dropped, so a run that fails leaves one too.
pub(crate) struct Timeline {
    seed: u64,
    path: PathBuf,
    began: Instant,
    bands: RefCell<Vec<Band>>,
    /// One for each round.
    curves: RefCell<Vec<Vec<Sample>>>,
}

struct Band {
    label: String,
    kind: Kind,
    from: f64,
    to: f64,
}

struct Sample {
    at: f64,
    /// Confirms and deliveries per second.
    rates: [f64; 2],
}

/// A fault lasts until this is dropped.
pub(crate) struct Span<'a>(&'a Timeline, &'a Fault, f64);

impl Drop for Span<'_> {
    fn drop(&mut self) {
        let Self(timeline, fault, from) = *self;
        timeline.bands.borrow_mut().push(Band { label: fault.to_string(), kind: fault.kind, from, to: timeline.now() });
    }
}

impl Timeline {
    pub(crate) fn new(seed: u64, path: PathBuf) -> Self {
        Self { seed, path, began: Instant::now(), bands: RefCell::default(), curves: RefCell::default() }
    }

    pub(crate) fn span<'a>(&'a self, fault: &'a Fault) -> Span<'a> {
        Span(self, fault, self.now())
    }

    /// Records the throughput of `loads` for as long as `work` takes.
    pub(crate) async fn watch<T>(&self, loads: &[Load], work: impl Future<Output = T>) -> T {
        let sum = |count: fn(&Load) -> usize| u32::try_from(loads.iter().map(count).sum::<usize>()).map(f64::from);
        let read = || (self.now(), [Load::confirmed, Load::delivered].map(|count| sum(count).expect("a bounded load")));
        let (mut work, mut last) = (std::pin::pin!(work), read());
        self.curves.borrow_mut().push(Vec::new());
        loop {
            tokio::select! {
                outcome = &mut work => return outcome,
                () = sleep(SAMPLE_INTERVAL) => {}
            }
            let (at, counts) = read();
            let rates = [0, 1].map(|series| (counts[series] - last.1[series]) / (at - last.0));
            self.curves.borrow_mut().last_mut().expect("it was begun above").push(Sample { at, rates });
            last = (at, counts);
        }
    }

    fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    /// One long strip is drawn once, and each row shows a minute of it.
    fn draw(&self) -> String {
        let (bands, curves) = (self.bands.borrow(), self.curves.borrow());
        let top = curves.iter().flatten().flat_map(|sample| sample.rates).fold(1.0, f64::max);
        let lines = curves.iter().flat_map(|curve| [0, 1].map(|series| draw_curve(curve, series, top)));
        let strip: String = bands.iter().map(draw_band).chain(lines).collect();
        let minutes = 1 + u32::try_from(self.began.elapsed().as_secs()).expect("a bounded run") / ROW_SECONDS;
        let rows: String = (0..minutes).map(|minute| draw_row(minute, top)).collect();
        let (width, height, seed) = (WIDTH + 2 * MARGIN, minutes * ROW_HEIGHT + MARGIN, self.seed);
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">
<style>{STYLE}</style><rect width="100%" height="100%" fill="white"/><defs><g id="strip">{strip}</g></defs>
<text x="{MARGIN}" y="25">Seed {seed}. Messages <tspan fill="#1f6feb">confirmed</tspan> and
<tspan fill="#1a7f37">delivered</tspan> per second, under a paced load that stops between rounds.</text>
{rows}</svg>
"##
        )
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        match fs::write(&self.path, self.draw()) {
            Ok(()) => println!("The timeline is in {}.", self.path.display()),
            Err(error) => eprintln!("{} cannot be written: {error}", self.path.display()),
        }
    }
}

fn x(seconds: f64) -> f64 {
    seconds * f64::from(WIDTH / ROW_SECONDS)
}

fn draw_band(Band { label, kind, from, to }: &Band) -> String {
    let class = match kind {
        Kind::Kill => "kill",
        Kind::Pause => "pause",
        _ => "cut",
    };
    let (left, width, word) = (x(*from), x(to - from), format!("{kind:?}").to_lowercase());
    format!(
        r#"<g transform="translate({left:.1})"><title>{label}</title>
<rect class="{class}" width="{width:.1}" height="{PLOT_HEIGHT}" stroke="white"/>
<text transform="translate(2 3) rotate(90)">{word}</text></g>"#
    )
}

fn draw_curve(curve: &[Sample], series: usize, top: f64) -> String {
    let y = |sample: &Sample| f64::from(PLOT_HEIGHT - 1) * (1.0 - sample.rates[series] / top);
    let points: Vec<_> = curve.iter().map(|sample| format!("{:.1},{:.1}", x(sample.at), y(sample))).collect();
    format!(r#"<polyline class="{}" points="{}"/>"#, ["confirmed", "delivered"][series], points.join(" "))
}

fn draw_row(minute: u32, top: f64) -> String {
    let (down, left, below) = (MARGIN + minute * ROW_HEIGHT, minute * WIDTH, PLOT_HEIGHT + 14);
    let tick = |second: u32| format!(r#"<text x="{}" y="{below}">{minute}:{second:02}</text>"#, x(second.into()));
    let ticks: String = (0..ROW_SECONDS).step_by(10).map(tick).collect();
    format!(
        r##"<g transform="translate({MARGIN} {down})">
<svg width="{WIDTH}" height="{PLOT_HEIGHT}"><use href="#strip" x="-{left}"/></svg>
<path d="M0 0V{PLOT_HEIGHT}H{WIDTH}" fill="none" stroke="#999"/>{ticks}
<text x="-4" y="9" text-anchor="end">{top:.0}</text><text x="-4" y="{PLOT_HEIGHT}" text-anchor="end">0</text></g>
"##
    )
}
