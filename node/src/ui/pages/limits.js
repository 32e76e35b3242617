// Limits on virtual hosts and on users.

import { get, path, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count } from '../lib/format.js';
import { hasTag, namesAt } from '../lib/session.js';
import { beside, choice, required } from '../forms/fields.js';
import { openDialog } from '../forms/form.js';
import { deleteButton } from '../parts/admin.js';
import { button, card, code, empty, heading } from '../parts/blocks.js';
import { live } from '../parts/live.js';
import { table } from '../parts/table.js';

const KINDS = [
  { key: 'vhost', title: 'Virtual host', limits: ['max-connections', 'max-queues'], advice: 'connections and queues' },
  { key: 'user', title: 'User', limits: ['max-connections', 'max-channels'], advice: 'connections and channels' },
];

/** @typedef {typeof KINDS[number]} Kind */
/** @typedef {{ holder: string, limit: string, value: number }} Limit */

export function limitsPage() {
  return [
    heading('Limits', 'They count across the cluster. What is already over a new limit stays.'),
    KINDS.map(section),
  ];
}

/** @param {Kind} kind */
function section(kind) {
  const mayChange = hasTag('administrator');
  async function load() {
    const holders = /** @type {Table[]} */ (await get(`${kind.key}-limits`));
    return holders.flatMap((it) =>
      Object.entries(Object(it.value)).map(([limit, value]) => ({ holder: String(it[kind.key]), limit, value })),
    );
  }
  /** @param {Limit} it */
  const actions = (it) =>
    mayChange && [
      button('Edit', () => edit(kind, [it.holder], it), 'quiet'),
      deleteButton(
        `${it.limit} of ${it.holder}`,
        'Any number is then allowed.',
        path`${kind.key}-limits/${it.holder}/${it.limit}`,
      ),
    ];
  /** @type {import('../parts/table.js').Column<Limit>[]} */
  const columns = [
    { title: kind.title, cell: (it) => h('strong', {}, it.holder) },
    { title: 'Limit', cell: (it) => code(it.limit) },
    { title: 'Value', kind: 'number', cell: (it) => (it.value < 0 ? 'No limit' : count(it.value)) },
    { title: '', kind: 'actions', cell: actions },
  ];
  const none = () => empty('No limits', `A ${kind.title.toLowerCase()} may have any number of ${kind.advice}.`);
  return card(
    `${kind.title}s`,
    live(load, (limits) => (limits.length > 0 ? table(columns, limits) : none())),
    mayChange && button(`Limit a ${kind.title.toLowerCase()}`, async () => edit(kind, await namesAt(`${kind.key}s`))),
  );
}

/**
 * @param {Kind} kind
 * @param {string[]} holders
 * @param {Limit} [given]
 */
function edit(kind, holders, given) {
  const [holder, limit] = [choice(kind.title, holders), choice('Limit', given ? [given.limit] : kind.limits)];
  const value = required('Value', {
    value: given && String(given.value),
    help: '0 allows none, and -1 any number.',
    errorPattern: /value/,
    attributes: { type: 'number', min: -1 },
  });
  async function run() {
    await send('PUT', path`${kind.key}-limits/${holder.value()}/${limit.value()}`, { value: Number(value.value()) });
    return 'Saved the limit.';
  }
  openDialog(`Limit a ${kind.title.toLowerCase()}`, '', { verb: 'Save', fields: [beside(holder, limit), value], run });
}
