// Numbers and times in words. What is not known is a dash, never a zero.

/** @typedef {number | null | undefined} MaybeNumber */

const UNKNOWN = '–';
const WHOLE = new Intl.NumberFormat('en');
const BRIEF = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const TENTHS = new Intl.NumberFormat('en', { maximumFractionDigits: 1 });
const LIST = new Intl.ListFormat('en-GB');

/** @type {[string, number][]} */
const SIZES = [
  ['TiB', 2 ** 40],
  ['GiB', 2 ** 30],
  ['MiB', 2 ** 20],
  ['KiB', 2 ** 10],
  ['B', 1],
];
/** @type {[string, number][]} */
const SPANS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
  ['s', 1000],
  ['ms', 1],
];

/** @param {(value: number) => string} format */
function orUnknown(format) {
  return (/** @type {MaybeNumber} */ value) =>
    value === null || value === undefined ? UNKNOWN : format(Number(value));
}

/** @param {[string, number][]} units */
function inUnits(units) {
  return orUnknown((value) => {
    const [name, size] = units.find((unit) => value >= unit[1]) ?? units[units.length - 1];
    return `${round(value / size)} ${name}`;
  });
}

/** @param {number} value */
function round(value) {
  return TENTHS.format(value < 10 ? value : Math.round(value));
}

export const count = orUnknown(WHOLE.format);
export const brief = orUnknown(BRIEF.format);
export const bytes = inUnits(SIZES);
export const duration = inUnits(SPANS);
export const perSecond = orUnknown((value) => `${round(Math.max(0, value))}/s`);
export const bytesPerSecond = orUnknown((value) => `${bytes(value)}/s`);
export const clock = orUnknown((ms) => new Date(ms).toLocaleTimeString('en-GB'));
export const moment = orUnknown((ms) =>
  new Date(ms).toLocaleString('en-GB', { dateStyle: 'medium', timeStyle: 'medium' }),
);
export const fromNow = orUnknown((ms) => {
  const ahead = ms - Date.now();
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
});

/**
 * @param {number} amount
 * @param {string} one
 * @param {string} [many]
 */
export function plural(amount, one, many = `${one}s`) {
  return `${count(amount)} ${amount === 1 ? one : many}`;
}

/** @param {string[]} words */
export function listed(words) {
  return LIST.format(words);
}

/** @param {string} name */
export function exchangeName(name) {
  return name || '(default)';
}
