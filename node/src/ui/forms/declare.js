// Declaring queues and exchanges.

import { pathOf, send } from '../lib/api.js';
import { go, here, href } from '../lib/location.js';
import { configurableVhosts } from '../lib/session.js';
import { entries } from './entries.js';
import { beside, checkbox, choice, required } from './fields.js';
import { openDialog } from './form.js';
import { EXCHANGE_ARGUMENTS, QUEUE_ARGUMENTS, ROUTING_TYPES } from './known.js';

/** The fields that both forms have. */
function nameFields() {
  const name = required('Name', { errorPattern: /\bname\b|configure access|inequivalent|exclusive/ });
  const vhost = choice('Virtual host', configurableVhosts(), {
    value: here().query.get('vhost') ?? '',
    errorPattern: /limit in vhost/,
  });
  return { field: beside(name, vhost), named: () => ({ vhost: vhost.value(), name: name.value() }) };
}

/**
 * @param {Resource['kind']} kind
 * @param {Named} named
 * @param {Table} body
 */
async function declare(kind, named, body) {
  await send('PUT', pathOf(kind, named), body);
  go(href(pathOf(kind, named)));
  return `Declared the ${kind} ${named.name}.`;
}

/**
 * Offers an error to the arguments before `field`, since an error about an argument may name the queue too.
 * @param {import('./form.js').Field} field
 * @param {import('./form.js').Field} table
 */
function argumentsFirst(field, table) {
  const claimError = (/** @type {string} */ reason) => table.claimError(reason) || field.claimError(reason);
  return { ...field, claimError };
}

export function declareQueue() {
  const { field, named } = nameFields();
  const durable = checkbox(
    'Durable',
    'Clients must declare it the same way. It is replicated and stored either way.',
    true,
  );
  const autoDelete = checkbox('Auto-delete', 'It goes with its last consumer.');
  const table = entries('Arguments', QUEUE_ARGUMENTS);
  openDialog('Declare a queue', '', {
    verb: 'Declare',
    fields: [argumentsFirst(field, table), durable, autoDelete, table],
    run: () =>
      declare('queue', named(), {
        durable: durable.value(),
        auto_delete: autoDelete.value(),
        arguments: table.value(),
      }),
  });
}

export function declareExchange() {
  const { field, named } = nameFields();
  const type = choice('Type', ROUTING_TYPES, {
    help: 'Direct matches the whole routing key, topic a pattern, fanout everything, and headers the headers.',
  });
  const delayed = checkbox('Delayed', 'It keeps a message for as long as its x-delay header says, and then routes it.');
  const durable = checkbox('Durable', 'Clients must declare it the same way. It outlives a restart either way.', true);
  const autoDelete = checkbox('Auto-delete', 'It goes with its last binding.');
  const internal = checkbox('Internal', 'Only other exchanges may send to it.');
  const table = entries('Arguments', EXCHANGE_ARGUMENTS);
  openDialog('Declare an exchange', '', {
    verb: 'Declare',
    fields: [argumentsFirst(field, table), type, delayed, durable, autoDelete, internal, table],
    run: () =>
      declare('exchange', named(), {
        type: delayed.value() ? 'x-delayed-message' : type.value(),
        durable: durable.value(),
        auto_delete: autoDelete.value(),
        internal: internal.value(),
        arguments: { ...table.value(), ...(delayed.value() && { 'x-delayed-type': type.value() }) },
      }),
  });
}
