//! One node's metrics, in Prometheus's text format and under RabbitMQ's names where they mean the same.
//!
//! A client is counted on the node that it is connected to and a queue on its leader, so the sum over all nodes is the
//! cluster's value. A scrape sends no RPC.
//!
//! `node` and `queues` each write their metrics into one [`MetricsText`].

mod node;
mod queues;

use axum::http::header;
use axum::response::IntoResponse;
use prometheus::core::Collector;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{TEXT_FORMAT, TextEncoder};

use self::queues::Detail;
use crate::broker::Broker;
use crate::http::{Anonymous, Call, Reply, Role, Route};

pub(super) fn routes() -> Vec<Route> {
    vec![Route::public("/metrics", aggregated), Route::get("/metrics/per-object", Role::Monitoring, per_object)]
}

/// This route needs no login, so it shows no names that users have chosen.
async fn aggregated(request: Call<Anonymous>) -> Reply {
    scrape(request.broker(), Detail::Sums).await
}

async fn per_object(request: Call) -> Reply {
    scrape(request.broker(), Detail::EachQueue).await
}

async fn scrape(broker: &Broker, detail: Detail) -> Reply {
    let scraped = broker.clone();
    let write = move || {
        let mut out = MetricsText::default();
        node::write(&mut out, &scraped);
        queues::write(&mut out, scraped.cluster(), detail);
        out.0
    };
    let text = broker.observer().scrape(write).await;
    Ok(([(header::CONTENT_TYPE, format!("{TEXT_FORMAT}; charset=utf-8"))], text).into_response())
}

/// The text of a scrape. Each family is encoded as it is added, so only one is in memory at a time.
#[derive(Default)]
struct MetricsText(String);

impl MetricsText {
    /// Adds a metric with no labels.
    fn add(&mut self, name: &str, help: &str, value: impl Number) {
        self.add_series(name, help, &mut vec![Metric::default()], [value.to_f64()]);
    }

    /// Adds one value for each of `series`, which hold the labels and can be reused. By Prometheus's convention, a name
    /// that ends in `_total` is a counter.
    fn add_series(&mut self, name: &str, help: &str, series: &mut Vec<Metric>, values: impl IntoIterator<Item = f64>) {
        let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
        for (metric, value) in series.iter_mut().zip(values) {
            let mut counter = Counter::default();
            let mut gauge = Gauge::default();
            counter.set_value(value);
            gauge.set_value(value);
            if kind == MetricType::COUNTER { metric.set_counter(counter) } else { metric.set_gauge(gauge) }
        }
        let mut family = [MetricFamily::default()];
        family[0].set_name(name.to_owned());
        family[0].set_help(help.to_owned());
        family[0].set_field_type(kind);
        if !series.is_empty() {
            family[0].set_metric(std::mem::take(series));
            self.encode(&family);
            *series = family[0].take_metric();
        }
    }

    fn add_collected(&mut self, collector: &impl Collector) {
        self.encode(&collector.collect());
    }

    fn encode(&mut self, families: &[MetricFamily]) {
        TextEncoder.encode_utf8(families, &mut self.0).expect("each family has a name and a series");
    }
}

fn labelled<const N: usize>(labels: [(&str, &str); N]) -> Metric {
    let pair = |(name, value): (&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value.to_owned());
        pair
    };
    Metric::from_label(labels.map(pair).into())
}

/// A value that can be a sample.
trait Number {
    fn to_f64(self) -> f64;
}

impl Number for u64 {
    #[expect(clippy::cast_precision_loss, reason = "every sample is a float")]
    fn to_f64(self) -> f64 {
        self as f64
    }
}

impl Number for usize {
    fn to_f64(self) -> f64 {
        (self as u64).to_f64()
    }
}

impl Number for bool {
    fn to_f64(self) -> f64 {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    use super::*;

    #[test]
    fn names_stay_text_and_series_can_be_used_again() {
        let mut out = MetricsText::default();
        let mut series = vec![labelled([("queue", "a\"} 1\nb\\ é")])];
        out.add_series("depth", "Depth", &mut series, [2.0]);
        out.add_series("taken_total", "Taken", &mut series, [3.0]);
        out.add_series("none", "Left out", &mut Vec::new(), []);
        expect![[r#"
            # HELP depth Depth
            # TYPE depth gauge
            depth{queue="a\"} 1\nb\\ é"} 2
            # HELP taken_total Taken
            # TYPE taken_total counter
            taken_total{queue="a\"} 1\nb\\ é"} 3
        "#]]
        .assert_eq(&out.0);
    }
}
