// Who is logged in, and what they may do. The node enforces that; the console only leaves out what would be refused.

import { get, headerText, path, request, send } from './api.js';

/** @type {Session | null | undefined} */
let current;
let changed = () => {};
/** Counts logins and logouts, so that an answer from before the latest one is ignored. */
let generation = 0;
let isLoggingOut = false;

/** @param {() => void} listener Called at each login and logout, and when the user's tags change. */
export function onSessionChange(listener) {
  changed = listener;
}

export function isLoggedIn() {
  return Boolean(current);
}

export function session() {
  return /** @type {Session} */ (current);
}

/** @param {Session | null} next */
function setSession(next) {
  const isSame = current !== undefined && current?.name === next?.name && `${current?.tags}` === `${next?.tags}`;
  current = next;
  if (!isSame) {
    changed();
  }
}

/**
 * Asks the node who is logged in.
 * @param {AbortSignal} [signal]
 */
export async function checkSession(signal) {
  const asked = generation;
  const answer = await send('GET', 'login', undefined, signal);
  if (asked === generation && !isLoggingOut) {
    setSession(answer);
  }
}

/**
 * @param {string} name
 * @param {string} password
 */
export async function logIn(name, password) {
  const headers = { authorization: `Basic ${btoa(headerText(`${name}:${password}`))}` };
  const answer = await (await request('POST', 'login', { headers })).json();
  generation += 1;
  setSession(answer);
}

export async function logOut() {
  isLoggingOut = true;
  try {
    await send('DELETE', 'login');
    setSession(null);
  } finally {
    isLoggingOut = false;
    generation += 1;
  }
}

/** @param {Tag} tag */
export function hasTag(tag) {
  return Boolean(current?.tags.some((held) => held === tag || held === 'administrator'));
}

/** The virtual hosts in which the user has permissions. */
export function ownVhosts() {
  return session().vhosts.map((vhost) => vhost.name);
}

/** The virtual hosts in which the user may declare something. */
export function configurableVhosts() {
  return session()
    .vhosts.filter((vhost) => vhost.configure)
    .map((vhost) => vhost.name);
}

/** The virtual hosts whose contents the user can list. */
export async function visibleVhosts() {
  if (!hasTag('administrator')) {
    return ownVhosts();
  }
  return namesAt('vhosts');
}

/** @param {string} list */
export async function namesAt(list) {
  const rows = /** @type {{ name: string }[]} */ (await get(list, { columns: 'name' }));
  return rows.map((row) => row.name);
}

/**
 * @param {Named} named A queue or an exchange.
 * @returns {Promise<Rights>}
 */
export function rightsOn({ vhost, name }) {
  return get(path`rights/${vhost}/${name || 'amq.default'}`);
}
