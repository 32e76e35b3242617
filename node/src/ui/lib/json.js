// JSON that keeps every digit. A header may hold a 64-bit id, which a JavaScript number would round.

/**
 * Whole numbers that a number cannot hold become BigInts.
 * @param {string} text
 */
export function parse(text) {
  /** @type {(key: string, value: unknown, context?: { source?: string }) => unknown} */
  const revive = (_, value, context) => {
    const isRounded = typeof value === 'number' && !Number.isSafeInteger(value);
    return isRounded && context?.source?.match(/^-?\d+$/) ? BigInt(context.source) : value;
  };
  return JSON.parse(text, revive);
}

/** @param {unknown} value */
export function stringify(value) {
  return JSON.stringify(value, (_, part) => (typeof part === 'bigint' ? JSON.rawJSON(String(part)) : part));
}

/**
 * Text as it is, and anything else as JSON.
 * @param {unknown} value
 */
export function asText(value) {
  return typeof value === 'string' ? value : stringify(value);
}
