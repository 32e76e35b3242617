// Pages through the messages of a queue or a delayed exchange, and consumes none. It refreshes only on request.

import { get, pathOf, reasonOf } from '../lib/api.js';
import { download, fill, h } from '../lib/dom.js';
import { plural } from '../lib/format.js';
import { remember } from '../lib/location.js';
import { button, empty, failure, row, segments } from '../parts/blocks.js';
import { toast } from '../parts/toast.js';
import { cancel, move, remove, replay } from './actions.js';
import { bytesOf } from './body.js';
import { messageLine } from './message.js';

const PAGE_MESSAGES = 25;
const BODY_BYTES_MAX = 16 << 20;

/** @type {Record<string, string>} */
const STATES = {
  Ready: 'Messages that wait for a consumer show here. Looking at them changes nothing.',
  Unacked: 'Messages that consumers hold show here.',
  Delayed: 'Messages that wait for their time show here.',
  Waiting: 'Dead letters and moved messages show here until their targets have taken them.',
};

/**
 * @param {Resource['kind']} kind
 * @param {Named} named
 * @param {URLSearchParams} query
 * @param {boolean} mayChange
 */
export function messageBrowser(kind, named, query, mayChange) {
  const path = `${pathOf(kind, named)}/messages`;
  const states = kind === 'queue' ? Object.keys(STATES) : ['Delayed', 'Waiting'];
  let state = states.find((it) => it.toLowerCase() === query.get('state')) ?? states[0];
  /** The cursors of the pages so far. The last is the current page's. */
  let cursors = [''];
  let latest = 0;
  let search = '';
  /** @type {Set<Message>} */
  const chosen = new Set();
  const [actions, content] = [row(), h('div')];

  async function load() {
    const generation = ++latest;
    const cursor = cursors[cursors.length - 1];
    const asked = { state: state.toLowerCase(), search, cursor, count: String(PAGE_MESSAGES) };
    chosen.clear();
    fill(actions);
    const shown = await get(path, asked).then((page) => generation === latest && render(page, asked), failure);
    if (generation === latest) {
      fill(content, shown);
    }
  }

  /** @param {string[]} next */
  function goToPage(next) {
    cursors = next;
    load();
  }

  /** @param {MessagePage} page */
  function offerActions({ items }) {
    const selection = { vhost: named.vhost, path, chosen: [...chosen] };
    const which = chosen.size > 0 ? `${chosen.size} selected` : 'all';
    fill(
      actions,
      mayChange &&
        // “All” would include the messages that a search hides.
        (chosen.size > 0 || (items.length > 0 && !search)) && [
          state === 'Ready' &&
            items.some((it) => it.died_in !== null) &&
            button(`Replay ${which}`, () => replay(selection)),
          state === 'Ready' && button(`Move ${which}`, () => move(selection)),
          state === 'Ready' && chosen.size > 0 && button(`Delete ${which}`, () => remove(selection), 'danger'),
          state === 'Delayed' && button(`Cancel ${which}`, () => cancel(selection), 'danger'),
        ],
    );
  }

  /**
   * @param {MessagePage} page
   * @param {Record<string, string>} asked
   */
  function render(page, asked) {
    const { items, next_cursor: next, total_count: total } = page;
    offerActions(page);
    if (items.length === 0 && cursors.length === 1 && next === null) {
      return search
        ? empty('No message matches', 'A search looks at routing keys, properties and bodies.')
        : empty(`No ${state.toLowerCase()} messages`, STATES[state]);
    }
    const isSelectable = mayChange && (state === 'Ready' || state === 'Delayed');
    const lines = items.map((message) => {
      const onchange = () => {
        if (!chosen.delete(message)) {
          chosen.add(message);
        }
        offerActions(page);
      };
      const save = () => saveBody(path, asked, message).catch((error) => toast(reasonOf(error), 'bad'));
      return h(
        'li',
        {},
        isSelectable && h('input', { type: 'checkbox', 'aria-label': `Select message ${message.id}`, onchange }),
        messageLine(named.vhost, message, button('Download', save, 'quiet')),
      );
    });
    return [
      search && items.length === 0 && next !== null && empty('No match so far', 'Go to the next page to search on.'),
      h('ul', { class: 'messages' }, lines),
      h(
        'footer',
        { class: 'pager' },
        h('span', {}, plural(total, 'message'), search && ' in all'),
        (next !== null || cursors.length > 1) &&
          row(
            h('button', { disabled: cursors.length === 1, onclick: () => goToPage(cursors.slice(0, -1)) }, 'Previous'),
            `Page ${cursors.length}`,
            h('button', { disabled: next === null, onclick: () => goToPage([...cursors, next ?? '']) }, 'Next'),
          ),
      ),
    ];
  }

  const stateChoice = segments(states, state, (label) => {
    state = label;
    remember({ state: label.toLowerCase() });
    goToPage(['']);
  });
  const searchBox = h('input', { type: 'search', placeholder: 'Search messages', 'aria-label': 'Search messages' });
  // A search reads from disk, so it waits for Enter.
  searchBox.addEventListener('change', () => {
    search = searchBox.value;
    goToPage(['']);
  });
  const element = h(
    'section',
    { class: 'list live', 'aria-label': 'Messages' },
    h('div', { class: 'toolbar' }, stateChoice, searchBox, button('Refresh', load, 'quiet'), actions),
    content,
  );
  element.addEventListener('refresh', load);
  load();
  return element;
}

/**
 * A list has only the start of a large body, so this looks for the message again, from where its page began.
 * @param {string} path
 * @param {Record<string, string>} asked
 * @param {Message} message
 */
async function saveBody(path, asked, message) {
  /** @type {Message | undefined} */
  let whole = bytesOf(message).length === message.payload_bytes ? message : undefined;
  /** @type {string | null} */
  let cursor = asked.cursor;
  for (let seen = 0; !whole && cursor !== null && seen < PAGE_MESSAGES; ) {
    /** @type {MessagePage} */
    const page = await get(path, { ...asked, cursor, truncate: String(BODY_BYTES_MAX) });
    whole = page.items.find((it) => it.id === message.id);
    [cursor, seen] = [page.next_cursor, seen + page.items.length];
  }
  if (!whole) {
    throw new Error('The message is no longer there.');
  }
  if (whole.payload_bytes > BODY_BYTES_MAX) {
    throw new Error('The body is too large to be downloaded here.');
  }
  download(`message-${message.id}`, bytesOf(whole));
}
