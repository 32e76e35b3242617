// Parts of a page that keep themselves up to date.

import { ApiError } from '../lib/api.js';
import { h, patch } from '../lib/dom.js';
import { failure } from './blocks.js';

const PAUSE_MS = 3000;
/** After a slow answer, the pause is this many times its duration, so that an open page cannot keep a node busy. */
const PAUSE_FACTOR = 4;

/**
 * Shows what `load` gives, again and again, for as long as the element is in the page.
 * @template Data
 * @param {() => Promise<Data>} load
 * @param {(data: Data) => Child} render
 */
export function live(load, render) {
  const element = h('div', { class: 'live stack', 'aria-busy': 'true' });
  let latest = 0;
  let timer = 0;

  async function update() {
    clearTimeout(timer);
    const [generation, began] = [++latest, performance.now()];
    const content = await load().then(render, (error) => (keepsContent(error) ? undefined : failure(error)));
    if (generation !== latest) {
      return;
    }
    if (content !== undefined) {
      patch(element, content);
    }
    element.removeAttribute('aria-busy');
    pollAfter(Math.max(PAUSE_MS, PAUSE_FACTOR * (performance.now() - began)));
  }

  /** @param {number} ms */
  function pollAfter(ms) {
    timer = setTimeout(poll, ms);
  }

  function poll() {
    if (!element.isConnected) {
      return;
    }
    if (document.hidden || document.querySelector('dialog[open]')) {
      pollAfter(PAUSE_MS);
    } else {
      update();
    }
  }

  /** @param {unknown} error If the node does not answer, the banner says so and the last content stays. */
  function keepsContent(error) {
    return error instanceof ApiError && error.status === 0 && element.hasChildNodes();
  }

  element.addEventListener('refresh', update);
  update();
  return element;
}

/** @param {Iterable<Element>} [parts] By default, all of the page that shows the cluster's state. */
export function refresh(parts = document.querySelectorAll('.live')) {
  for (const part of parts) {
    part.dispatchEvent(new Event('refresh'));
  }
}
