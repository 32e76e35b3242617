// What connections, channels and consumers have in common.

import { headerText, path, request } from '../lib/api.js';
import { go, here, href } from '../lib/location.js';
import { hasTag, session } from '../lib/session.js';
import { text } from '../forms/fields.js';
import { openDialog } from '../forms/form.js';
import { button, status } from './blocks.js';

export function visibleScope() {
  return hasTag('monitoring') ? 'Of all users, on all nodes' : 'Your own, on all nodes';
}

/** @param {Client} client */
export function clientState({ state }) {
  return state === 'running' ? status('good', state) : status('warn', state, 'Its publishes are being held back');
}

/** @returns {import('./table.js').Column<Client>[]} */
export function clientColumns() {
  return [
    { title: 'State', sort: 'state', cell: clientState },
    { title: 'User', sort: 'user', cell: (it) => it.user },
    { title: 'Vhost', sort: 'vhost', cell: (it) => it.vhost },
    { title: 'Node', sort: 'node', cell: (it) => it.node },
  ];
}

/**
 * A button that closes a connection, or nothing if the user may not close it.
 * @param {string} label
 * @param {string} connection
 * @param {string} user Whose it is.
 * @param {'danger' | 'quiet danger'} kind
 */
export function closeButton(label, connection, user, kind) {
  return (hasTag('administrator') || user === session().name) && button(label, () => close(connection), kind);
}

/** @param {string} connection */
function close(connection) {
  const reason = text('Reason', { value: 'Closed from the console', help: 'The client is told this.' });
  async function run() {
    await request('DELETE', path`connections/${connection}`, { headers: { 'x-reason': headerText(reason.value()) } });
    const { id, names } = here();
    if (names.length > 0 && id !== 'queues') {
      go(href(id));
    }
    return 'Closed the connection.';
  }
  const consequence = `All channels and consumers of ${connection} end, and the messages that they hold are requeued.`;
  openDialog('Close this connection?', consequence, { verb: 'Close', fields: [reason], destroys: true, run });
}
