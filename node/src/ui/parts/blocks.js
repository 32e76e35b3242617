// The pieces that pages are built of.

import { ApiError, pathOf, reasonOf } from '../lib/api.js';
import { h, svg } from '../lib/dom.js';
import { exchangeName } from '../lib/format.js';
import { asText } from '../lib/json.js';
import { href } from '../lib/location.js';
import { icon } from './icons.js';

/**
 * @param {Child} title
 * @param {Child} subtitle
 * @param {...Child} actions
 */
export function heading(title, subtitle, ...actions) {
  return h('header', { class: 'heading' }, h('div', {}, h('h1', {}, title), h('p', {}, subtitle)), row(actions));
}

/** @param {...Child} children */
export function row(...children) {
  return h('div', { class: 'row' }, children);
}

/** @param {...Child} cards Side by side, where there is room. */
export function columns(...cards) {
  return h('div', { class: 'columns' }, cards);
}

/**
 * @param {string} title
 * @param {Child} content
 * @param {...Child} actions
 */
export function card(title, content, ...actions) {
  return h(
    'section',
    { class: 'card', 'aria-label': title },
    h('header', {}, h('h2', {}, title), row(actions)),
    content,
  );
}

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {'plain' | 'primary' | 'danger' | 'quiet' | 'quiet danger'} [kind]
 */
export function button(label, onclick, kind = 'plain') {
  return h('button', { type: 'button', class: kind, onclick: () => onclick() }, label);
}

/**
 * @param {string} name
 * @param {string} label
 * @param {() => unknown} onclick
 */
export function iconButton(name, label, onclick) {
  return h(
    'button',
    { type: 'button', class: 'quiet square', 'aria-label': label, 'data-tip': label, onclick },
    icon(name),
  );
}

/**
 * A few choices, of which one is on.
 * @param {string[]} labels
 * @param {string} chosen
 * @param {(label: string) => void} choose
 */
export function segments(labels, chosen, choose) {
  const element = h(
    'div',
    { class: 'segments', role: 'group' },
    labels.map((label) =>
      button(label, () => {
        mark(label);
        choose(label);
      }),
    ),
  );
  /** @param {string} on */
  const mark = (on) =>
    [...element.children].forEach((it) => it.setAttribute('aria-pressed', String(it.textContent === on)));
  mark(chosen);
  return element;
}

/**
 * Links to the views of a page, and the view that the query names.
 * @param {string} path
 * @param {URLSearchParams} query
 * @param {Record<string, (() => Child) | false>} views By title.
 * @param {Record<string, Child>} [tools] What some of the views have beside the links.
 */
export function tabs(path, query, views, tools = {}) {
  const all = Object.entries(views).flatMap(([title, view]) =>
    view ? [{ title, view, tab: title.toLowerCase() }] : [],
  );
  const shown = all.find(({ tab }) => tab === query.get('tab')) ?? all[0];
  const links = all.map(({ title, tab }) =>
    h('a', { href: href(path, { tab }), 'aria-current': tab === shown.tab && 'page' }, title),
  );
  return [h('div', { class: 'tabs' }, h('nav', { 'aria-label': 'Views' }, links), tools[shown.title]), shown.view()];
}

/**
 * @param {string} title
 * @param {Child} [advice]
 */
export function empty(title, advice) {
  return h('div', { class: 'empty' }, h('strong', {}, title), h('p', {}, advice));
}

/**
 * @param {Tone} tone
 * @param {Child} title
 * @param {Child} [detail]
 */
export function notice(tone, title, detail) {
  return h('div', { class: `notice ${tone}` }, icon(tone), h('p', {}, h('strong', {}, title), ' ', detail));
}

/** @param {unknown} error */
export function failure(error) {
  if (!(error instanceof ApiError)) {
    reportError(error);
  } else if (error.status === 404) {
    return empty('This does not exist', 'It may have been deleted or closed.');
  }
  return notice('bad', 'This cannot be shown.', reasonOf(error));
}

/** @param {[label: string, value: Child, remark?: Child][]} all */
export function statTiles(all) {
  return h(
    'dl',
    { class: 'stats' },
    all.map(([label, value, remark]) =>
      h('div', {}, h('dt', {}, label), h('dd', {}, value), h('dd', { class: 'remark' }, remark)),
    ),
  );
}

/** @param {([label: Child, fact: Child] | false)[]} all */
export function facts(all) {
  return h(
    'dl',
    { class: 'facts' },
    all.map((it) => it && [h('dt', {}, it[0]), h('dd', {}, it[1])]),
  );
}

/** @param {Table} table */
export function fields(table) {
  return facts(Object.entries(table).map(([name, value]) => [code(name), code(asText(value))]));
}

/** @param {Table} table */
export function pairs(table) {
  return h(
    'div',
    { class: 'pairs' },
    Object.entries(table).map(([name, value]) => code(`${name}: ${asText(value)}`)),
  );
}

/** @param {Child} text */
export function code(text) {
  return h('code', {}, text);
}

/** @param {Child} text */
export function muted(text) {
  return h('span', { class: 'muted' }, text);
}

/**
 * @param {Tone} tone
 * @param {string} text
 * @param {string | null} [tip]
 */
export function status(tone, text, tip) {
  return h('span', { class: `status ${tone}`, 'data-tip': tip }, text);
}

/**
 * @param {string} label
 * @param {string} [tip]
 * @param {Tone} [tone]
 */
export function badge(label, tip, tone = 'plain') {
  return h('span', { class: `badge ${tone}`, 'data-tip': tip, 'aria-description': tip }, label);
}

/**
 * @param {number} share From 0 to 1.
 * @param {Tone} [tone]
 */
export function meter(share, tone = 'info') {
  const width = `${share > 0 ? Math.max(3, 100 * Math.min(1, share)) : 0}%`;
  return svg('svg', { class: `meter ${tone}`, 'aria-hidden': 'true' }, svg('rect', { width, height: '100%' }));
}

/**
 * @param {string} path
 * @param {Child} text
 * @param {Record<string, string>} [query]
 */
export function link(path, text, query) {
  return h('a', { href: href(path, query) }, text);
}

/**
 * @param {Resource['kind']} kind
 * @param {Named} named
 * @param {Record<string, string>} [query]
 */
export function linkTo(kind, named, query) {
  return link(pathOf(kind, named), exchangeName(named.name), query);
}

/** @param {Child[]} items */
export function commas(items) {
  return items.map((item, place) => [place > 0 && ', ', item]);
}
