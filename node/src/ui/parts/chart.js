// Charts of numbers over time. They scale to their container, so no layout is measured.

import { h, svg } from '../lib/dom.js';
import { brief, clock, count, perSecond } from '../lib/format.js';
import { card, segments } from './blocks.js';
import { refresh } from './live.js';

/** @typedef {{ label: string, now: number | undefined, points: { at: number, value: number }[] }} Series */

/** In seconds: how far back, and how far apart. Only the cluster's totals go back an hour. */
const RANGES = new Map([
  ['1 min', [60, 5]],
  ['10 min', [600, 10]],
  ['1 hour', [3600, 60]],
]);
const SIZE = 100;

/** @param {boolean} [withHour] */
export function rangeChoice(withHour = false) {
  const labels = [...RANGES.keys()].slice(0, withHour ? 3 : 2);
  let chosen = labels.find((label) => label === localStorage.getItem('range')) ?? labels[0];
  const element = segments(labels, chosen, (label) => {
    chosen = label;
    localStorage.setItem('range', label);
    refresh();
  });
  /** The query that asks for the samples. */
  function query() {
    const [age, step] = (RANGES.get(chosen) ?? []).map(String);
    const kinds = ['lengths', 'msg_rates', 'data_rates'];
    return Object.fromEntries(
      kinds.flatMap((kind) => [
        [`${kind}_age`, age],
        [`${kind}_incr`, step],
      ]),
    );
  }
  return { element, query };
}

/** @param {Details | undefined} details */
function samplesOf(details) {
  return (details?.samples ?? []).map(({ timestamp, sample }) => ({ at: timestamp, value: sample })).reverse();
}

/** @param {Depths} depths */
export function depthChart(depths) {
  /** @type {(label: string, now: number | undefined, details: Details | undefined) => Series} */
  const series = (label, now, details) => {
    // The last sample may be seconds old, and the line should end at the value in the legend.
    const points = samplesOf(details).map((point, place, all) =>
      place === all.length - 1 ? { ...point, value: now ?? 0 } : point,
    );
    return { label, now, points };
  };
  return card(
    'Messages',
    chart(
      [
        series('Ready', depths.messages_ready, depths.messages_ready_details),
        series('Unacked', depths.messages_unacknowledged, depths.messages_unacknowledged_details),
        series('Delayed', depths.messages_delayed, depths.messages_delayed_details),
      ],
      count,
    ),
  );
}

/** @param {MessageStats} [stats] */
export function messageRateChart(stats = {}) {
  return rateChart('Rates', {
    Published: stats.publish_details,
    Delivered: stats.deliver_get_details,
    Acked: stats.ack_details,
    Redelivered: stats.redeliver_details,
  });
}

/**
 * @param {string} title
 * @param {Record<string, Details | undefined>} counters By label.
 * @param {typeof count} [format]
 */
export function rateChart(title, counters, format = perSecond) {
  return card(
    title,
    chart(
      Object.entries(counters).map(([label, details]) => {
        const samples = samplesOf(details);
        const points = samples.slice(1).map(({ at, value }, place) => {
          const before = samples[place];
          return { at, value: Math.max(0, (1000 * (value - before.value)) / (at - before.at)) };
        });
        return { label, now: details?.rate ?? 0, points };
      }),
      format,
    ),
  );
}

/**
 * @param {Series[]} all They have their points at the same times.
 * @param {typeof count} format
 */
function chart(all, format) {
  const times = all[0].points.map((point) => point.at);
  const top = ceiling(Math.max(...all.flatMap((series) => series.points.map((point) => point.value))));
  const step = SIZE / Math.max(1, times.length - 1);

  const lines = all.map(({ points }, index) => {
    const line = points.map(({ value }, place) => `${place * step},${SIZE * (1 - value / top)}`).join(' ');
    return svg(
      'g',
      { class: `series-${index}` },
      svg('polygon', { points: `0,${SIZE} ${line} ${SIZE},${SIZE}` }),
      svg('polyline', { points: line }),
    );
  });
  const readings = times.map((at, place) => {
    const tip = [clock(at), ...all.map(({ label, points }) => `${label}: ${format(points[place]?.value)}`)].join('\n');
    return svg('rect', { x: (place - 0.5) * step, width: step, height: SIZE, 'data-tip': tip });
  });
  const grid = [0, SIZE / 2, SIZE].map((y) => svg('line', { x2: SIZE, y1: y, y2: y }));
  const ticks = times.length > 0 ? [times[0], (times[0] + times[times.length - 1]) / 2, times[times.length - 1]] : [];

  return h(
    'figure',
    { class: 'chart' },
    h(
      'figcaption',
      {},
      all.map(({ label, now }, index) =>
        h('span', { class: `series-${index}` }, label, ' ', h('strong', {}, format(now))),
      ),
    ),
    h(
      'div',
      { class: 'scale', 'aria-hidden': 'true' },
      [top, top / 2, 0].map((value) => h('span', {}, brief(value))),
    ),
    svg(
      'svg',
      { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: 'none', 'aria-hidden': 'true' },
      grid,
      lines.reverse(),
      readings,
    ),
    h(
      'div',
      { class: 'times', 'aria-hidden': 'true' },
      ticks.length > 0 ? ticks.map((at) => h('span', {}, clock(at))) : 'Nothing has been counted yet',
    ),
  );
}

/**
 * A round number above this one, whose half is round too.
 * @param {number} value
 */
function ceiling(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(1, value)));
  const factors = magnitude > 1 ? [1.2, 1.6, 2, 3, 4, 6, 8] : [2, 4, 6, 8];
  return magnitude * (factors.find((factor) => factor * magnitude > value) ?? 10);
}
