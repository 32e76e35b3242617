// The HTTP API of the node that served the page.

import { parse, stringify } from './json.js';

/** How long a node counts as missing after an answer has named it so. Longer than the pause between refreshes. */
const MISSING_MS = 7000;

/** @type {Map<string, number>} */
const lastMissed = new Map();

/** A request that was refused, or with the status 0 one that got no answer. */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} code
   * @param {string} reason
   */
  constructor(status, code, reason) {
    super(reason);
    this.status = status;
    this.code = code;
  }
}

/**
 * A template for paths, which encodes the names in them.
 * @param {TemplateStringsArray} parts
 * @param {...string} names
 */
export function path(parts, ...names) {
  return String.raw(parts, ...names.map(encodeURIComponent));
}

/**
 * The path of a queue or an exchange, in the API and in the console alike.
 * @param {Resource['kind']} kind
 * @param {Named} named
 */
export function pathOf(kind, { vhost, name }) {
  return path`${kind}s/${vhost}/${name || 'amq.default'}`;
}

/**
 * Encodes text for a header, which carries bytes: one character for each byte of its UTF-8.
 * @param {string} text
 */
export function headerText(text) {
  return String.fromCharCode(...new TextEncoder().encode(text));
}

/**
 * @param {string} method
 * @param {string} target What follows `api/`.
 * @param {{ body?: BodyInit, headers?: Record<string, string>, signal?: AbortSignal }} [options]
 */
export async function request(method, target, options = {}) {
  // A browser takes such a name as a step in the path, however it is encoded, and would ask for something else.
  if (
    target
      .split('?')[0]
      .split('/')
      .some((name) => name === '.' || name === '..')
  ) {
    throw new ApiError(400, 'bad_request', 'A browser cannot ask for the name “.” or “..”. Use the command line.');
  }
  const headers = { 'warren-console': '1', ...options.headers };
  const response = await fetch(`api/${target}`, { ...options, method, headers }).catch(noAnswer);
  for (const name of response.headers.get('warren-missing-nodes')?.split(', ') ?? []) {
    lastMissed.set(decodeURIComponent(name), Date.now());
  }
  if (!response.ok) {
    const { error, reason } = await response.json().catch(() => ({ reason: `HTTP status ${response.status}` }));
    throw new ApiError(response.status, error, reason);
  }
  return response;
}

/** @returns {never} */
function noAnswer() {
  throw new ApiError(0, 'no_answer', 'The node did not answer.');
}

/**
 * @param {string} method
 * @param {string} target
 * @param {unknown} [body]
 * @param {AbortSignal} [signal]
 */
export async function send(method, target, body, signal) {
  const response = await request(method, target, { body: stringify(body), signal });
  return parse((await response.text().catch(noAnswer)) || 'null');
}

/**
 * @param {string} target
 * @param {Record<string, string>} [query]
 */
export function get(target, query) {
  return send('GET', query ? `${target}?${new URLSearchParams(query)}` : target);
}

/** The nodes that recent answers have reported as missing. */
export function missingNodes() {
  return [...lastMissed]
    .filter(([, at]) => Date.now() - at < MISSING_MS)
    .map(([name]) => name)
    .sort();
}

/** @param {unknown} error */
export function reasonOf(error) {
  return (error instanceof Error ? error.message : String(error)).replace(/^Validation failed/, '').trim();
}
