// Consumers: all of them, and those of a queue or a channel.

import { path } from '../lib/api.js';
import { count } from '../lib/format.js';
import { hasTag } from '../lib/session.js';
import { badge, card, code, empty, heading, link, linkTo, muted, status } from '../parts/blocks.js';
import { closeButton, visibleScope } from '../parts/clients.js';
import { pagedList } from '../parts/list.js';
import { table } from '../parts/table.js';

const SHOWN_MAX = 100;

/** @type {import('../parts/table.js').Column<Consumer>[]} */
const COLUMNS = [
  {
    title: 'Tag',
    kind: 'name',
    sort: 'consumer_tag',
    cell: (it) => [code(it.consumer_tag), it.exclusive && [' ', badge('Excl', 'No other consumer may use its queue')]],
  },
  { title: 'Queue', sort: 'queue.name', cell: (it) => linkTo('queue', it.queue) },
  {
    title: 'Channel',
    kind: 'wide',
    sort: 'channel_details.name',
    cell: ({ channel_details: { name } }) => link(path`channels/${name}`, name),
  },
  {
    title: 'State',
    sort: 'activity_status',
    cell: (it) => (it.activity_status === 'waiting' ? status('plain', 'standing by') : status('good', 'active')),
  },
  {
    title: 'Prefetch',
    kind: 'number',
    sort: 'prefetch_count',
    cell: (it) => (it.prefetch_count > 0 ? count(it.prefetch_count) : muted(it.ack_required ? 'No limit' : 'No acks')),
  },
  {
    title: '',
    kind: 'actions',
    cell: ({ channel_details: it }) => closeButton('Disconnect', it.connection_name, it.user, 'quiet danger'),
  },
];

/** @param {Visit} visit */
export function consumersPage({ query }) {
  const advice = 'Clients show here while they are subscribed to a queue.';
  return [
    heading('Consumers', visibleScope()),
    pagedList({ noun: 'consumer', path: 'consumers', search: 'Search by tag', columns: COLUMNS, advice, query }),
  ];
}

/**
 * @param {Consumer[]} consumers
 * @param {string} shared The title of the column that would be the same for them all.
 */
export function consumerCard(consumers, shared) {
  const columns = COLUMNS.filter((column) => column.title !== shared);
  const content =
    consumers.length > 0
      ? table(columns, consumers.slice(0, SHOWN_MAX))
      : empty('No consumers', !hasTag('monitoring') && 'You see only your own.');
  return card(
    'Consumers',
    content,
    consumers.length > SHOWN_MAX && muted(`The first ${SHOWN_MAX} of ${count(consumers.length)}`),
  );
}
