// Users.

import { get, path, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { session } from '../lib/session.js';
import { checkbox, required, text } from '../forms/fields.js';
import { openDialog } from '../forms/form.js';
import { deleteButton, refuseTaken } from '../parts/admin.js';
import { badge, button, heading, link, muted } from '../parts/blocks.js';
import { pagedList } from '../parts/list.js';

const TAGS = new Map([
  ['management', 'May use this console, for what their permissions allow.'],
  ['policymaker', 'May also set policies.'],
  ['monitoring', 'May also see the nodes, and everybody’s connections.'],
  ['administrator', 'May do everything.'],
]);

/** @type {import('../parts/table.js').Column<User>[]} */
const COLUMNS = [
  {
    title: 'Name',
    kind: 'name',
    sort: 'name',
    cell: (it) => [h('strong', {}, it.name), ' ', it.name === session().name && muted('you')],
  },
  {
    title: 'Tags',
    cell: (it) =>
      h(
        'div',
        { class: 'badges' },
        it.tags.map((tag) => badge(tag, TAGS.get(tag))),
      ),
  },
  { title: 'Password', cell: (it) => (it.password_hash ? 'Set' : muted('None')) },
  { title: 'Access', cell: (it) => link('permissions', 'Permissions', { user: it.name }) },
  {
    title: '',
    kind: 'actions',
    cell: (it) => [
      button('Edit', () => edit(it), 'quiet'),
      deleteButton(
        `the user ${it.name}`,
        'Their permissions go too, and their connections are closed.',
        path`users/${it.name}`,
      ),
    ],
  },
];

/** @param {Visit} visit */
export function usersPage({ query }) {
  return [
    heading(
      'Users',
      'Who may log in. To do anything, they also need permissions.',
      button('Add a user', () => edit(), 'primary'),
    ),
    pagedList({ noun: 'user', path: 'users', search: 'Search by name', columns: COLUMNS, advice: '', query }),
  ];
}

/** @param {User} [user] */
function edit(user) {
  const name = required('Name', { value: user?.name, errorPattern: /\bname\b/ });
  const password = text('Password', {
    help: user
      ? 'Leave it empty to keep it. A new one ends their logins to this console.'
      : 'With none, only a certificate logs them in.',
    attributes: { type: 'password', autocomplete: 'new-password' },
  });
  const boxes = new Map([...TAGS].map(([tag, help]) => [tag, checkbox(tag, help, user?.tags.includes(tag))]));
  const others = text('Other tags', {
    value: user?.tags.filter((tag) => !TAGS.has(tag)).join(', '),
    help: 'With commas between them.',
  });

  async function run() {
    const target = path`users/${user?.name ?? name.value()}`;
    const ticked = [...boxes].filter(([, box]) => box.value()).map(([tag]) => tag);
    const tags = [
      ...ticked,
      ...others
        .value()
        .split(',')
        .map((tag) => tag.trim())
        .filter(Boolean),
    ];
    if (!user) {
      await refuseTaken('users', name.value());
    }
    // A request with neither a password nor its hash would clear the password.
    const kept = user && !password.value() && (await get(target, { columns: 'password_hash,hashing_algorithm' }));
    await send('PUT', target, { ...(kept || { password: password.value() }), tags });
    return `Saved the user ${user?.name ?? name.value()}.`;
  }
  const fields = [...(user ? [] : [name]), password, ...boxes.values(), others];
  openDialog(user ? `Edit ${user.name}` : 'Add a user', '', { verb: 'Save', fields, run });
}
