// Line drawings on a grid of 16.

import { svg } from '../lib/dom.js';

/** @type {(x: number, y: number, radius: number) => string} */
const ring = (x, y, radius) =>
  `M${x - radius} ${y}a${radius} ${radius} 0 1 0 ${2 * radius} 0a${radius} ${radius} 0 1 0 ${-2 * radius} 0`;

/** @type {Record<string, string>} */
const PATHS = {
  overview: 'M2 2v12h12M5 10l3-4 2.5 2L14 4',
  queues: 'M1.5 4.5h13v7h-13zM8.5 4.5v7M11.5 4.5v7',
  exchanges: 'M1.5 8H6l4-4h4M6 8l4 4h4M12.5 2.5 14 4l-1.5 1.5M12.5 10.5 14 12l-1.5 1.5',
  routing: `${ring(3.5, 8, 2)}${ring(12.5, 3.5, 2)}${ring(12.5, 12.5, 2)}M5.3 7.1l5.4-2.7M5.3 8.9l5.4 2.7`,
  trace: 'M1.5 8h3l2-5 3 10 2-5h3',
  cluster: 'M2 2.5h12v4.5H2zM2 9h12v4.5H2zM4.5 4.75h.5M4.5 11.25h.5',
  connections: 'M6 1.5v3M10 1.5v3M4 4.5h8V8a4 4 0 0 1-8 0zM8 12v2.5',
  channels: 'M2 5h12l-2.5-2.5M14 11H2l2.5 2.5',
  consumers: 'M8 2v7M5 6.5l3 3 3-3M2 10v3.5h12V10',
  users: `${ring(8, 5, 2.75)}M2.5 14a5.5 4 0 0 1 11 0`,
  permissions: 'M3.5 7h9v7h-9zM5.5 7V4.5a2.5 2.5 0 0 1 5 0V7',
  vhosts: 'M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3',
  policies: `M2 5h6M12 5h2M2 11h2M8 11h6${ring(10, 5, 2)}${ring(6, 11, 2)}`,
  limits: 'M3 13a6.3 6.3 0 1 1 10 0M8 9.5l3-3.5',
  definitions: 'M3.5 1.5h6l3 3v10h-9zM6 8h4M6 11h4',
  theme: `${ring(8, 8, 6)}M8 2v12M8 5l3.5-1.5M8 8.5l5.5-2.5M8 12l5.5-2.5`,
  logout: 'M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3',
  menu: 'M2 4h12M2 8h12M2 12h12',
  close: 'M4 4l8 8M12 4l-8 8',
  good: `${ring(8, 8, 6.25)}M5.3 8.2l1.9 1.9 3.5-4`,
  warn: 'M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1',
  bad: `${ring(8, 8, 6.25)}M8 4.8v3.7M8 11v.1`,
  info: `${ring(8, 8, 6.25)}M8 7.5v3.7M8 5v.1`,
};

/** @param {string} name */
export function icon(name) {
  return svg('svg', { class: 'icon', viewBox: '0 0 16 16', 'aria-hidden': 'true' }, svg('path', { d: PATHS[name] }));
}
