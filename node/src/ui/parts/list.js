// A list of any length. The node searches, sorts and pages it, so the browser only ever has one page.

import { ApiError, get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, plural } from '../lib/format.js';
import { remember } from '../lib/location.js';
import { empty, row } from './blocks.js';
import { live, refresh } from './live.js';
import { table } from './table.js';

const PAGE_ROWS = 50;
const TYPING_MS = 200;

/**
 * @template Row
 * @typedef {object} List
 * @property {string} noun For one row.
 * @property {string} [nouns] For several, unless an “s” makes it so.
 * @property {string | ((vhost: string) => string)} path
 * @property {import('./table.js').Column<Row>[]} columns
 * @property {Child} advice For when there are no rows at all.
 * @property {URLSearchParams} [query] A page's main list has this, and keeps its settings in the address.
 * @property {string} [search] What its search box says, if it has one.
 * @property {string[]} [vhosts] To choose from. `path` is given the chosen one, or nothing for all.
 */

/**
 * @template Row
 * @param {List<Row>} list
 */
export function pagedList({ noun, nouns = `${noun}s`, path, columns, advice, query, search, vhosts = [] }) {
  const settings = { q: '', vhost: '', sort: '', reverse: '', page: '', ...Object.fromEntries(query ?? []) };

  /** @param {Partial<typeof settings>} changes */
  function change(changes) {
    Object.assign(settings, { page: '' }, changes);
    if (query && rows.isConnected) {
      remember(settings);
    }
    refresh([rows]);
  }

  /** @returns {Promise<Page<Row>>} */
  async function load() {
    const { q, vhost, sort, reverse, page } = settings;
    const pattern = q.match(/^\/(.+)\/$/)?.[1];
    const filter = { name: pattern ?? q, use_regex: String(Boolean(pattern)) };
    const order = { sort, sort_reverse: reverse, page: page || '1', page_size: String(PAGE_ROWS) };
    try {
      return await get(typeof path === 'string' ? path : path(vhost), { ...filter, ...order });
    } catch (error) {
      if (error instanceof ApiError && error.code === 'page_out_of_range') {
        settings.page = '';
        return load();
      }
      throw error;
    }
  }

  /** @param {Page<Row>} page */
  function render(page) {
    if (page.items.length === 0) {
      return page.total_count === 0
        ? empty(`No ${nouns}`, advice)
        : empty(`No ${noun} matches`, 'Try a shorter search.');
    }
    /** @type {import('./table.js').Order} */
    const order = {
      field: settings.sort,
      isReversed: Boolean(settings.reverse),
      choose: (sort, isReversed) => change({ sort, reverse: isReversed ? 'true' : '' }),
    };
    return [
      table(columns, page.items, order),
      pager(page, [noun, nouns], (number) => change({ page: String(number) })),
    ];
  }

  const rows = live(load, render);
  const tools = [
    search && searchBox(search, settings.q, (q) => change({ q })),
    vhosts.length > 1 && vhostChoice(vhosts, settings.vhost, (vhost) => change({ vhost })),
  ];
  return h('div', { class: 'list' }, tools.some(Boolean) && h('div', { class: 'toolbar' }, tools), rows);
}

/**
 * @param {string} placeholder
 * @param {string} value
 * @param {(text: string) => void} search
 */
function searchBox(placeholder, value, search) {
  let timer = 0;
  const input = h('input', { type: 'search', placeholder, value, 'aria-label': 'Search', spellcheck: 'false' });
  input.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => search(input.value), TYPING_MS);
  };
  return input;
}

/**
 * @param {string[]} vhosts
 * @param {string} chosen
 * @param {(vhost: string) => void} choose
 */
function vhostChoice(vhosts, chosen, choose) {
  const options = ['', ...vhosts].map((value) =>
    h('option', { value, selected: value === chosen }, value || 'All virtual hosts'),
  );
  const select = h('select', { 'aria-label': 'Virtual host' }, options);
  select.onchange = () => choose(select.value);
  return select;
}

/**
 * @param {Page<unknown>} page
 * @param {[one: string, many: string]} nouns
 * @param {(number: number) => void} goToPage
 */
function pager({ page, page_count: pages, filtered_count: matching, total_count: total }, nouns, goToPage) {
  /** @type {(label: string, to: number) => Child} */
  const step = (label, to) =>
    h('button', { disabled: to < 1 || to > pages || to === page, onclick: () => goToPage(to) }, label);
  const position = `Page ${count(page)} of ${count(pages)}`;
  return h(
    'footer',
    { class: 'pager' },
    h('span', {}, matching < total && `${count(matching)} of `, plural(total, ...nouns)),
    pages > 1 &&
      row(step('First', 1), step('Previous', page - 1), position, step('Next', page + 1), step('Last', pages)),
  );
}
