// One queue.

import { get, pathOf, send } from '../lib/api.js';
import { bytes, count, duration, plural } from '../lib/format.js';
import { go, href } from '../lib/location.js';
import { hasTag, rightsOn } from '../lib/session.js';
import { confirm } from '../forms/form.js';
import { publish } from '../forms/publish.js';
import { messageBrowser } from '../messages/browser.js';
import { bindingsInto } from '../parts/bindings.js';
import { button, card, columns, heading, link, muted, notice, statTiles, status, tabs } from '../parts/blocks.js';
import { depthChart, messageRateChart, rangeChoice } from '../parts/chart.js';
import { featureList } from '../parts/features.js';
import { live } from '../parts/live.js';
import { amount, table } from '../parts/table.js';
import { consumerCard } from './consumers.js';

/** @type {Record<string, Tone>} */
const REPLICA_TONES = { leader: 'good', follower: 'info', behind: 'warn', unknown: 'warn', down: 'bad' };

/** @param {Visit} visit */
export async function queuePage({ names: [vhost, name], query }) {
  const [named, defaultExchange] = [
    { vhost, name },
    { vhost, name: '' },
  ];
  const path = pathOf('queue', named);
  /** @type {[Queue, Rights, Rights]} */
  const [{ exclusive }, rights, { write: mayPublish }] = await Promise.all([
    get(path, { columns: 'exclusive' }),
    rightsOn(named),
    rightsOn(defaultExchange),
  ]);
  const range = rangeChoice();
  const views = tabs(
    path,
    query,
    {
      Overview: () => overview(named, range),
      Messages: rights.read && !exclusive && (() => messageBrowser('queue', named, query, true)),
      Bindings: () => bindingsInto('queue', named, { ...rights, write: rights.write && !exclusive }),
    },
    { Overview: range.element },
  );
  return [
    heading(
      name,
      [link('queues', 'Queue'), ` in the virtual host “${vhost}”`],
      mayPublish && button('Publish', () => publish(defaultExchange, name)),
      rights.read && !exclusive && button('Purge', () => purge(named), 'danger'),
      rights.configure && !exclusive && button('Delete', () => remove(named), 'danger'),
    ),
    live(
      () => get(path),
      (queue) => [problems(queue), totals(queue)],
    ),
    views,
  ];
}

/** @param {Queue} queue */
function totals(queue) {
  return statTiles([
    ['Ready', count(queue.messages_ready)],
    ['Unacked', count(queue.messages_unacknowledged)],
    ['Delayed', count(queue.messages_delayed)],
    ['Oldest', duration(queue.oldest_message_age_ms)],
    ['Size', bytes(queue.message_bytes)],
    ['Consumers', count(queue.consumers)],
  ]);
}

/** @param {Queue} queue */
function problems(queue) {
  const { state, messages_dlx: waiting = 0, dead_letters_unroutable: dropped = 0 } = queue;
  const why = link(pathOf('queue', queue), 'See why', { tab: 'messages', state: 'waiting' });
  return [
    state !== 'running' &&
      notice('bad', 'Most of its replicas are down.', 'Publishers wait until those nodes are back.'),
    waiting > 0 && notice('warn', `${plural(waiting, 'message waits', 'messages wait')} for another queue.`, why),
    dropped > 0 &&
      notice(
        'warn',
        `${plural(dropped, 'dead letter has', 'dead letters have')} been dropped so far.`,
        'No binding of the dead-letter exchange matched.',
      ),
  ];
}

/**
 * @param {Named} named
 * @param {ReturnType<typeof rangeChoice>} range
 */
function overview(named, range) {
  const path = pathOf('queue', named);
  /** @type {() => Promise<[Queue, { replicas: Replica[] } | false]>} */
  const load = () => Promise.all([get(path, range.query()), hasTag('monitoring') && get(`cluster/${path}`)]);
  return live(load, ([queue, placement]) => [
    columns(messageRateChart(queue.message_stats), depthChart(queue)),
    columns(
      card('Features', featureList(queue)),
      card('Replicas', replicaTable(placement ? placement.replicas : members(queue))),
    ),
    consumerCard(queue.consumer_details, 'Queue'),
  ]);
}

/**
 * What a user who may not monitor can know of the replicas.
 * @param {Queue} queue
 */
function members({ members: nodes, online, leader }) {
  const upState = (/** @type {string} */ node) => (node === leader ? 'leader' : 'follower');
  return nodes.map((node) => ({ node, state: online.includes(node) ? upState(node) : 'down' }));
}

/** @param {Replica[]} replicas */
function replicaTable(replicas) {
  return table(
    [
      { title: 'Node', cell: (it) => it.node },
      { title: 'Role', cell: (it) => [status(REPLICA_TONES[it.state], it.state), ' ', muted(it.change)] },
      { title: 'Messages', kind: 'number', cell: (it) => amount(it.messages) },
      { title: 'Lag', kind: 'number', tip: 'How many log entries it lacks', cell: (it) => amount(it.lag) },
    ],
    replicas,
  );
}

/** @param {Named} named */
function purge(named) {
  const consequence = 'Ready and delayed messages and blocked dead letters are dropped. Unacknowledged ones stay.';
  confirm(`Purge ${named.name}?`, consequence, 'Purge', async () => {
    await send('DELETE', `${pathOf('queue', named)}/contents`);
    return `Purged ${named.name}.`;
  });
}

/** @param {Named} named */
function remove(named) {
  const consequence = 'Its messages and its bindings are gone for good, and its consumers are cancelled.';
  confirm(`Delete ${named.name}?`, consequence, 'Delete', async () => {
    await send('DELETE', pathOf('queue', named));
    go(href('queues'));
    return `Deleted ${named.name}.`;
  });
}
