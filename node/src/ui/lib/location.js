// The address of the page, which follows the `#`: a section, names, and a query.

let navigated = () => {};

/** @param {() => void} listener */
export function onNavigation(listener) {
  navigated = listener;
  addEventListener('hashchange', listener);
}

export function here() {
  const [path, ...query] = location.hash.replace(/^#\/?/, '').split('?');
  const [id, ...names] = path.split('/').map(decode);
  return { id: id || 'overview', names, query: new URLSearchParams(query.join('?')) };
}

/** @param {string} name As somebody may have typed it, with a stray `%`. */
function decode(name) {
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}

/**
 * @param {string} path
 * @param {Record<string, string> | URLSearchParams} [query]
 */
export function href(path, query) {
  const search = String(new URLSearchParams(query));
  return search ? `#/${path}?${search}` : `#/${path}`;
}

/**
 * Leaves the page at once, so that it stops polling an object that may just have been deleted.
 * @param {string} address
 */
export function go(address) {
  history.pushState(null, '', address);
  navigated();
}

/**
 * Stores the page's settings in the address. An empty value is left out.
 * @param {Record<string, string>} changes
 */
export function remember(changes) {
  const { query } = here();
  for (const [key, value] of Object.entries(changes)) {
    if (value) {
      query.set(key, value);
    } else {
      query.delete(key);
    }
  }
  history.replaceState(null, '', href(location.hash.replace(/^#\/?/, '').split('?')[0], query));
}
