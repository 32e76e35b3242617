// Replaying, moving, deleting and cancelling messages.

import { path, send } from '../lib/api.js';
import { count, plural } from '../lib/format.js';
import { required, suggesting } from '../forms/fields.js';
import { confirm, openDialog } from '../forms/form.js';

/**
 * @typedef {object} Selection
 * @property {string} vhost
 * @property {string} path Of the list that they are in.
 * @property {Message[]} chosen If this is empty, the action applies to all messages.
 */

/** @type {Record<string, string>} */
const LEFT = {
  not_found: 'were no longer there',
  never_died: 'had never died',
  queue_missing: 'died in a queue that is gone',
  not_permitted: 'died in a queue that you may not write to',
};

/** @param {Selection} selection */
function describe({ chosen }) {
  return chosen.length > 0 ? plural(chosen.length, 'message') : 'all messages';
}

/** @param {Selection} selection */
function byIds({ chosen }) {
  return chosen.length > 0 ? { ids: chosen.map((message) => message.id) } : { all: true };
}

/**
 * @param {string} verb
 * @param {Record<string, number>} answer
 */
function report(verb, answer) {
  const left = Object.keys(LEFT)
    .filter((cause) => answer[cause] > 0)
    .map((cause) => ` ${count(answer[cause])} ${LEFT[cause]}.`);
  return `${verb} ${plural(answer[verb.toLowerCase()], 'message')}.${left.join('')}`;
}

/** @param {Selection} selection */
export function replay(selection) {
  openDialog(
    `Replay ${describe(selection)}?`,
    'Each dead letter goes back to the queue that it died in, and keeps its history.',
    {
      verb: 'Replay',
      run: async () => report('Replayed', await send('POST', `${selection.path}/replay`, byIds(selection))),
    },
  );
}

/** @param {Selection} selection */
export function move(selection) {
  const field = required('To the queue', { errorPattern: /no queue|write access|destination|itself/ });
  const destination = suggesting(field, () => path`queues/${selection.vhost}`);
  async function run() {
    return report(
      'Moved',
      await send('POST', `${selection.path}/move`, { destination: destination.value(), ...byIds(selection) }),
    );
  }
  const explanation = 'They keep their order and their properties, and each arrives exactly once.';
  openDialog(`Move ${describe(selection)}`, explanation, { verb: 'Move', fields: [destination], run });
}

/** @param {Selection} selection */
export function remove(selection) {
  confirm(
    `Delete ${describe(selection)}?`,
    'They will never be delivered, and leave no dead letters.',
    'Delete them',
    async () => report('Deleted', await send('POST', `${selection.path}/delete`, byIds(selection))),
  );
}

/** @param {Selection} selection */
export function cancel(selection) {
  const messages = selection.chosen.map(({ id, due }) => ({ id, due }));
  const body = messages.length > 0 ? { messages } : { all: true };
  confirm(
    `Cancel ${describe(selection)}?`,
    'They will never be delivered, and leave no dead letters.',
    'Cancel them',
    async () => report('Cancelled', await send('POST', `${selection.path}/cancel`, body)),
  );
}
