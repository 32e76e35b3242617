// All queues.

import { path } from '../lib/api.js';
import { duration } from '../lib/format.js';
import { configurableVhosts, visibleVhosts } from '../lib/session.js';
import { declareQueue } from '../forms/declare.js';
import { badge, button, heading, linkTo } from '../parts/blocks.js';
import { featureBadges } from '../parts/features.js';
import { pagedList } from '../parts/list.js';
import { amount, rateColumn, vhostColumns } from '../parts/table.js';

/** @param {Visit} visit */
export async function queuesPage({ query }) {
  const vhosts = await visibleVhosts();
  /** @param {Queue} queue */
  const name = (queue) => [
    linkTo('queue', queue),
    queue.state !== 'running' && [' ', badge(queue.state, 'Too few of its replicas are up to take a message', 'bad')],
  ];
  /** @type {import('../parts/table.js').Column<Queue>[]} */
  const columns = [
    { title: 'Name', kind: 'name', sort: 'name', cell: name },
    ...vhostColumns(vhosts),
    { title: 'Features', cell: featureBadges },
    numberColumn('Ready', 'messages_ready', 'Messages that wait for a consumer'),
    numberColumn('Unacked', 'messages_unacknowledged', 'Messages that consumers hold'),
    numberColumn('Delayed', 'messages_delayed', 'Messages that wait for their time, or for a retry'),
    numberColumn('Oldest', 'oldest_message_age_ms', 'The age of the oldest message that is ready or unacked', duration),
    numberColumn('Consumers', 'consumers'),
    rateColumn('In', 'publish_details'),
    rateColumn('Out', 'deliver_get_details'),
  ];
  return [
    heading(
      'Queues',
      'Where messages wait for consumers',
      configurableVhosts().length > 0 && button('Declare a queue', declareQueue, 'primary'),
    ),
    pagedList({
      noun: 'queue',
      path: (vhost) => path`queues/${vhost}`,
      advice: 'Clients usually declare their own, and you can declare one here.',
      search: 'Search by name, or /pattern/',
      columns,
      query,
      vhosts,
    }),
  ];
}

/**
 * @param {string} title
 * @param {Exclude<keyof Depths, `${string}_details`> | 'oldest_message_age_ms' | 'consumers'} field
 * @param {string} [tip]
 * @param {typeof duration} [format]
 * @returns {import('../parts/table.js').Column<Queue>}
 */
function numberColumn(title, field, tip, format) {
  return { title, tip, kind: 'number', sort: field, cell: (queue) => amount(queue[field], format) };
}
