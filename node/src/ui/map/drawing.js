// Draws a routing map, and highlights the path of one message.

import { pathOf } from '../lib/api.js';
import { h, svg } from '../lib/dom.js';
import { exchangeName } from '../lib/format.js';
import { asText } from '../lib/json.js';
import { href } from '../lib/location.js';
import { commas, linkTo } from '../parts/blocks.js';
import { layOut } from './layout.js';

/** @typedef {import('./layout.js').Spot} Spot */
/** @typedef {{ kind: string, from: number, to: number, labels: string[] }} Line Edges that coincide, as one. */
/** @typedef {{ exchange: string, steps: Step[] }} Way */

const [WIDTH, HEIGHT, COLUMN, ROW, MARGIN] = [156, 42, 286, 58, 24];
const [NAME_CHARS, LABEL_CHARS] = [19, 16];

/**
 * @param {string} vhost
 * @param {RoutingMap} map
 * @param {Way | null} way
 */
export function drawMap(vhost, { nodes, edges }, way) {
  const lines = bundle(edges);
  const { spots, paths, columns, rows } = layOut(nodes.length, lines);
  /** @type {(one: Resource | null, other: Resource) => boolean} */
  const same = (one, other) => one?.kind === other.kind && one.name === other.name;
  /** @param {Line} line */
  const isTaken = ({ kind, from, to }) =>
    way?.steps.some((step) => step.kind === kind && step.from === nodes[from].name && same(step.to, nodes[to]));
  /** @param {MapNode} node */
  const isReached = (node) =>
    way && (same({ kind: 'exchange', name: way.exchange }, node) || way.steps.some((step) => same(step.to, node)));

  const [width, height] = [(columns - 1) * COLUMN + WIDTH + 2 * MARGIN, (rows - 1) * ROW + HEIGHT + 2 * MARGIN];
  const isDrawn = (/** @type {number} */ index) => !Number.isNaN(spots[index].row);
  const loose = nodes.filter((_, index) => !isDrawn(index));
  const taken = new Set(lines.filter(isTaken));
  const slots = labelSlots(lines, paths, taken);
  const picture = svg(
    'svg',
    { class: way ? 'map probing' : 'map', width, height },
    lines.map((line, index) => drawLine(line, paths[index], taken.has(line), slots.get(line))),
    nodes.map((node, index) => isDrawn(index) && drawNode(vhost, node, spots[index], Boolean(isReached(node)))),
  );
  const looseLinks = commas(loose.map(({ kind, name }) => linkTo(kind, { vhost, name })));
  return [
    rows > 0 && h('div', { class: 'scroller' }, picture),
    loose.length > 0 && h('p', { class: 'loose' }, 'With no bindings: ', looseLinks),
  ];
}

/**
 * Where lines meet there is room for two labels, one above and one below. Highlighted lines get them first.
 * @param {Line[]} lines
 * @param {Spot[][]} paths
 * @param {Set<Line>} lit
 * @returns {Map<Line, number>} How far below its line each label goes.
 */
function labelSlots(lines, paths, lit) {
  const ends = lines.map((line, index) => ({ line, comesFrom: paths[index].at(-2)?.row ?? 0 }));
  const slots = new Map();
  for (const target of new Set(lines.map((line) => line.to))) {
    const rivals = ends.filter(({ line }) => line.to === target && line.labels.length > 0);
    const chosen = rivals.sort((a, b) => Number(lit.has(b.line)) - Number(lit.has(a.line))).slice(0, 2);
    chosen.sort((a, b) => a.comesFrom - b.comesFrom).forEach(({ line }, place) => slots.set(line, [-6, 14][place]));
  }
  return slots;
}

/** @param {MapEdge[]} edges */
function bundle(edges) {
  /** @type {Map<string, Line>} */
  const lines = new Map();
  for (const { kind, from, to, routing_key: key, arguments: table = {} } of edges) {
    const line = lines.get(`${kind} ${from} ${to}`) ?? { kind, from, to, labels: [] };
    const label = [key, ...Object.entries(table).map(([name, value]) => `${name}=${asText(value)}`)]
      .filter(Boolean)
      .join(' ');
    lines.set(`${kind} ${from} ${to}`, line);
    if (label && !line.labels.includes(label)) {
      line.labels.push(label);
    }
  }
  return [...lines.values()];
}

/** @param {Spot} spot Gives the middle of its left side. */
function position({ column, row }) {
  return { x: MARGIN + column * COLUMN, y: MARGIN + row * ROW + HEIGHT / 2 };
}

/** @type {(text: string, most: number) => string} */
const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/**
 * @param {string} vhost
 * @param {MapNode} node
 * @param {Spot} spot
 * @param {boolean} isLit
 */
function drawNode(vhost, { kind, name, type }, spot, isLit) {
  const { x, y } = position(spot);
  const isMissing = type === null;
  const caption = kind === 'queue' ? 'queue' : `${type?.replace(/^x-|-message$/g, '') ?? 'missing'} exchange`;
  const attributes = {
    class: ['node', kind, isMissing && 'missing', isLit && 'lit'].filter(Boolean).join(' '),
    href: !isMissing && href(pathOf(kind, { vhost, name })),
    'aria-label': `${caption} ${exchangeName(name)}`,
    'data-tip': name.length > NAME_CHARS && name,
  };
  return svg(
    'a',
    attributes,
    svg('rect', { x, y: y - HEIGHT / 2, width: WIDTH, height: HEIGHT, rx: kind === 'queue' ? 6 : HEIGHT / 2 }),
    svg('text', { x: x + WIDTH / 2, y: y - 2 }, clip(exchangeName(name), NAME_CHARS)),
    svg('text', { x: x + WIDTH / 2, y: y + 13, class: 'caption' }, caption),
  );
}

/**
 * @param {Line} line
 * @param {Spot[]} path
 * @param {boolean} isLit
 * @param {number} [slot] Without one, its labels are only in its tooltip.
 */
function drawLine({ kind, labels }, path, isLit, slot) {
  const { curve, end, direction } = path.length === 1 ? loop(position(path[0])) : curveThrough(path.map(position));
  const more = labels.length > 1 ? ` +${labels.length - 1}` : '';
  const label =
    slot !== undefined &&
    svg(
      'text',
      { x: end.x - 10 * direction, y: end.y + slot, 'text-anchor': direction > 0 ? 'end' : 'start' },
      clip(labels[0], LABEL_CHARS - more.length) + more,
    );
  return svg(
    'g',
    { class: `line ${kind}${isLit ? ' lit' : ''}`, 'data-tip': labels.join('\n') || null },
    svg('path', { class: 'reach', d: curve }),
    svg('path', { d: curve }),
    svg('path', { class: 'arrow', d: `M${end.x} ${end.y}l${-7 * direction} -4v8z` }),
    label,
  );
}

/** @param {{ x: number, y: number }[]} points A backward line is drawn a little below the forward ones. */
function curveThrough(points) {
  const direction = Math.sign(points[1].x - points[0].x);
  const [entry, exit, drop] = direction > 0 ? [0, WIDTH, 0] : [WIDTH, 0, 11];
  const legs = points.slice(1).map((to, place) => {
    const from = points[place];
    const bend = from.x + exit + (direction * (COLUMN - WIDTH)) / 3;
    return (
      `${place === 0 ? 'M' : 'L'}${from.x + exit} ${from.y + drop}` +
      `C${bend} ${from.y + drop} ${bend - 20 * direction} ${to.y + drop} ${to.x + entry} ${to.y + drop}`
    );
  });
  const last = points[points.length - 1];
  const end = { x: last.x + entry, y: last.y + drop };
  return { curve: legs.join(''), end, direction };
}

/** @param {{ x: number, y: number }} point Of an exchange that is bound to itself. */
function loop({ x, y }) {
  const end = { x: x + WIDTH, y: y + 8 };
  return { curve: `M${end.x} ${y - 8}c36 -14 36 16 0 16`, end, direction: -1 };
}
