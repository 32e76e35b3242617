// Channels: all of them, and one.

import { get, path } from '../lib/api.js';
import { count } from '../lib/format.js';
import { badge, card, columns, facts, heading, link } from '../parts/blocks.js';
import { messageRateChart, rangeChoice } from '../parts/chart.js';
import { clientColumns, clientState, closeButton, visibleScope } from '../parts/clients.js';
import { pagedList } from '../parts/list.js';
import { live } from '../parts/live.js';
import { amount, rateColumn } from '../parts/table.js';
import { consumerCard } from './consumers.js';

/** @type {import('../parts/table.js').Column<Channel>[]} */
const COLUMNS = [
  {
    title: 'Name',
    kind: 'name',
    sort: 'name',
    cell: (it) => [link(path`channels/${it.name}`, it.name), ' ', mode(it)],
  },
  ...clientColumns(),
  { title: 'Consumers', kind: 'number', sort: 'consumer_count', cell: (it) => amount(it.consumer_count) },
  {
    title: 'Unacked',
    kind: 'number',
    sort: 'messages_unacknowledged',
    cell: (it) => amount(it.messages_unacknowledged),
  },
  rateColumn('Published', 'publish_details'),
  rateColumn('Delivered', 'deliver_get_details'),
];

/** @param {Channel} channel */
function mode({ confirm, transactional }) {
  return [confirm && badge('C', 'Its publishes are confirmed'), transactional && badge('T', 'It uses transactions')];
}

/**
 * @param {string} list
 * @param {URLSearchParams} [query]
 */
export function channelList(list, query) {
  const advice = 'Clients open channels on their connections, to publish and to consume.';
  return pagedList({
    noun: 'channel',
    path: list,
    search: query && 'Search by address',
    columns: COLUMNS,
    advice,
    query,
  });
}

/** @param {Visit} visit */
export function channelsPage({ query }) {
  return [heading('Channels', visibleScope()), channelList('channels', query)];
}

/** @param {Visit} visit */
export async function channelPage({ names: [name] }) {
  const target = path`channels/${name}`;
  /** @type {Channel} */
  const { user, connection_details: connection } = await get(target);
  const range = rangeChoice();
  return [
    heading(
      name,
      [link('channels', 'Channel'), ' of ', link(path`connections/${connection.name}`, connection.name)],
      range.element,
      closeButton('Close its connection', connection.name, user, 'danger'),
    ),
    live(() => get(target, range.query()), details),
  ];
}

/** @param {Channel} it */
function details(it) {
  const about = facts([
    ['State', [clientState(it), ' ', mode(it)]],
    ['User', it.user],
    ['Virtual host', it.vhost],
    ['Node', it.node],
    ['Prefetch', it.prefetch_count > 0 ? count(it.prefetch_count) : 'No limit'],
    ['Unacked', count(it.messages_unacknowledged)],
    ['Unconfirmed', count(it.messages_unconfirmed)],
  ]);
  return [
    columns(messageRateChart(it.message_stats), card('Details', about)),
    consumerCard(it.consumer_details, 'Channel'),
  ];
}
