// The bindings into and out of a queue or an exchange, and making and removing them.

import { path, pathOf, send } from '../lib/api.js';
import { entries } from '../forms/entries.js';
import { beside, choice, required, suggesting, text } from '../forms/fields.js';
import { confirm, openDialog } from '../forms/form.js';
import { BINDING_ARGUMENTS } from '../forms/known.js';
import { button, card, code, linkTo, muted, pairs } from './blocks.js';
import { pagedList } from './list.js';

/** @typedef {Pick<Binding, 'vhost' | 'source' | 'destination' | 'destination_type'>} Ends */

/**
 * @param {Resource['kind']} kind
 * @param {Named} named
 * @param {Rights} rights
 */
export function bindingsInto(kind, named, rights) {
  const list = pagedList({
    noun: 'binding',
    path: `${pathOf(kind, named)}/bindings${kind === 'exchange' ? '/destination' : ''}`,
    columns: [
      { title: 'From', kind: 'name', cell: (it) => linkTo('exchange', { vhost: it.vhost, name: it.source }) },
      ...details(rights.write),
    ],
    advice: 'No other exchange sends messages here.',
  });
  return card('Incoming bindings', list, rights.write && button('Bind from an exchange', () => bindFrom(kind, named)));
}

/**
 * @param {Named} exchange
 * @param {Rights} rights
 */
export function bindingsOutOf(exchange, rights) {
  const list = pagedList({
    noun: 'binding',
    path: `${pathOf('exchange', exchange)}/bindings/source`,
    columns: [
      {
        title: 'To',
        kind: 'name',
        cell: (it) => [
          linkTo(it.destination_type, { vhost: it.vhost, name: it.destination }),
          ' ',
          muted(it.destination_type),
        ],
      },
      ...details(rights.read),
    ],
    advice: 'Until something is bound to it, its messages are dropped, or go to its alternate exchange.',
  });
  return card('Outgoing bindings', list, rights.read && exchange.name !== '' && button('Bind', () => bindTo(exchange)));
}

/**
 * @param {boolean} mayUnbind
 * @returns {import('./table.js').Column<Binding>[]}
 */
function details(mayUnbind) {
  /** @param {Binding} it */
  const action = (it) =>
    it.source ? mayUnbind && button('Unbind', () => unbind(it), 'quiet danger') : muted('Implied');
  return [
    { title: 'Routing key', cell: (it) => code(it.routing_key) },
    { title: 'Arguments', cell: (it) => pairs(it.arguments) },
    { title: '', kind: 'actions', cell: action },
  ];
}

/** @param {Ends} ends */
function pathBetween({ vhost, source, destination, destination_type: kind }) {
  return path`bindings/${vhost}/e/${source}/${kind[0]}/${destination}`;
}

/**
 * @param {Resource['kind']} kind
 * @param {Named} named
 */
function bindFrom(kind, { vhost, name }) {
  const source = suggesting(
    required('From the exchange', { errorPattern: /no exchange|read access/ }),
    () => path`exchanges/${vhost}`,
  );
  bind(`Bind ${name}`, source, () => ({ vhost, source: source.value(), destination: name, destination_type: kind }));
}

/** @param {Named} exchange */
function bindTo({ vhost, name }) {
  const kind = choice('Kind', ['queue', 'exchange']);
  const errorPattern = /no queue|no exchange|write access|exclusive/;
  const destination = suggesting(required('To', { errorPattern }), () => path`${kind.value()}s/${vhost}`);
  bind(`Bind to ${name}`, beside(destination, kind), () => ({
    vhost,
    source: name,
    destination: destination.value(),
    destination_type: kind.value() === 'queue' ? 'queue' : 'exchange',
  }));
}

/**
 * @param {string} title
 * @param {import('../forms/form.js').Field} otherEnd
 * @param {() => Ends} ends
 */
function bind(title, otherEnd, ends) {
  const help =
    'On a topic exchange, * stands for one word and # for any number. On a consistent-hash one, it is a weight.';
  const key = text('Routing key', { help, errorPattern: /routing_key|binding key/ });
  const table = entries('Arguments', BINDING_ARGUMENTS);
  async function run() {
    await send('POST', pathBetween(ends()), { routing_key: key.value(), arguments: table.value() });
    return 'Bound.';
  }
  openDialog(title, '', { verb: 'Bind', fields: [otherEnd, key, table], run });
}

/** @param {Binding} binding */
function unbind(binding) {
  const { source, destination, routing_key: key, properties_key: id } = binding;
  const consequence = `${source} will no longer send to ${destination} by the key “${key}”.`;
  confirm('Remove this binding?', consequence, 'Unbind', async () => {
    await send('DELETE', pathBetween(binding) + path`/${id}`);
    return 'Unbound.';
  });
}
