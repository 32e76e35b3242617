// The fields of forms. Each recognises the server's errors that are about it.

import { get } from '../lib/api.js';
import { fill, h } from '../lib/dom.js';

/**
 * @template Value
 * @typedef {object} Field
 * @property {HTMLElement} element
 * @property {() => Value} value
 * @property {(reason: string) => boolean} claimError Shows an error and returns true, if it is about this field.
 */

/**
 * @typedef {object} Options
 * @property {string} [help]
 * @property {string} [value]
 * @property {string} [blank] What the empty choice is called.
 * @property {RegExp} [errorPattern] Matches the server's errors that are about this field.
 * @property {import('../lib/dom.js').Attributes} [attributes]
 */

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control */

const SUGGESTIONS = 20;
let lastId = 0;

export function newId() {
  return `field-${++lastId}`;
}

/**
 * The element that shows an error beside a control.
 * @param {Control} control
 */
export function errorTextFor(control) {
  const element = h('p', { class: 'form-error', id: newId(), role: 'alert' });
  control.setAttribute('aria-errormessage', element.id);
  /** @param {string} reason */
  function show(reason) {
    element.textContent = reason;
    control.setAttribute('aria-invalid', 'true');
    control.focus();
    return true;
  }
  return { element, show };
}

/**
 * @param {string} label
 * @param {Control} control
 * @param {Options} options
 * @returns {Field<string> & { control: Control }}
 */
function labelled(label, control, { help, value, errorPattern }) {
  const [errorText, helpId] = [errorTextFor(control), newId()];
  control.id = newId();
  control.setAttribute('aria-describedby', helpId);
  if (value !== undefined) {
    control.value = value;
  }
  const element = h(
    'div',
    { class: 'field' },
    h('label', { for: control.id }, label),
    control,
    errorText.element,
    h('p', { class: 'help', id: helpId }, help),
  );
  return {
    element,
    control,
    value: () => control.value,
    claimError: (reason) => !!errorPattern?.test(reason) && errorText.show(reason),
  };
}

/**
 * @param {string} label
 * @param {Options} [options]
 */
export function text(label, options = {}) {
  const attributes = { autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false', ...options.attributes };
  return labelled(label, h('input', attributes), options);
}

/**
 * @param {string} label
 * @param {Options} [options]
 */
export function required(label, options = {}) {
  return text(label, { ...options, attributes: { required: true, ...options.attributes } });
}

/**
 * @param {string} label
 * @param {Options} [options]
 */
export function lines(label, options = {}) {
  return labelled(label, h('textarea', { rows: 6, spellcheck: 'false' }), options);
}

/**
 * @param {string} label
 * @param {string[]} choices
 * @param {Options} [options]
 */
export function choice(label, choices, options = {}) {
  const select = h(
    'select',
    options.attributes,
    choices.map((value) => h('option', { value }, value || options.blank)),
  );
  return labelled(label, select, { ...options, value: choices.find((value) => value === options.value) });
}

/**
 * @param {string} label
 * @param {string} help
 * @param {boolean} [checked]
 * @returns {Field<boolean>}
 */
export function checkbox(label, help, checked = false) {
  const input = h('input', { type: 'checkbox', id: newId(), checked });
  const element = h(
    'div',
    { class: 'field check' },
    input,
    h('label', { for: input.id }, label),
    h('p', { class: 'help' }, help),
  );
  return { element, value: () => input.checked, claimError: () => false };
}

/**
 * Has a field offer the names in one of the API's lists that contain what has been typed.
 * @param {ReturnType<typeof text>} field
 * @param {() => string} list
 */
export function suggesting(field, list) {
  const options = h('datalist', { id: newId() });
  async function suggest() {
    const name = field.value();
    /** @type {Page<Named> | null} A failure is ignored, as the field works without suggestions. */
    const page = await get(list(), { page: '1', page_size: String(SUGGESTIONS), columns: 'name', name }).catch(
      () => null,
    );
    if (page && name === field.value()) {
      fill(
        options,
        page.items.map((item) => item.name && h('option', { value: item.name })),
      );
    }
  }
  field.control.setAttribute('list', options.id);
  field.control.addEventListener('focus', suggest);
  field.control.addEventListener('input', suggest);
  field.element.append(options);
  return field;
}

/**
 * Fields side by side.
 * @param {...Field<unknown>} fields
 * @returns {Field<void>}
 */
export function beside(...fields) {
  const element = h(
    'div',
    { class: 'beside' },
    fields.map((field) => field.element),
  );
  return { element, value: () => {}, claimError: (reason) => fields.some((field) => field.claimError(reason)) };
}
