// One message: a line that opens to show all of it.

import { h } from '../lib/dom.js';
import { bytes, count, exchangeName, fromNow, moment, plural } from '../lib/format.js';
import { badge, code, facts, fields, linkTo, muted, notice } from '../parts/blocks.js';
import { table } from '../parts/table.js';
import { bodyView, preview } from './body.js';

/** @type {Record<string, string>} */
const DEATHS = {
  rejected: 'A consumer rejected it',
  expired: 'It expired',
  maxlen: 'The queue was full',
  delivery_limit: 'It was requeued too often',
};

/** @type {Record<string, (waiting: NonNullable<Message['waiting']>) => string>} */
const WAIT_REASONS = {
  no_exchange: ({ exchange }) => `The exchange ${exchange} does not exist. Declare it.`,
  no_binding: ({ exchange }) => `No binding of ${exchangeName(exchange ?? '')} matches. Bind a queue.`,
  target_full: ({ target }) => `${target} is at its limit. Consume from it, or raise the limit.`,
  target_without_quorum: ({ target }) => `Most replicas of ${target} are out of reach. Bring their nodes back.`,
  target_under_alarm: ({ target }) => `The nodes of ${target} are short of memory or disk.`,
  in_transit: () => 'It is on its way.',
};

/**
 * What is inside is made only when the line is first opened.
 * @param {Child} summary
 * @param {() => Child} inside
 */
export function disclosure(summary, inside) {
  const details = h('details', {}, h('summary', {}, summary));
  details.addEventListener('toggle', () => details.append(h('div', { class: 'inside' }, inside())), { once: true });
  return details;
}

/**
 * @param {Content} content
 * @param {[string, Child][]} about
 * @param {string[]} [hidden] Headers that are shown some other way.
 * @param {Child} [action] On the body.
 */
export function contentView(content, about, hidden = [], action = undefined) {
  const { headers = {}, ...properties } = content.properties;
  const shown = Object.fromEntries(Object.entries(Object(headers)).filter(([name]) => !hidden.includes(name)));
  /** @type {(title: string, entries: Table) => Child} */
  const part = (title, entries) => Object.keys(entries).length > 0 && [h('h3', {}, title), fields(entries)];
  return h(
    'div',
    { class: 'content' },
    bodyView(content, action),
    h('div', {}, facts(about), part('Properties', properties), part('Headers', shown)),
  );
}

/**
 * @param {string} vhost
 * @param {Message} message
 * @param {Child} action On the body.
 */
export function messageLine(vhost, message, action) {
  const { id, routing_key: key, due, waiting, expires, delivery_count: returns } = message;
  const deaths = deathsOf(message);
  const summary = [
    muted(`#${id}`),
    h('code', { class: 'key' }, key || muted('No key')),
    h('code', { class: 'preview' }, preview(message)),
    h(
      'span',
      { class: 'badges' },
      deaths.length > 0 && badge(`${deaths[0].reason} in ${deaths[0].queue}`, DEATHS[deaths[0].reason], 'warn'),
      returns > 0 && badge(`requeued ${plural(returns, 'time')}`),
      due !== undefined && badge(`due ${fromNow(due)}`, moment(due), 'info'),
      waiting && badge(waiting.why.replaceAll('_', ' '), WAIT_REASONS[waiting.why](waiting), 'warn'),
    ),
    muted(bytes(message.payload_bytes)),
  ];
  /** @type {[string, Child][]} */
  const about = [
    ['Exchange', linkTo('exchange', { vhost, name: message.exchange })],
    ['Routing key', code(key)],
    ['Expires', expires === null ? 'Never' : `${moment(expires)} (${fromNow(expires)})`],
  ];
  const told = [
    'x-death',
    ...['first', 'last'].flatMap((it) => ['queue', 'reason', 'exchange'].map((of) => `x-${it}-death-${of}`)),
  ];
  return disclosure(summary, () => [
    waiting &&
      notice('warn', `Waiting since ${moment(waiting.since)} (${waiting.reason}).`, WAIT_REASONS[waiting.why](waiting)),
    contentView(message, about, deaths.length > 0 ? told : [], action),
    deaths.length > 0 && h('div', {}, h('h3', {}, 'History, from the latest death'), history(vhost, deaths)),
  ]);
}

/**
 * Anybody can write an `x-death` header. It is the broker's only if the message has been dead-lettered.
 * @param {Message} message
 * @returns {Death[]}
 */
function deathsOf({ died_in: queue, properties }) {
  return (queue !== null && Object(properties.headers)['x-death']) || [];
}

/**
 * @param {string} vhost
 * @param {Death[]} deaths
 */
function history(vhost, deaths) {
  return table(
    [
      { title: 'Died in', cell: (it) => linkTo('queue', { vhost, name: it.queue }) },
      { title: 'Why', cell: (it) => DEATHS[it.reason] ?? it.reason },
      { title: 'Times', kind: 'number', cell: (it) => count(it.count) },
      { title: 'First at', cell: (it) => moment(1000 * it.time) },
      { title: 'Published to', cell: (it) => [exchangeName(it.exchange), ' ', code(it['routing-keys'].join(', '))] },
    ],
    deaths,
  );
}
