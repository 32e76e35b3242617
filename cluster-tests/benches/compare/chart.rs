//! Draws the results as groups of three bars. Each group has a scale of its own, which starts at zero.
//!
//! An image cannot know the theme of its page, so the chart has no background, and each colour has a contrast of at
//! least 4 against both white and near-black. No text comes from outside this program, so none is escaped.

use std::fmt::Write;

use super::loads::Unit;
use super::{Row, rabbitmq};

const BLUE: &str = "#2a7ae0";
const GREY: &str = "#747c87";
const BROWN: &str = "#a8702a";

const WIDTH: u32 = 880;
const BARS_LEFT: f64 = 270.0;
const BAR_LENGTH_MAX: f64 = 380.0;
const BAR_HEIGHT: u32 = 14;
const ROW_HEIGHT: u32 = 63;

const SECTIONS: [(Unit, &str); 3] = [
    (Unit::MessagesPerSecond, "Messages delivered, many at a time (longer is better)"),
    (Unit::StepsPerSecond, "Steps of one client, one at a time (longer is better)"),
    (Unit::Milliseconds, "Latency (shorter is better)"),
];

pub(super) fn draw(rows: &[Row]) -> String {
    let mut chart = Chart::default();
    chart.legend();
    for (unit, heading) in SECTIONS {
        chart.heading(heading);
        for row in rows.iter().filter(|row| row.metric.unit == unit) {
            chart.row(row);
        }
    }
    let Chart { shapes, top: height } = chart;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' viewBox='0 0 {WIDTH} {height}' \
         role='img' font-family='system-ui, sans-serif' font-size='14' fill='{GREY}'>\n\
         <title>Throughput and latency of Warren and {}, on three nodes</title>\n{shapes}</svg>\n",
        rabbitmq::NAME
    )
}

#[derive(Default)]
struct Chart {
    shapes: String,
    /// Where the next part goes.
    top: u32,
}

impl Chart {
    fn legend(&mut self) {
        self.text(0.0, 16, "", "Three nodes, 1 KB messages");
        self.bar((BARS_LEFT, 4), BAR_HEIGHT.into(), BLUE, "Warren");
        self.bar((BARS_LEFT + 100.0, 4), BAR_HEIGHT.into(), GREY, &format!("{}, quorum queues", rabbitmq::NAME));
        self.bar((BARS_LEFT + 360.0, 4), BAR_HEIGHT.into(), BROWN, "Classic queues, with one copy");
        self.top += 28;
    }

    fn heading(&mut self, heading: &str) {
        self.text(0.0, 24, "font-weight='bold'", heading);
        self.text(WIDTH.into(), 24, "text-anchor='end'", "Warren's advantage");
        let y = self.top + 32;
        self.add(format_args!("<path d='M0 {y}h{WIDTH}' stroke='{GREY}' opacity='0.4'/>"));
        self.top += 44;
    }

    fn row(&mut self, row: &Row) {
        self.text(0.0, 20, "", row.metric.label);
        let longest = row.warren.max(row.quorum).max(row.classic);
        let [over_quorum, over_classic] = row.advantages().map(Some);
        let bars = [(row.warren, BLUE, None), (row.quorum, GREY, over_quorum), (row.classic, BROWN, over_classic)];
        for (down, (value, colour, advantage)) in (0..).map(|bar| bar * (BAR_HEIGHT + 3)).zip(bars) {
            let length = (BAR_LENGTH_MAX * value / longest).max(1.0);
            self.bar((BARS_LEFT, down), length, colour, &row.metric.unit.show(value));
            if let Some(advantage) = advantage {
                let style = format!("text-anchor='end' font-weight='bold' fill='{colour}'");
                self.text(WIDTH.into(), down + BAR_HEIGHT - 2, &style, &format!("{advantage:.1}×"));
            }
        }
        self.top += ROW_HEIGHT;
    }

    fn bar(&mut self, (x, down): (f64, u32), length: f64, colour: &str, label: &str) {
        let y = self.top + down;
        self.add(format_args!(
            "<rect x='{x}' y='{y}' width='{length:.1}' height='{BAR_HEIGHT}' rx='2' fill='{colour}'/>"
        ));
        self.text(x + length + 6.0, down + BAR_HEIGHT - 2, &format!("fill='{colour}'"), label);
    }

    fn text(&mut self, x: f64, down: u32, style: &str, text: &str) {
        let y = self.top + down;
        self.add(format_args!("<text x='{x:.1}' y='{y}' {style}>{text}</text>"));
    }

    fn add(&mut self, shape: std::fmt::Arguments<'_>) {
        let _ = writeln!(self.shapes, "{shape}"); // Writing to a string cannot fail.
    }
}
