// Where replicas and leaders are, and moving them.

import { get, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count } from '../lib/format.js';
import { hasTag } from '../lib/session.js';
import { openDialog } from '../forms/form.js';
import { badge, button, card, heading, meter, muted, notice, statTiles, status } from '../parts/blocks.js';
import { live } from '../parts/live.js';
import { table } from '../parts/table.js';

export function clusterPage() {
  return [
    heading(
      'Cluster',
      'Where queues live. Warren places and heals their replicas by itself.',
      hasTag('administrator') && button('Rebalance', rebalance),
    ),
    live(() => get('cluster'), render),
  ];
}

/** @param {ClusterStatus} cluster */
function render({ settled, notes, queues, nodes, moves_left: moves }) {
  return [
    h(
      'section',
      { class: 'notices', 'aria-label': 'Notes' },
      settled &&
        notice('good', 'The cluster is settled.', 'Every queue has all its replicas, and nothing is left to move.'),
      notes.map((note) => notice(settled ? 'info' : 'warn', '', note)),
    ),
    statTiles([
      ['Nodes up', `${nodes.filter((node) => node.state === 'up').length} of ${nodes.length}`],
      ['Replicated queues', count(queues.total)],
      ['Under-replicated', count(queues.under_replicated)],
      ['Unavailable', count(queues.unavailable)],
      ['Moves left', count(moves)],
    ]),
    card('Placement', placement(nodes, queues.total)),
  ];
}

/**
 * @param {Member[]} nodes
 * @param {number} queues
 */
function placement(nodes, queues) {
  const share = (/** @type {number} */ part) => h('div', { class: 'gauge' }, meter(part / queues), count(part));
  /** @param {Member} node */
  const name = (node) => [
    h('strong', {}, node.name),
    ' ',
    node.catalog_voter && badge('voter', 'It has a vote in the catalog of queues, exchanges and users'),
    ' ',
    node.answering && muted('this node'),
  ];
  return table(
    [
      { title: 'Node', cell: name },
      { title: 'State', cell: state },
      { title: 'Zone', cell: (node) => node.zone ?? muted('–') },
      { title: 'Replicas', tip: 'Of how many queues it has a copy', cell: (node) => share(node.replicas) },
      { title: 'Leaders', tip: 'How many queues it leads', cell: (node) => share(node.leaders) },
      { title: 'Safe to stop', cell: (node) => (node.safe_to_stop ? 'Yes' : status('warn', 'No', node.reason)) },
      { title: '', kind: 'actions', cell: (node) => hasTag('administrator') && nodeModeButton(node) },
    ],
    nodes,
  );
}

/** @param {Member} node */
function state({ state: health, standing }) {
  if (health !== 'up') {
    return status('bad', health);
  }
  return standing === 'active' ? status('good', 'up') : status('warn', standing);
}

/** @param {Member} node */
function nodeModeButton({ id, name, standing }) {
  const [verb, effect] =
    standing === 'active'
      ? [
          'Drain',
          'It passes on what it leads and takes no new replicas. Load balancers leave it, but its clients stay.',
        ]
      : ['Undrain', 'It leads queues and takes replicas and clients again.'];
  async function run() {
    await send('POST', `cluster/${verb.toLowerCase()}`, { nodes: [id] });
    return `${verb}ed ${name}.`;
  }
  return button(verb, () => openDialog(`${verb} ${name}?`, effect, { verb, run }), 'quiet');
}

function rebalance() {
  async function run() {
    await send('POST', 'rebalance/queues');
    return 'Rebalancing has begun.';
  }
  const effect = 'Replicas and leaders are spread evenly over the nodes, a few queues at a time. '
    + 'Clients notice nothing.';
  openDialog('Rebalance the cluster?', effect, { verb: 'Rebalance', run });
}
