// A few words on how an action went.

import { byId, h } from '../lib/dom.js';

const SHOWN_MS = { good: 5000, bad: 15_000 };

/**
 * @param {string} text
 * @param {'good' | 'bad'} [tone]
 */
export function toast(text, tone = 'good') {
  const element = h('p', { class: `toast ${tone}` }, text);
  byId('toasts').append(element);
  setTimeout(() => element.remove(), SHOWN_MS[tone]);
}
