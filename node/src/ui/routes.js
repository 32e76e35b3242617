// Every page: its address, who may see it, and its place in the menu.

import { channelPage, channelsPage } from './pages/channels.js';
import { clusterPage } from './pages/cluster.js';
import { connectionPage, connectionsPage } from './pages/connections.js';
import { consumersPage } from './pages/consumers.js';
import { definitionsPage } from './pages/definitions.js';
import { exchangePage } from './pages/exchange.js';
import { exchangesPage } from './pages/exchanges.js';
import { limitsPage } from './pages/limits.js';
import { overviewPage } from './pages/overview.js';
import { permissionsPage } from './pages/permissions.js';
import { policiesPage } from './pages/policies.js';
import { queuePage } from './pages/queue.js';
import { queuesPage } from './pages/queues.js';
import { routingPage } from './pages/routing.js';
import { tracePage } from './pages/trace.js';
import { usersPage } from './pages/users.js';
import { vhostsPage } from './pages/vhosts.js';

/**
 * @typedef {object} Section
 * @property {string} id The first part of its addresses, and the name of its icon.
 * @property {string} title
 * @property {Tag} [needs]
 * @property {Record<number, (visit: Visit) => Child | Promise<Child>>} pages By how many names follow the id.
 */

/** @type {{ heading: string, sections: Section[] }[]} */
export const MENU = [
  {
    heading: '',
    sections: [
      { id: 'overview', title: 'Overview', pages: { 0: overviewPage } },
      { id: 'queues', title: 'Queues', pages: { 0: queuesPage, 2: queuePage } },
      { id: 'exchanges', title: 'Exchanges', pages: { 0: exchangesPage, 2: exchangePage } },
      { id: 'routing', title: 'Routing map', pages: { 0: routingPage } },
      { id: 'trace', title: 'Trace', needs: 'administrator', pages: { 0: tracePage } },
      { id: 'cluster', title: 'Cluster', needs: 'monitoring', pages: { 0: clusterPage } },
    ],
  },
  {
    heading: 'Clients',
    sections: [
      { id: 'connections', title: 'Connections', pages: { 0: connectionsPage, 1: connectionPage } },
      { id: 'channels', title: 'Channels', pages: { 0: channelsPage, 1: channelPage } },
      { id: 'consumers', title: 'Consumers', pages: { 0: consumersPage } },
    ],
  },
  {
    heading: 'Admin',
    sections: [
      { id: 'users', title: 'Users', needs: 'administrator', pages: { 0: usersPage } },
      { id: 'permissions', title: 'Permissions', needs: 'administrator', pages: { 0: permissionsPage } },
      { id: 'vhosts', title: 'Virtual hosts', needs: 'administrator', pages: { 0: vhostsPage } },
      { id: 'policies', title: 'Policies', pages: { 0: policiesPage } },
      { id: 'limits', title: 'Limits', pages: { 0: limitsPage } },
      { id: 'definitions', title: 'Definitions', needs: 'administrator', pages: { 0: definitionsPage } },
    ],
  },
];
