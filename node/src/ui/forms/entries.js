// A field for a table of arguments or headers: the known ones with their help, and any other.

import { h } from '../lib/dom.js';
import { asText, parse } from '../lib/json.js';
import { iconButton } from '../parts/blocks.js';
import { errorTextFor } from './fields.js';

/** @typedef {import('./known.js').Known} Known */

/**
 * @typedef {object} Entry
 * @property {HTMLElement} element
 * @property {() => string} name
 * @property {() => unknown} value
 * @property {(reason: string) => boolean} showError
 */

const OTHER = 'Other…';

/**
 * @param {string} label
 * @param {Known[]} offered
 * @param {Table} [initial]
 * @returns {import('./fields.js').Field<Table>}
 */
export function entries(label, offered, initial = {}) {
  /** @type {Set<Entry>} */
  const all = new Set();
  const rows = h('div', { class: 'entries' });
  const menu = h(
    'select',
    { 'aria-label': `Add to ${label.toLowerCase()}` },
    h('option', { value: '' }, 'Add…'),
    offered.map(({ name, title }) => h('option', { value: name }, `${title} (${name})`)),
    h('option', { value: OTHER }, OTHER),
  );

  /**
   * @param {string} name
   * @param {unknown} [value]
   */
  function add(name, value) {
    const known = offered.find((it) => it.name === name);
    const entry = known ? knownEntry(known, value) : otherEntry(name, value);
    entry.element.append(
      iconButton('close', 'Remove', () => {
        all.delete(entry);
        entry.element.remove();
        menu.focus();
        rows.dispatchEvent(new Event('input', { bubbles: true }));
      }),
    );
    all.add(entry);
    rows.append(entry.element);
    return entry;
  }

  menu.onchange = () => {
    const name = menu.value === OTHER ? '' : menu.value;
    const entry = [...all].find((it) => it.name() === name) ?? add(name);
    menu.value = '';
    /** @type {HTMLElement | null} */ (entry.element.querySelector('input, select'))?.focus();
  };
  Object.entries(initial).forEach(([name, value]) => add(name, value));

  return {
    element: h('fieldset', { class: 'field' }, h('legend', {}, label), rows, menu),
    value: () => Object.fromEntries([...all].map((entry) => [entry.name(), read(entry)])),
    claimError(reason) {
      const words = reason.split(/[^\w.-]+/);
      return [...all].find((entry) => words.includes(entry.name()))?.showError(reason) ?? false;
    },
  };
}

/** @param {Entry} entry */
function read(entry) {
  try {
    return entry.value();
  } catch {
    throw new Error(`The value of ${entry.name()} is not JSON, such as 5, true or ["a", "b"].`);
  }
}

/**
 * @param {Known} known
 * @param {unknown} value
 * @returns {Entry}
 */
function knownEntry({ name, title, type, help }, value) {
  const choices = type === 'boolean' ? ['true', 'false'] : type;
  const isNumber = type === 'number';
  // A policy's current value stays among the choices, even if it is not one of the usual ones.
  const given = value === undefined ? [] : [asText(value)];
  const options = Array.isArray(choices) && [...new Set([...choices, ...given])].map((it) => h('option', {}, it));
  const control = options
    ? h('select', {}, options)
    : h('input', { required: isNumber, inputmode: isNumber && 'decimal', spellcheck: 'false' });
  control.setAttribute('aria-label', title);
  if (value !== undefined) {
    control.value = asText(value);
  }
  const errorText = errorTextFor(control);
  const element = h(
    'div',
    { class: 'entry' },
    h('code', {}, name),
    control,
    errorText.element,
    h('p', { class: 'help' }, help),
  );
  const isJson = type === 'boolean' || isNumber;
  return {
    element,
    name: () => name,
    value: () => (isJson ? parse(control.value) : control.value),
    showError: errorText.show,
  };
}

/**
 * @param {string} name
 * @param {unknown} value
 * @returns {Entry}
 */
function otherEntry(name, value = '') {
  const key = h('input', { value: name, required: true, placeholder: 'Name', 'aria-label': 'Name of the entry' });
  const input = h('input', { value: asText(value), placeholder: 'Value', 'aria-label': 'Value of the entry' });
  const type = h(
    'select',
    { 'aria-label': 'Type of the entry' },
    h('option', {}, 'Text'),
    h('option', { selected: typeof value !== 'string' }, 'JSON'),
  );
  const errorText = errorTextFor(input);
  return {
    element: h('div', { class: 'entry' }, key, h('div', { class: 'typed' }, input, type), errorText.element),
    name: () => key.value,
    value: () => (type.value === 'JSON' ? parse(input.value) : input.value),
    showError: errorText.show,
  };
}
