//! Draws the timeline as an SVG: a panel for each round, all on the same scales, wrapped into rows.

use std::time::Duration;

use crate::fault::Kind;

const PIXELS_PER_SECOND: f64 = 20.0;
const ROW_WIDTH: f64 = 1200.0;
/// Room for a caption.
const PANEL_WIDTH_MIN: f64 = 170.0;
const PLOT_HEIGHT: f64 = 90.0;
const ROW_HEIGHT: f64 = PLOT_HEIGHT + 65.0;
const MARGIN: f64 = 40.0;
const STYLE: &str = "text { font: 11px sans-serif; fill: #333 } .quiet { fill: #777 } \
    polyline { fill: none; stroke-width: 1.3; stroke-linejoin: round } .axis { fill: none; stroke: #999 } \
    .confirmed { stroke: #1f6feb } .delivered { stroke: #1a7f37 } \
    .cut { fill: #ffe3bf } .kill { fill: #ffc9c9 } .pause { fill: #e0d4ff }";

/// One round. Times within it are seconds since it began.
pub(crate) struct Panel {
    pub(crate) caption: [String; 2],
    pub(crate) began: Duration,
    pub(crate) bands: Vec<Band>,
    pub(crate) samples: Vec<Sample>,
}

/// One fault.
pub(crate) struct Band {
    pub(crate) label: String,
    pub(crate) kind: Kind,
    pub(crate) from: f64,
    pub(crate) to: f64,
}

pub(crate) struct Sample {
    pub(crate) at: f64,
    /// Confirms and deliveries per second.
    pub(crate) rates: [f64; 2],
}

pub(crate) fn draw(seed: u64, panels: &[Panel]) -> String {
    let top = top_rate(panels);
    let mut left = 0.0;
    let mut down = 2.0 * MARGIN;
    let mut width = ROW_WIDTH;
    let mut drawn = Vec::new();
    for panel in panels {
        let room = x(panel.seconds()).max(PANEL_WIDTH_MIN);
        if left > 0.0 && left + room > ROW_WIDTH {
            left = 0.0;
            down += ROW_HEIGHT;
        }
        drawn.push(format!(r#"<g transform="translate({:.0} {down})">{}</g>"#, MARGIN + left, panel.draw(top)));
        width = width.max(room);
        left += room + MARGIN;
    }
    let width = width + 2.0 * MARGIN;
    let height = down + PLOT_HEIGHT + MARGIN;
    let legend = draw_legend(seed);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0}" height="{height}">
<style>{STYLE}</style><rect width="100%" height="100%" fill="white"/>{legend}
{}</svg>
"#,
        drawn.join("\n")
    )
}

/// The top of the y axis. It cuts off the bursts that follow a pause, which would flatten all the rest.
fn top_rate(panels: &[Panel]) -> f64 {
    let mut rates: Vec<_> = panels.iter().flat_map(|panel| &panel.samples).flat_map(|sample| sample.rates).collect();
    rates.sort_by(f64::total_cmp);
    let usual = rates.get(rates.len() * 95 / 100).copied().unwrap_or_default();
    ((usual / 100.0).ceil() + 1.0) * 100.0
}

fn draw_legend(seed: u64) -> String {
    let lines = ["confirmed", "delivered"].map(|name| (name, r#"polyline points="0,-4 16,-4""#));
    let areas = ["cut", "kill", "pause"].map(|name| (name, r#"rect y="-10" width="16" height="12""#));
    let key = |((name, shape), place): ((_, _), u32)| {
        let left = 560 + 95 * place;
        format!(r#"<g transform="translate({left} 24)"><{shape} class="{name}"/><text x="21">{name}</text></g>"#)
    };
    let keys: String = lines.into_iter().chain(areas).zip(0..).map(key).collect();
    format!(
        r#"<text x="{MARGIN}" y="24">Seed {seed}: messages per second under a paced load, in each round</text>{keys}"#
    )
}

impl Panel {
    fn seconds(&self) -> f64 {
        let ends = self.samples.iter().map(|sample| sample.at).chain(self.bands.iter().map(|band| band.to));
        ends.fold(0.0, f64::max)
    }

    fn draw(&self, top: f64) -> String {
        let [when, what] = &self.caption;
        let width = x(self.seconds());
        let bands: String = self.bands.iter().map(Band::draw).collect();
        let curves = [0, 1].map(|series| self.draw_curve(series, top)).concat();
        let tick = |second: f64| {
            format!(
                r#"<text class="quiet" x="{}" y="{}" text-anchor="middle">{second} s</text>"#,
                x(second),
                PLOT_HEIGHT + 14.0
            )
        };
        let ticks: String = (0..).step_by(5).map(f64::from).take_while(|&at| at <= self.seconds()).map(tick).collect();
        format!(
            r#"<text class="quiet" y="-20">{when}</text><text y="-6">{what}</text>{bands}
<path class="axis" d="M0 0V{PLOT_HEIGHT}H{width:.1}"/>{curves}{ticks}
<text class="quiet" x="-4" y="9" text-anchor="end">{top}</text>"#
        )
    }

    fn draw_curve(&self, series: usize, top: f64) -> String {
        let y = |sample: &Sample| PLOT_HEIGHT * (1.0 - sample.rates[series].min(top) / top);
        let points: Vec<_> =
            self.samples.iter().map(|sample| format!("{:.1},{:.1}", x(sample.at), y(sample))).collect();
        format!(r#"<polyline class="{}" points="{}"/>"#, ["confirmed", "delivered"][series], points.join(" "))
    }
}

impl Band {
    fn draw(&self) -> String {
        let class = match self.kind {
            Kind::Kill => "kill",
            Kind::Pause => "pause",
            _ => "cut",
        };
        let left = x(self.from);
        let width = x(self.to - self.from);
        let label = &self.label;
        format!(
            r#"<rect class="{class}" x="{left:.1}" width="{width:.1}" height="{PLOT_HEIGHT}" stroke="white">
<title>{label}</title></rect>"#
        )
    }
}

fn x(seconds: f64) -> f64 {
    seconds * PIXELS_PER_SECOND
}
