// The cluster at a glance.

import { get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { bytes, count, duration, perSecond, plural } from '../lib/format.js';
import { hasTag, session } from '../lib/session.js';
import { attention } from '../parts/attention.js';
import { card, columns, heading, link, meter, muted, statTiles, status } from '../parts/blocks.js';
import { depthChart, messageRateChart, rangeChoice } from '../parts/chart.js';
import { live } from '../parts/live.js';
import { table } from '../parts/table.js';

export function overviewPage() {
  const range = rangeChoice(true);
  /** @type {() => Promise<[Overview, Attention, BrokerNode[]]>} */
  const load = () =>
    Promise.all([get('overview', range.query()), get('attention'), hasTag('monitoring') ? get('nodes') : []]);
  return [
    heading('Overview', `The whole cluster, as ${session().node} sees it`, range.element),
    live(load, ([overview, problems, nodes]) => [
      attention(overview, problems, nodes),
      totals(overview),
      columns(messageRateChart(overview.message_stats), depthChart(overview.queue_totals)),
      nodes.length > 0 && card('Nodes', nodeTable(nodes), muted(`Warren ${overview.product_version}`)),
    ]),
  ];
}

/** @param {Overview} overview */
function totals({ object_totals: objects, queue_totals: depths, message_stats: stats }) {
  return statTiles([
    ['Published', perSecond(stats.publish_details?.rate), `${perSecond(stats.deliver_get_details?.rate)} delivered`],
    [
      'Ready',
      link('queues', count(depths.messages_ready), { sort: 'messages_ready', reverse: 'true' }),
      `${count(depths.messages_unacknowledged)} unacked`,
    ],
    ['Queues', link('queues', count(objects.queues)), plural(objects.exchanges, 'exchange')],
    ['Connections', link('connections', count(objects.connections)), plural(objects.channels, 'channel')],
    ['Consumers', link('consumers', count(objects.consumers))],
  ]);
}

/** @param {BrokerNode[]} nodes */
function nodeTable(nodes) {
  /** @type {(cell: (node: BrokerNode) => Child) => (node: BrokerNode) => Child} */
  const ifRunning = (cell) => (node) => (node.running ? cell(node) : muted('–'));
  return table(
    [
      { title: 'Name', cell: (node) => link('cluster', node.name) },
      { title: 'State', cell: state },
      {
        title: 'Memory',
        kind: 'wide',
        tip: 'Publishers are held when a node reaches its limit',
        cell: ifRunning(memory),
      },
      {
        title: 'Disk',
        kind: 'wide',
        tip: 'Publishers are held when free space falls to the limit',
        cell: ifRunning(disk),
      },
      { title: 'Connections', kind: 'number', cell: ifRunning((node) => count(node.sockets_used)) },
      { title: 'Uptime', kind: 'number', cell: ifRunning((node) => duration(node.uptime)) },
    ],
    nodes,
  );
}

/** @param {BrokerNode} node */
function state(node) {
  if (!node.running) {
    return status('bad', 'down');
  }
  if (node.mem_alarm || node.disk_free_alarm) {
    return status('bad', node.mem_alarm ? 'memory alarm' : 'disk alarm');
  }
  return node.being_drained ? status('warn', 'drained') : status('good', 'running');
}

/** @param {BrokerNode} node */
function memory({ mem_used: used, mem_limit: limit, mem_alarm: alarm }) {
  return h(
    'div',
    { class: 'gauge' },
    meter(limit ? used / limit : 0, alarm ? 'bad' : 'info'),
    bytes(used),
    limit !== null && muted(`of ${bytes(limit)}`),
  );
}

/** @param {BrokerNode} node */
function disk({ disk_free: free, disk_free_limit: limit, disk_free_alarm: alarm }) {
  return h(
    'div',
    { class: 'gauge' },
    meter(free === null ? 0 : limit / free, alarm ? 'bad' : 'info'),
    `${bytes(free)} free`,
    muted(`alarm at ${bytes(limit)}`),
  );
}
