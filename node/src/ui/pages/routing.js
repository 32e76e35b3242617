// The routing map. The node's own router says where a typed key would go, and nothing is published.

import { get, path, pathOf, reasonOf, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { exchangeName, plural } from '../lib/format.js';
import { go, href, remember } from '../lib/location.js';
import { ownVhosts } from '../lib/session.js';
import { entries } from '../forms/entries.js';
import { checkbox, choice, text } from '../forms/fields.js';
import { HEADERS } from '../forms/known.js';
import { drawMap } from '../map/drawing.js';
import { commas, empty, heading, linkTo, notice } from '../parts/blocks.js';
import { live, refresh } from '../parts/live.js';

const TYPING_MS = 150;
const NAMED_MAX = 20;

/** @param {Visit} visit */
export async function routingPage({ query }) {
  const title = heading(
    'Routing map',
    'Choose an exchange and type a key to see where a message would go. Nothing is sent.',
  );
  if (ownVhosts().length === 0) {
    return [title, empty('Nothing to map', 'You have permissions in no virtual host.')];
  }
  const vhosts = choice('Virtual host', ownVhosts(), { value: query.get('vhost') ?? '' });
  const vhost = vhosts.value();
  vhosts.control.onchange = () => go(href('routing', { vhost: vhosts.value() }));

  /** @type {Named[]} */
  const exchanges = await get(path`exchanges/${vhost}`, { columns: 'name' });
  const exchange = choice('Exchange', ['', ...exchanges.map((it) => it.name || 'amq.default')], {
    value: query.get('exchange') ?? '',
    blank: 'Choose one…',
  });
  const key = text('Routing key', { value: query.get('key') ?? '', attributes: { placeholder: 'order.eu.paid' } });
  const headers = entries('Headers', HEADERS.slice(0, 1));
  const only = checkbox('Only what this exchange leads to', '', query.has('only'));

  /** @returns {Promise<import('../map/drawing.js').Way | null>} */
  async function probe() {
    const name = exchange.value() === 'amq.default' ? '' : exchange.value();
    if (!exchange.value()) {
      return null;
    }
    const message = { routing_key: key.value(), properties: { headers: headers.value() } };
    return { exchange: name, ...(await send('POST', `${pathOf('exchange', { vhost, name })}/route`, message)) };
  }

  /** @type {() => Promise<[RoutingMap, import('../map/drawing.js').Way | null | string]>} */
  const load = () =>
    Promise.all([
      get(path`routing/${vhost}`, only.value() && exchange.value() ? { from: exchange.value() } : undefined),
      probe().catch(reasonOf),
    ]);
  const picture = live(load, ([map, way]) => [
    typeof way === 'string' ? notice('bad', 'This cannot be tried.', way) : way && routeSummary(vhost, way.steps),
    map.truncated &&
      notice('info', 'This is only part of the map.', 'Choose an exchange, and show only what it leads to.'),
    h(
      'section',
      { class: 'card', 'aria-label': 'Map' },
      map.nodes.length === 0
        ? empty('Nothing is declared yet', 'Exchanges, queues and the bindings between them will show here.')
        : [legend(), drawMap(vhost, map, typeof way === 'string' ? null : way)],
    ),
  ]);

  let timer = 0;
  const oninput = () => {
    remember({ vhost, exchange: exchange.value(), key: key.value(), only: only.value() ? 'true' : '' });
    clearTimeout(timer);
    timer = setTimeout(() => refresh([picture]), TYPING_MS);
  };
  const fields = [...(ownVhosts().length > 1 ? [vhosts] : []), exchange, key, headers, only];
  return [
    title,
    h(
      'div',
      { class: 'controls', oninput },
      fields.map((field) => field.element),
    ),
    picture,
  ];
}

/**
 * @param {string} vhost
 * @param {Step[]} steps
 */
function routeSummary(vhost, steps) {
  const queues = [...new Set(steps.flatMap(({ to }) => (to?.kind === 'queue' ? [to.name] : [])))];
  const delays = steps.filter((step) => step.kind === 'delay').map((step) => exchangeName(step.from));
  const links = commas(queues.slice(0, NAMED_MAX).map((name) => linkTo('queue', { vhost, name })));
  return h(
    'div',
    { class: 'notices', role: 'status' },
    queues.length > 0 &&
      notice('good', `It would reach ${plural(queues.length, 'queue')}:`, [links, queues.length > NAMED_MAX && ', …']),
    delays.map((name) =>
      notice('info', `It would wait in ${name},`, 'and be routed on by the bindings of that moment.'),
    ),
    queues.length + delays.length === 0 && notice('warn', 'It would reach no queue,', 'and be dropped or returned.'),
  );
}

function legend() {
  const kinds = { binding: 'Binding', alternate: 'Alternate exchange', dead_letter: 'Dead letters' };
  return h(
    'p',
    { class: 'legend' },
    Object.entries(kinds).map(([kind, label]) => h('span', { class: kind }, label)),
  );
}
