// The arguments, policy keys, properties and headers that forms offer, with what each does.

/**
 * @typedef {object} Known
 * @property {string} name
 * @property {string} title
 * @property {'text' | 'number' | 'boolean' | string[]} type
 * @property {string} help
 */

/** @type {(name: string, title: string, type: Known['type'], help: string) => Known} */
const known = (name, title, type, help) => ({ name, title, type, help });

/** These are arguments with `x-` before them, and the keys of policies without. */
const LIMITS = [
  known('message-ttl', 'Message TTL', 'number', 'A message dies when it has waited this many milliseconds.'),
  known('expires', 'Auto-expire', 'number', 'The queue is deleted after this many milliseconds without use.'),
  known('max-length', 'Max length', 'number', 'How many messages may be ready or delayed.'),
  known('max-length-bytes', 'Max length in bytes', 'number', 'How large the ready or delayed bodies may be in all.'),
  known(
    'overflow',
    'Overflow',
    ['drop-head', 'reject-publish', 'reject-publish-dlx'],
    'At a limit: drop the next in line, refuse the new message, or refuse and dead-letter it.',
  ),
  known('delivery-limit', 'Delivery limit', 'number', 'A message dies when it is requeued more often than this.'),
];
const BEHAVIOUR = [
  known(
    'dead-letter-exchange',
    'Dead-letter exchange',
    'text',
    'Messages that die are published there. Leave it empty for the default exchange.',
  ),
  known('dead-letter-routing-key', 'Dead-letter routing key', 'text', 'Replaces the routing key of dead letters.'),
  known(
    'dead-letter-strategy',
    'Dead-letter strategy',
    ['at-most-once', 'at-least-once'],
    'Whether a dead letter that matches no binding is dropped, or waits for one.',
  ),
  known('max-priority', 'Max priority', 'number', 'From 0 to 255. Higher priorities go strictly first.'),
  known('single-active-consumer', 'Single active consumer', 'boolean', 'One consumer gets everything.'),
  known(
    'consumer-timeout',
    'Consumer timeout',
    'number',
    'A consumer that holds a delivery for this many milliseconds is cancelled.',
  ),
  known(
    'delayed-retry-type',
    'Retry with a delay',
    ['all', 'failed', 'returned', 'disabled'],
    'Which requeued messages wait before they are ready again. It needs a first delay.',
  ),
  known('delayed-retry-min', 'Retry: first delay', 'number', 'In milliseconds. The nth delay is n times as long.'),
  known('delayed-retry-max', 'Retry: longest delay', 'number', 'In milliseconds.'),
  known('delayed-retry-multiplier', 'Retry: multiplier', 'number', 'Each delay is this many times the one before.'),
  known(
    'message-deduplication',
    'De-duplication',
    'boolean',
    'A message whose x-deduplication-header repeats an earlier one is confirmed and not stored.',
  ),
  known('cache-ttl', 'De-duplication: time', 'number', 'A key counts for this many milliseconds.'),
  known('cache-size', 'De-duplication: size', 'number', 'A key counts while it is among the latest this many.'),
  known(
    'queue-leader-locator',
    'Leader locator',
    ['balanced', 'client-local'],
    'The node that leads the fewest queues leads it, or the one that it is declared on.',
  ),
];
const REPLICAS = known('target-group-size', 'Replicas', 'number', 'Three outlast one lost node, and five outlast two.');
const ALTERNATE = known('alternate-exchange', 'Alternate exchange', 'text', 'It gets what no binding matches.');

export const ROUTING_TYPES = ['direct', 'topic', 'fanout', 'headers', 'x-consistent-hash'];

export const QUEUE_ARGUMENTS = [
  ...[...LIMITS, ...BEHAVIOUR].map((it) => ({ ...it, name: `x-${it.name}` })),
  { ...REPLICAS, name: 'x-quorum-initial-group-size' },
  known('x-queue-type', 'Queue type', ['quorum', 'classic'], 'For clients that declare one. Both are replicated.'),
];

export const EXCHANGE_ARGUMENTS = [
  ALTERNATE,
  known('hash-header', 'Hash a header', 'text', 'A consistent-hash exchange picks by it, not by the routing key.'),
  known(
    'hash-property',
    'Hash a property',
    ['message_id', 'correlation_id', 'timestamp'],
    'A consistent-hash exchange picks by it, not by the routing key.',
  ),
];

export const BINDING_ARGUMENTS = [
  known(
    'x-match',
    'Headers to match',
    ['all', 'any', 'all-with-x', 'any-with-x'],
    'For a headers exchange: which of the other arguments a message must have.',
  ),
];

export const POLICY_KEYS = [...LIMITS, ...BEHAVIOUR, REPLICAS, ALTERNATE];
export const OPERATOR_POLICY_KEYS = [...LIMITS, REPLICAS];

export const PROPERTIES = [
  known('content_type', 'Content type', 'text', 'Such as application/json.'),
  known('content_encoding', 'Content encoding', 'text', 'Such as gzip.'),
  known('message_id', 'Message id', 'text', 'For the application.'),
  known('correlation_id', 'Correlation id', 'text', 'Ties a reply to its request.'),
  known('reply_to', 'Reply to', 'text', 'The queue for replies.'),
  known('expiration', 'Expiration', 'text', 'The message dies when it has waited this many milliseconds.'),
  known('priority', 'Priority', 'number', 'From 0 to 255, for a queue with a max priority.'),
  known('delivery_mode', 'Delivery mode', 'number', '2 marks it as persistent. Warren stores every message anyway.'),
  known('timestamp', 'Timestamp', 'number', 'In seconds since 1970.'),
  known('type', 'Type', 'text', 'For the application.'),
  known('app_id', 'App id', 'text', 'For the application.'),
  known('user_id', 'User id', 'text', 'It must be your own name.'),
];

export const HEADERS = [
  known('x-delay', 'Delay', 'number', 'A delayed exchange keeps the message for this many milliseconds.'),
  known('x-opt-delivery-time', 'Delivery time', 'number', 'Any queue keeps it until then, in milliseconds since 1970.'),
  known('x-deduplication-header', 'De-duplication key', 'text', 'For a queue that drops repeats.'),
];
