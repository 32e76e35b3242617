// Forms, and the dialogs that hold them.

import { reasonOf } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { button } from '../parts/blocks.js';
import { refresh } from '../parts/live.js';
import { toast } from '../parts/toast.js';

/** @typedef {import('./fields.js').Field<unknown>} Field */

/**
 * @typedef {object} Action
 * @property {string} verb What its button says.
 * @property {() => Promise<string | void>} run Does the action, and returns the text that reports its success.
 * @property {Field[]} [fields]
 * @property {boolean} [destroys]
 */

/**
 * A failure is shown beside the field that it is about, or else above the buttons.
 * @param {Action} action
 * @param {...Child} buttons Shown beside the submit button.
 */
export function form({ verb, run, fields = [], destroys }, ...buttons) {
  const errorText = h('p', { class: 'form-error', role: 'alert' });
  const submit = h('button', { type: 'submit', class: destroys ? 'primary danger' : 'primary' }, verb);
  const element = h(
    'form',
    {},
    fields.map((field) => field.element),
    errorText,
    h('footer', {}, buttons, submit),
  );
  element.onsubmit = async (event) => {
    event.preventDefault();
    element.querySelectorAll('.form-error').forEach((it) => it.replaceChildren());
    element.querySelectorAll('[aria-invalid]').forEach((it) => it.removeAttribute('aria-invalid'));
    submit.disabled = true;
    try {
      const outcome = await run();
      if (outcome) {
        toast(outcome);
      }
    } catch (error) {
      const reason = reasonOf(error);
      if (!element.isConnected) {
        toast(reason, 'bad');
      } else if (!fields.some((field) => field.claimError(reason))) {
        errorText.textContent = reason;
      }
    } finally {
      submit.disabled = false;
    }
  };
  return element;
}

/**
 * Opens a dialog with the form of an action, and refreshes the page after the action.
 * @param {string} title
 * @param {Child} explanation
 * @param {Action} action
 */
export function openDialog(title, explanation, action) {
  const dialog = h('dialog', { 'aria-label': title });
  dialog.onclose = () => dialog.remove();
  async function run() {
    const outcome = await action.run();
    dialog.close();
    refresh();
    return outcome;
  }
  // Cancel comes first, so where there is no field it has the focus, and a stray Enter destroys nothing.
  const content = form(
    { ...action, run },
    button('Cancel', () => dialog.close()),
  );
  dialog.append(h('h2', {}, title), h('p', { class: 'explanation' }, explanation), content);
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * Asks before something that cannot be undone.
 * @param {string} title
 * @param {Child} consequence
 * @param {string} verb
 * @param {Action['run']} run
 */
export function confirm(title, consequence, verb, run) {
  openDialog(title, consequence, { verb, run, destroys: true });
}
