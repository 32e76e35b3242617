// What a queue or an exchange does, as the badges that RabbitMQ's users know, each with its meaning.

import { h } from '../lib/dom.js';
import { bytes, count, duration, exchangeName, listed, plural } from '../lib/format.js';
import { asText } from '../lib/json.js';
import { badge, facts } from './blocks.js';

/** @typedef {[label: string, meaning: string, tone?: Tone]} Feature */

/** @type {Record<string, string>} */
const OVERFLOWS = {
  'drop-head': 'the message that is next in line dies',
  'reject-publish': 'new messages are refused',
  'reject-publish-dlx': 'new messages are refused and dead-lettered',
};

/** @type {[key: string, label: string, explain: (value: string) => string][]} By the key that a policy would use. */
const SETTINGS = [
  ['message-ttl', 'TTL', (ms) => `A message dies when it has waited ${duration(Number(ms))}`],
  ['expires', 'Exp', (ms) => `The queue is deleted after ${duration(Number(ms))} without use`],
  ['max-length', 'Lim', (limit) => `At most ${plural(Number(limit), 'message')} may be ready or delayed`],
  ['max-length-bytes', 'Lim B', (limit) => `At most ${bytes(Number(limit))} of bodies may be ready or delayed`],
  ['overflow', 'Ovfl', (mode) => `At the limit, ${OVERFLOWS[mode] ?? mode}`],
  ['dead-letter-exchange', 'DLX', (name) => `Dead letters go to the exchange “${exchangeName(name)}”`],
  ['dead-letter-routing-key', 'DLK', (key) => `Dead letters get the routing key “${key}”`],
  ['max-priority', 'Pri', (top) => `Messages of a higher priority go first, up to ${count(Number(top))}`],
  ['single-active-consumer', 'SAC', () => 'One consumer gets everything, and the others stand by'],
  ['alternate-exchange', 'AE', (name) => `What no binding matches goes to the exchange “${exchangeName(name)}”`],
];

/**
 * @param {Queue | Exchange} it
 * @returns {Feature[]}
 */
function featuresOf(it) {
  const queue = 'members' in it ? it : undefined;
  const argumentOf = (/** @type {string} */ key) => (queue ? `x-${key}` : key);
  const known = ['x-queue-type', ...SETTINGS.map(([key]) => argumentOf(key))];
  const others = Object.entries(it.arguments).filter(([name]) => !known.includes(name));
  /** @type {(Feature | false)[]} */
  const all = [
    it.durable && ['D', 'Declared as durable'],
    it.auto_delete && ['AD', `Auto-delete: it goes with its last ${queue ? 'consumer' : 'binding'}`],
    Boolean(queue?.exclusive) && ['Excl', 'Exclusive: it belongs to one connection, and goes with it'],
    'internal' in it && it.internal && ['I', 'Internal: only other exchanges may send to it'],
    ...SETTINGS.map(([key, label, explain]) => {
      const meaning = explainSetting(it.arguments[argumentOf(key)], queue?.effective_policy_definition[key], explain);
      return /** @type {Feature | false} */ (meaning !== undefined && [label, meaning]);
    }),
    others.length > 0 && ['Args', others.map(([name, value]) => `${name}: ${asText(value)}`).join('\n')],
    !!it.policy && [it.policy, 'The policy that applies to it', 'info'],
    !!queue?.operator_policy && [queue.operator_policy, 'The operator policy that applies to it', 'info'],
    !!queue && replicas(queue),
  ];
  return all.flatMap((feature) => (feature ? [feature] : []));
}

/**
 * Whether the argument or the policy wins differs by setting, so where both are given, both are shown.
 * @param {unknown} declared
 * @param {unknown} ruled
 * @param {(value: string) => string} explain
 */
function explainSetting(declared, ruled, explain) {
  if ((declared ?? ruled ?? false) === false) {
    return undefined;
  }
  if (declared === undefined) {
    return `${explain(asText(ruled))}, by a policy`;
  }
  if (ruled === undefined || ruled === declared) {
    return explain(asText(declared));
  }
  return `By its argument: ${explain(asText(declared))}\nBy a policy: ${explain(asText(ruled))}`;
}

/**
 * @param {Queue} queue
 * @returns {Feature}
 */
function replicas({ members, online }) {
  const down = members.filter((node) => !online.includes(node));
  const meaning = `${plural(members.length, 'replica')}, on ${listed(members)}`;
  if (down.length === 0) {
    return [`×${members.length}`, meaning];
  }
  return [`${online.length}/${members.length}`, `${meaning}. Down: ${listed(down)}`, 'warn'];
}

/** @param {Queue | Exchange} it */
export function featureBadges(it) {
  return h(
    'div',
    { class: 'badges' },
    featuresOf(it).map((feature) => badge(...feature)),
  );
}

/** @param {Queue | Exchange} it */
export function featureList(it) {
  return facts(featuresOf(it).map(([label, meaning, tone]) => [badge(label, undefined, tone), meaning]));
}
