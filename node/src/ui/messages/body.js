// A message's body, as JSON, as text or as bytes.

import { fill, h } from '../lib/dom.js';
import { bytes } from '../lib/format.js';
import { muted, row, segments } from '../parts/blocks.js';

const LINE_BYTES = 16;
/** Deeper levels are not indented further, so that no body can grow much by being laid out. */
const INDENT_MAX = 20;
const TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;

/** @param {Content} content */
export function bytesOf({ payload, payload_encoding: encoding }) {
  return encoding === 'base64'
    ? Uint8Array.from(atob(payload), (it) => it.charCodeAt(0))
    : new TextEncoder().encode(payload);
}

/** @param {Content} content */
export function preview({ payload, payload_encoding: encoding }) {
  return encoding === 'base64' ? muted('Binary') : payload.slice(0, 200) || muted('Empty');
}

/**
 * @param {Content} content
 * @param {...Child} actions
 */
export function bodyView(content, ...actions) {
  const { payload, payload_bytes: size } = content;
  const [data, isText] = [bytesOf(content), content.payload_encoding === 'string'];
  /** @type {Record<string, () => Child>} */
  const views = {
    ...(isText && isJson(payload) && { JSON: () => layOut(payload) }),
    ...(isText && { Text: () => payload }),
    Hex: () => dump(data),
    ...(!isText && { Base64: () => payload }),
  };
  const [first] = Object.keys(views);
  const shown = h('pre', { tabindex: 0 }, views[first]());
  const extent = data.length < size ? `The first ${bytes(data.length)} of ${bytes(size)}` : bytes(size);
  return h(
    'div',
    { class: 'body' },
    row(
      segments(Object.keys(views), first, (view) => fill(shown, views[view]())),
      muted(extent),
      actions,
    ),
    shown,
  );
}

/** @param {string} text */
function isJson(text) {
  try {
    return typeof JSON.parse(text) === 'object';
  } catch {
    return false;
  }
}

/**
 * Only white space changes, so numbers keep their digits and keys their order.
 * @param {string} json
 */
function layOut(json) {
  let depth = 0;
  const newLine = () => `\n${'  '.repeat(Math.min(depth, INDENT_MAX))}`;
  return (json.match(TOKEN) ?? []).map((token, place, all) => {
    switch (token) {
      case '{':
      case '[':
        depth += 1;
        return token + newLine();
      case '}':
      case ']':
        depth -= 1;
        return newLine() + token;
      case ',':
        return token + newLine();
      case ':':
        return ': ';
      default:
        return h(
          'span',
          { class: all[place + 1] === ':' ? 'key' : token.startsWith('"') ? 'string' : 'literal' },
          token,
        );
    }
  });
}

/** @param {Uint8Array} data */
function dump(data) {
  const lines = [];
  for (let offset = 0; offset < data.length; offset += LINE_BYTES) {
    const line = [...data.subarray(offset, offset + LINE_BYTES)];
    const hex = line.map((byte) => byte.toString(16).padStart(2, '0')).join(' ');
    const text = String.fromCharCode(...line).replace(/[^ -~]/g, '.');
    lines.push(`${offset.toString(16).padStart(6, '0')}  ${hex.padEnd(3 * LINE_BYTES)} ${text}`);
  }
  return lines.join('\n');
}
