// What the pages of users, virtual hosts, permissions, policies and limits have in common.

import { send } from '../lib/api.js';
import { namesAt } from '../lib/session.js';
import { confirm } from '../forms/form.js';
import { button } from './blocks.js';

/**
 * @param {string} what Such as “the user ann”.
 * @param {string} consequence
 * @param {string} target
 */
export function deleteButton(what, consequence, target) {
  async function run() {
    await send('DELETE', target);
    return `Deleted ${what}.`;
  }
  return button('Delete', () => confirm(`Delete ${what}?`, consequence, 'Delete', run), 'quiet danger');
}

/**
 * Fails if the name is taken. The API would replace the existing object, which adding must not do.
 * @param {string} list
 * @param {string} name
 */
export async function refuseTaken(list, name) {
  if ((await namesAt(list)).includes(name)) {
    throw new Error('This name is taken.');
  }
}
