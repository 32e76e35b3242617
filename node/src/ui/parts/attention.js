// The problems of nodes and queues, the most serious first.

import { h } from '../lib/dom.js';
import { count, duration, listed, plural } from '../lib/format.js';
import { commas, link, linkTo, notice } from './blocks.js';

/**
 * @param {Overview} overview
 * @param {Attention} problems
 * @param {BrokerNode[]} nodes
 */
export function attention(overview, problems, nodes) {
  /** @type {Child[]} */
  const findings = [
    ...nodes.map((node) => aboutNode(node, nodes)),
    aboutQueues(
      problems.unavailable,
      'bad',
      ['is unavailable', 'are unavailable'],
      'Most of the replicas are down, so publishers wait. Start those nodes.',
    ),
    aboutQueues(
      problems.under_replicated,
      'warn',
      ['is under-replicated', 'are under-replicated'],
      'The other replicas carry on.',
    ),
    aboutQueues(
      problems.waiting,
      'warn',
      ['has dead letters waiting', 'have dead letters waiting'],
      'The target is missing, full or out of reach.',
      { tab: 'messages', state: 'waiting' },
    ),
    aboutDropped(overview.message_stats),
    aboutQueues(problems.growing, 'warn', ['is growing with no consumer', 'are growing with no consumer'], ''),
  ];
  const notices = findings.filter(Boolean);
  return h(
    'section',
    { class: 'notices', 'aria-label': 'Needs attention' },
    notices.length > 0 ? notices : notice('good', 'Nothing needs attention.'),
  );
}

/**
 * @param {BrokerNode} node
 * @param {BrokerNode[]} all
 */
function aboutNode(node, all) {
  if (!node.running) {
    return notice('bad', `${node.name} is down.`, link('cluster', 'See what depends on it'));
  }
  const short = [node.mem_alarm ? ['memory'] : [], node.disk_free_alarm ? ['disk space'] : []].flat();
  if (short.length > 0) {
    return notice(
      'bad',
      `${node.name} is short of ${listed(short)}.`,
      'Publishers are held until consumers free some.',
    );
  }
  const cut = node.unreachable.filter((name) => all.some((other) => other.name === name && other.running));
  return (
    cut.length > 0 && notice('warn', `${node.name} cannot reach ${listed(cut)}.`, 'Look at the network between them.')
  );
}

/**
 * @param {AffectedQueues} affected
 * @param {Tone} tone
 * @param {[one: string, many: string]} predicate
 * @param {string} advice
 * @param {Record<string, string>} [query] For the links.
 */
function aboutQueues({ count: total, items }, tone, [one, many], advice, query) {
  const names = items.map((it) => [linkTo(it.kind, it, query), it.messages !== null && ` (${count(it.messages)})`]);
  const more = total > items.length && ` and ${count(total - items.length)} more`;
  const title = `${plural(total, `queue ${one}`, `queues ${many}`)}:`;
  return total > 0 && notice(tone, title, [commas(names), more, '. ', advice]);
}

/** @param {MessageStats} stats */
function aboutDropped({ drop_unroutable: now = 0, drop_unroutable_details: details }) {
  const [latest, earliest] = [details?.samples?.[0], details?.samples?.at(-1)];
  if (!latest || !earliest || now <= earliest.sample) {
    return false;
  }
  const dropped = plural(now - earliest.sample, 'unroutable message was', 'unroutable messages were');
  return notice('warn', `${dropped} dropped in the last ${duration(latest.timestamp - earliest.timestamp)}.`, [
    'No binding matched. Try the key on the ',
    link('routing', 'routing map'),
    '.',
  ]);
}
