// Rows under headings.

import { h } from '../lib/dom.js';
import { count, perSecond } from '../lib/format.js';
import { muted, row } from './blocks.js';

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Child} cell
 * @property {string} [sort] The field by which the API sorts for it.
 * @property {'name' | 'wide' | 'number' | 'actions'} [kind]
 * @property {string} [tip]
 */

/** @typedef {{ field: string, isReversed: boolean, choose: (field: string, isReversed: boolean) => void }} Order */

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {Order} [order]
 */
export function table(columns, rows, order) {
  /** @type {(it: Row) => Child} On a narrow screen, each cell shows its title. */
  const cells = (it) =>
    columns.map(({ title, cell, kind }) =>
      h('td', { class: kind, 'data-title': title }, kind === 'actions' ? row(cell(it)) : cell(it)),
    );
  const headers = columns.map((column) => header(column, order));
  const lines = rows.map((it) => h('tr', {}, cells(it)));
  return h('div', { class: 'scroller' }, h('table', {}, h('thead', {}, h('tr', {}, headers)), h('tbody', {}, lines)));
}

/**
 * Numbers sort from the largest at first, and text from A.
 * @template Row
 * @param {Column<Row>} column
 * @param {Order} [order]
 */
function header({ title, sort, kind, tip }, order) {
  if (!sort || !order) {
    return h('th', { class: kind, 'data-tip': tip }, title);
  }
  const isChosen = order.field === sort;
  const onclick = () => order.choose(sort, isChosen ? !order.isReversed : kind === 'number');
  const direction = isChosen && (order.isReversed ? 'descending' : 'ascending');
  return h('th', { class: kind, 'aria-sort': direction }, h('button', { onclick, 'data-tip': tip }, title));
}

/**
 * A zero is faint, so that the eye finds the rest.
 * @param {number | null | undefined} value
 * @param {(value: number | null | undefined) => string} [format]
 */
export function amount(value, format = count) {
  return value ? format(value) : muted(format(value));
}

/**
 * @param {string} title
 * @param {keyof MessageStats & `${string}_details`} field
 * @returns {Column<{ message_stats?: MessageStats }>}
 */
export function rateColumn(title, field) {
  const cell = (/** @type {{ message_stats?: MessageStats }} */ it) =>
    amount(it.message_stats?.[field]?.rate, perSecond);
  return { title, kind: 'number', sort: `message_stats.${field}.rate`, cell };
}

/**
 * The column of virtual hosts, or no column if the user can see only one.
 * @param {string[]} vhosts
 * @returns {Column<Named>[]}
 */
export function vhostColumns(vhosts) {
  return vhosts.length > 1 ? [{ title: 'Vhost', sort: 'vhost', cell: (it) => it.vhost }] : [];
}
