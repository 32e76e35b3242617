// Permissions, and topic permissions.

import { path, send } from '../lib/api.js';
import { namesAt } from '../lib/session.js';
import { beside, choice, required, text } from '../forms/fields.js';
import { openDialog } from '../forms/form.js';
import { deleteButton } from '../parts/admin.js';
import { button, card, code, heading, link, muted } from '../parts/blocks.js';
import { pagedList } from '../parts/list.js';

/**
 * @typedef {object} Kind
 * @property {string} noun
 * @property {string} list Its path.
 * @property {string} explanation
 * @property {string} consequence Of deleting one.
 * @property {['configure' | 'write' | 'read', string, string][]} rights Each with its title and its help.
 */

/** @type {Kind} */
const PLAIN = {
  noun: 'permission',
  list: 'permissions',
  explanation: 'Each is a regular expression over the names of queues and exchanges. An empty one matches nothing.',
  consequence: 'The user can no longer do anything in this virtual host.',
  rights: [
    ['configure', 'Configure', 'What they may declare and delete.'],
    ['write', 'Write', 'What they may publish to, or bind to. The default exchange is amq.default.'],
    ['read', 'Read', 'What they may consume, browse and purge, or bind from.'],
  ],
};

/** @type {Kind} */
const TOPIC = {
  noun: 'topic permission',
  list: 'topic-permissions',
  explanation: 'A topic permission narrows the routing keys that a user may use on one topic exchange.',
  consequence: 'The user may then use any key on this exchange.',
  rights: [
    ['write', 'Write', 'The keys that they may publish with. {username} and {vhost} stand for those names.'],
    ['read', 'Read', 'The keys that they may bind with.'],
  ],
};

/** @param {Visit} visit */
export async function permissionsPage({ query }) {
  const user = query.get('user') ?? '';
  const [users, vhosts] = await Promise.all([namesAt('users'), namesAt('vhosts')]);

  /** @type {(kind: Kind, title: string) => Child} */
  const section = (kind, title) =>
    card(
      title,
      pagedList({
        noun: kind.noun,
        path: user ? path`users/${user}/${kind.list}` : kind.list,
        columns: columnsOf(kind),
        advice: kind.explanation,
      }),
      button(`Set a ${kind.noun}`, () => edit(kind, users, vhosts, { user })),
    );
  return [
    heading(
      'Permissions',
      user ? [`Of ${user}. `, link('permissions', 'Show everybody’s')] : 'What each user may do in each virtual host',
    ),
    section(PLAIN, 'On queues and exchanges'),
    section(TOPIC, 'On topics'),
  ];
}

/**
 * @param {Kind} kind
 * @returns {import('../parts/table.js').Column<Permission>[]}
 */
function columnsOf(kind) {
  /** @param {Permission} it */
  const actions = (it) => [
    button('Edit', () => edit(kind, [it.user], [it.vhost], it), 'quiet'),
    deleteButton(
      `the ${kind.noun} of ${it.user} in ${it.vhost}`,
      kind.consequence,
      path`${kind.list}/${it.vhost}/${it.user}` + (it.exchange === undefined ? '' : path`/${it.exchange}`),
    ),
  ];
  const exchange = { title: 'Exchange', cell: (/** @type {Permission} */ it) => it.exchange };
  return [
    { title: 'User', sort: 'user', cell: (it) => link('permissions', it.user, { user: it.user }) },
    { title: 'Virtual host', sort: 'vhost', cell: (it) => it.vhost },
    ...(kind === TOPIC ? [exchange] : []),
    ...kind.rights.map(([right, title]) => ({
      title,
      cell: (/** @type {Permission} */ it) => (it[right] ? code(it[right]) : muted('Nothing')),
    })),
    { title: '', kind: 'actions', cell: actions },
  ];
}

/**
 * @param {Kind} kind
 * @param {string[]} users
 * @param {string[]} vhosts
 * @param {Partial<Permission>} given
 */
function edit(kind, users, vhosts, given) {
  const [user, vhost] = [choice('User', users, { value: given.user }), choice('Virtual host', vhosts)];
  const exchange = required('Exchange', {
    value: given.exchange ?? 'amq.topic',
    attributes: { readonly: 'exchange' in given },
  });
  const patterns = new Map(
    kind.rights.map(([right, title, help]) => [
      right,
      text(title, { help, value: given[right] ?? '.*', errorPattern: new RegExp(`^${right} should`) }),
    ]),
  );
  async function run() {
    const body = Object.fromEntries([...patterns].map(([right, field]) => [right, field.value()]));
    await send(
      'PUT',
      path`${kind.list}/${vhost.value()}/${user.value()}`,
      kind === TOPIC ? { ...body, exchange: exchange.value() } : body,
    );
    return `Saved the ${kind.noun}.`;
  }
  const fields = [beside(user, vhost), ...(kind === TOPIC ? [exchange] : []), ...patterns.values()];
  openDialog(`Set a ${kind.noun}`, kind.explanation, { verb: 'Save', fields, run });
}
