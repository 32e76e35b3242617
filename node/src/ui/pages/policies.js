// Policies and operator policies.

import { path, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { hasTag, visibleVhosts } from '../lib/session.js';
import { entries } from '../forms/entries.js';
import { beside, choice, required, text } from '../forms/fields.js';
import { openDialog } from '../forms/form.js';
import { OPERATOR_POLICY_KEYS, POLICY_KEYS } from '../forms/known.js';
import { deleteButton, refuseTaken } from '../parts/admin.js';
import { button, card, code, heading, pairs } from '../parts/blocks.js';
import { pagedList } from '../parts/list.js';

const QUEUES = ['queues', 'classic_queues', 'quorum_queues'];

const TIERS = [
  {
    title: 'Policies',
    noun: 'policy',
    adding: 'Add a policy',
    list: 'policies',
    needs: /** @type {Tag} */ ('policymaker'),
    keys: POLICY_KEYS,
    targets: [...QUEUES, 'exchanges', 'all'],
    advice: 'A policy gives limits, expiry or dead-lettering to every queue whose name matches.',
  },
  {
    title: 'Operator policies',
    noun: 'operator policy',
    adding: 'Add an operator policy',
    list: 'operator-policies',
    needs: /** @type {Tag} */ ('administrator'),
    keys: OPERATOR_POLICY_KEYS,
    targets: QUEUES,
    advice: 'An operator policy sets limits that neither arguments nor policies can raise.',
  },
];

/** @typedef {typeof TIERS[number]} Tier */

export async function policiesPage() {
  const vhosts = await visibleVhosts();
  return [
    heading('Policies', 'Settings for queues and exchanges by name, which can change while they are in use'),
    TIERS.map((tier) => {
      const { title, noun, list, advice } = tier;
      return card(
        title,
        pagedList({ noun, nouns: title.toLowerCase(), path: list, columns: columnsOf(tier), advice }),
        hasTag(tier.needs) && vhosts.length > 0 && button(tier.adding, () => edit(tier, vhosts)),
      );
    }),
  ];
}

/**
 * @param {Tier} tier
 * @returns {import('../parts/table.js').Column<Policy>[]}
 */
function columnsOf(tier) {
  /** @param {Policy} it */
  const actions = (it) =>
    hasTag(tier.needs) && [
      button('Edit', () => edit(tier, [it.vhost], it), 'quiet'),
      deleteButton(
        `the ${tier.noun} ${it.name}`,
        'What it applies to loses its settings at once.',
        path`${tier.list}/${it.vhost}/${it.name}`,
      ),
    ];
  return [
    { title: 'Name', sort: 'name', cell: (it) => h('strong', {}, it.name) },
    { title: 'Virtual host', sort: 'vhost', cell: (it) => it.vhost },
    { title: 'Pattern', cell: (it) => code(it.pattern) },
    { title: 'Applies to', cell: (it) => it['apply-to'] },
    { title: 'Definition', kind: 'wide', cell: (it) => pairs(it.definition) },
    { title: 'Priority', kind: 'number', sort: 'priority', cell: (it) => it.priority },
    { title: '', kind: 'actions', cell: actions },
  ];
}

/**
 * @param {Tier} tier
 * @param {string[]} vhosts
 * @param {Policy} [policy]
 */
function edit(tier, vhosts, policy) {
  const name = required('Name', {
    value: policy?.name,
    errorPattern: /name is taken|name of a policy/,
    attributes: { readonly: !!policy },
  });
  const vhost = choice('Virtual host', vhosts);
  const pattern = text('Pattern', {
    value: policy?.pattern,
    help: 'A regular expression over names, such as ^orders\\. An empty one matches every name.',
    errorPattern: /^pattern/,
  });
  const targets = new Set([...tier.targets, policy?.['apply-to'] ?? tier.targets[0]]);
  const target = choice('Applies to', [...targets], { value: policy?.['apply-to'], errorPattern: /apply-to/ });
  const priority = required('Priority', {
    value: String(policy?.priority ?? 0),
    help: 'Only the highest match applies.',
    errorPattern: /^priority/,
    attributes: { type: 'number' },
  });
  const definition = entries('Definition', tier.keys, policy?.definition);
  async function run() {
    const list = path`${tier.list}/${vhost.value()}`;
    if (!policy) {
      await refuseTaken(list, name.value());
    }
    await send('PUT', list + path`/${policy?.name ?? name.value()}`, {
      pattern: pattern.value(),
      'apply-to': target.value(),
      priority: Number(priority.value()),
      definition: definition.value(),
    });
    return `Saved the ${tier.noun} ${name.value()}.`;
  }
  const warning = 'It takes effect at once. A lower length limit can drop messages that are already there.';
  const fields = [beside(name, vhost), pattern, beside(target, priority), definition];
  openDialog(policy ? `Edit ${policy.name}` : tier.adding, warning, { verb: 'Save', fields, run });
}
