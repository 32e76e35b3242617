// All exchanges.

import { path } from '../lib/api.js';
import { configurableVhosts, visibleVhosts } from '../lib/session.js';
import { declareExchange } from '../forms/declare.js';
import { button, heading, linkTo } from '../parts/blocks.js';
import { featureBadges } from '../parts/features.js';
import { pagedList } from '../parts/list.js';
import { rateColumn, vhostColumns } from '../parts/table.js';

/** @param {Visit} visit */
export async function exchangesPage({ query }) {
  const vhosts = await visibleVhosts();
  /** @type {import('../parts/table.js').Column<Exchange>[]} */
  const columns = [
    { title: 'Name', kind: 'name', sort: 'name', cell: (it) => linkTo('exchange', it) },
    ...vhostColumns(vhosts),
    { title: 'Type', sort: 'type', cell: typeOf },
    { title: 'Features', cell: featureBadges },
    rateColumn('In', 'publish_in_details'),
    rateColumn('Out', 'publish_out_details'),
  ];
  return [
    heading(
      'Exchanges',
      'Where messages are published, to be routed to queues',
      configurableVhosts().length > 0 && button('Declare an exchange', declareExchange, 'primary'),
    ),
    pagedList({
      noun: 'exchange',
      path: (vhost) => path`exchanges/${vhost}`,
      advice: 'You have permissions in no virtual host.',
      search: 'Search by name, or /pattern/',
      columns,
      query,
      vhosts,
    }),
  ];
}

/** @param {Exchange} exchange */
export function typeOf({ type, arguments: table }) {
  return type === 'x-delayed-message' ? `${table['x-delayed-type']}, delayed` : type;
}
