// Messages as they are published and delivered.

import { path, reasonOf, request } from '../lib/api.js';
import { fill, h } from '../lib/dom.js';
import { bytes, clock, count, exchangeName, plural } from '../lib/format.js';
import { parse, stringify } from '../lib/json.js';
import { remember } from '../lib/location.js';
import { ownVhosts } from '../lib/session.js';
import { choice, text } from '../forms/fields.js';
import { preview } from '../messages/body.js';
import { contentView, disclosure } from '../messages/message.js';
import { badge, button, code, empty, heading, muted, row, status } from '../parts/blocks.js';

const SHOWN_MAX = 200;

/** @param {Visit} visit */
export function tracePage({ query, signal: left }) {
  const title = 'Copies of messages as they go by. Clients notice nothing, and copying ends when you stop or leave.';
  if (ownVhosts().length === 0) {
    return [heading('Trace', title), empty('Nothing to trace', 'You have permissions in no virtual host.')];
  }
  const vhost = choice('Virtual host', ownVhosts(), { value: query.get('vhost') ?? '' });
  const events = choice('Events', ['all', 'publish', 'deliver'], { value: query.get('events') ?? '' });
  const source = text('Exchange or queue', {
    value: query.get('source') ?? '',
    attributes: { placeholder: 'Any, or orders.#' },
  });
  const filter = text('Containing', {
    value: query.get('filter') ?? '',
    attributes: { placeholder: 'Text in a key, a header or a body' },
  });
  const [lines, state] = [h('ul', { class: 'messages' }), row()];
  const placeholder = empty('No messages yet', 'Start the trace, and what is published and delivered will show here.');
  const toggle = button('Start', () => (running ? stop() : start()), 'primary');
  /** @type {AbortController | undefined} */
  let running;
  let [seen, matched] = [0, 0];

  /** @param {Child} condition */
  function showStatus(condition) {
    toggle.textContent = running ? 'Stop' : 'Start';
    placeholder.hidden = lines.hasChildNodes();
    fill(
      state,
      condition,
      seen > 0 && muted([plural(seen, 'event'), matched < seen && `, of which ${count(matched)} matched`]),
    );
  }

  /** @param {TraceEvent[]} batch */
  function show(batch) {
    const matching = batch.filter((event) => contains(event, filter.value()));
    [seen, matched] = [seen + batch.length, matched + matching.length];
    matching.slice(-SHOWN_MAX).forEach((event) => lines.prepend(h('li', {}, eventLine(event))));
    [...lines.children].slice(SHOWN_MAX).forEach((line) => line.remove());
    showStatus(status('good', 'Tracing'));
  }

  function stop() {
    running?.abort();
    running = undefined;
    showStatus(status('plain', 'Stopped'));
  }

  async function start() {
    stop();
    running = new AbortController();
    const { signal } = running;
    [seen, matched] = [0, 0];
    fill(lines);
    showStatus(status('plain', 'Starting…'));
    const pattern = `${events.value() === 'all' ? '*' : events.value()}.${source.value() || '#'}`;
    const ending = await follow(vhost.value(), pattern, signal, show).then(() => 'The node ended the trace.', reasonOf);
    if (!signal.aborted) {
      stop();
      showStatus(status('bad', ending));
    }
  }

  for (const { control } of [vhost, events, source]) {
    control.onchange = () => running && start();
  }
  const oninput = () =>
    remember({ vhost: vhost.value(), events: events.value(), source: source.value(), filter: filter.value() });
  left.addEventListener('abort', stop);
  stop();
  return [
    heading('Trace', title, toggle),
    h(
      'div',
      { class: 'controls', oninput },
      [vhost, events, source, filter].map((field) => field.element),
    ),
    h('section', { class: 'list', 'aria-label': 'Events' }, h('div', { class: 'toolbar' }, state), lines, placeholder),
  ];
}

/**
 * Passes on the events of a trace as they come, and first an empty batch when it has begun.
 * @param {string} vhost
 * @param {string} pattern
 * @param {AbortSignal} signal
 * @param {(batch: TraceEvent[]) => void} receive
 */
async function follow(vhost, pattern, signal, receive) {
  const { body } = await request('POST', path`trace/${vhost}`, { body: stringify({ pattern }), signal });
  const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
  receive([]);
  let rest = '';
  for (let chunk = await reader.read(); !chunk.done && !signal.aborted; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split('\n');
    rest = lines.pop() ?? '';
    receive(lines.filter(Boolean).map(parse));
  }
}

/**
 * @param {TraceEvent} event
 * @param {string} wanted
 */
function contains({ payload, routing_keys: keys, properties, user }, wanted) {
  return (
    !wanted ||
    [payload, ...keys, user, stringify(properties)].some((it) => it.toLowerCase().includes(wanted.toLowerCase()))
  );
}

/** @param {TraceEvent} event */
function eventLine(event) {
  const { queue, exchange_name: exchange, routing_keys: keys, routed_queues: queues } = event;
  const summary = [
    muted(clock(Date.now())),
    badge(event.event, undefined, queue === null ? 'info' : 'good'),
    h('span', { class: 'key' }, queue ?? exchangeName(exchange)),
    h('code', { class: 'key' }, keys.join(', ')),
    h('code', { class: 'preview' }, preview(event)),
    queues?.length === 0 && badge('no queue', 'No binding matched, or a delayed exchange is keeping it', 'warn'),
    muted(bytes(event.payload_bytes)),
  ];
  return disclosure(summary, () =>
    contentView(event, [
      ['Exchange', exchangeName(exchange)],
      ['Routing key', code(keys.join(', '))],
      queue === null ? ['Routed to', queues?.join(', ') || 'No queue'] : ['From the queue', queue],
      ['User', event.user],
      ['Connection', `${event.connection || 'HTTP'}, on ${event.node}`],
    ]),
  );
}
