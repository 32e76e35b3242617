// Virtual hosts.

import { path, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { checkSession } from '../lib/session.js';
import { checkbox, choice, required, text } from '../forms/fields.js';
import { openDialog } from '../forms/form.js';
import { deleteButton, refuseTaken } from '../parts/admin.js';
import { badge, button, heading, link } from '../parts/blocks.js';
import { pagedList } from '../parts/list.js';
import { amount } from '../parts/table.js';

const DELETION = 'All its queues, messages, exchanges and policies are gone for good, and its connections are closed.';

/** @type {import('../parts/table.js').Column<Vhost>[]} */
const COLUMNS = [
  { title: 'Name', sort: 'name', cell: (it) => link('queues', it.name, { vhost: it.name }) },
  { title: 'Description', kind: 'name', cell: (it) => it.description },
  {
    title: 'Features',
    cell: (it) =>
      h(
        'div',
        { class: 'badges' },
        badge(it.default_queue_type, 'The type of queues that are declared without one'),
        it.protected_from_deletion && badge('protected', 'It cannot be deleted', 'info'),
        it.tracing && badge('tracing', 'Every message is copied to amq.rabbitmq.trace', 'warn'),
      ),
  },
  { title: 'Ready', kind: 'number', sort: 'messages_ready', cell: (it) => amount(it.messages_ready) },
  {
    title: 'Unacked',
    kind: 'number',
    sort: 'messages_unacknowledged',
    cell: (it) => amount(it.messages_unacknowledged),
  },
  {
    title: '',
    kind: 'actions',
    cell: (it) => [
      button('Edit', () => edit(it), 'quiet'),
      !it.protected_from_deletion && deleteButton(`the virtual host ${it.name}`, DELETION, path`vhosts/${it.name}`),
    ],
  },
];

/** @param {Visit} visit */
export function vhostsPage({ query }) {
  const advice = 'Clients need one to connect to.';
  return [
    heading(
      'Virtual hosts',
      'Each has its own queues, exchanges and permissions',
      button('Add a virtual host', () => edit(), 'primary'),
    ),
    pagedList({ noun: 'virtual host', path: 'vhosts', search: 'Search by name', columns: COLUMNS, advice, query }),
  ];
}

/** @param {Vhost} [vhost] */
function edit(vhost) {
  const name = required('Name', { errorPattern: /\bname\b/, help: 'You get every permission in it.' });
  const description = text('Description', { value: vhost?.description });
  const type = choice('Default queue type', ['classic', 'quorum'], {
    value: vhost?.default_queue_type,
    help: 'Both are replicated.',
  });
  const isProtected = checkbox('Protected', 'It cannot be deleted while this is on.', vhost?.protected_from_deletion);
  const tracing = checkbox(
    'Tracing',
    'Copies every message to amq.rabbitmq.trace. The Trace page works without it.',
    vhost?.tracing,
  );
  async function run() {
    if (!vhost) {
      await refuseTaken('vhosts', name.value());
    }
    await send('PUT', path`vhosts/${vhost?.name ?? name.value()}`, {
      description: description.value(),
      default_queue_type: type.value(),
      protected_from_deletion: isProtected.value(),
      tracing: tracing.value(),
    });
    await checkSession();
    return `Saved the virtual host ${vhost?.name ?? name.value()}.`;
  }
  const fields = [...(vhost ? [] : [name]), description, type, isProtected, tracing];
  openDialog(vhost ? `Edit ${vhost.name}` : 'Add a virtual host', '', { verb: 'Save', fields, run });
}
