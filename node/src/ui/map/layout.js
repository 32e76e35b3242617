// Gives each node of a graph a column and a row, so that edges run from left to right and through no node.
//
// An edge that closes a cycle is laid out as if it pointed the other way. One that skips columns gets a spot in each.

/** @typedef {{ column: number, row: number, next: Spot[] }} Spot */
/** @typedef {{ from: number, to: number }} Edge */

/**
 * @param {number} size How many nodes there are.
 * @param {Edge[]} edges Between nodes by their numbers.
 * @returns {{ spots: Spot[], paths: Spot[][], columns: number, rows: number }} A spot for each node, and for each edge
 *   the spots from its start to its end. A node with no edge gets no row.
 */
export function layOut(size, edges) {
  const order = flowOrder(size, edges);
  const rank = (/** @type {number} */ node) => order.indexOf(node);
  const forward = edges.map(({ from, to }) => (rank(from) <= rank(to) ? { from, to } : { from: to, to: from }));

  /** @type {Spot[]} */
  const spots = order.map(() => ({ column: 0, row: NaN, next: [] }));
  for (const node of order) {
    for (const { to } of forward.filter((edge) => edge.from === node && edge.to !== node)) {
      spots[to].column = Math.max(spots[to].column, spots[node].column + 1);
    }
  }
  const paths = forward.map(({ from, to }, index) => {
    const path = connect(spots[from], spots[to]);
    return from === edges[index].from ? path : path.reverse();
  });

  let rows = 0;
  /** @param {Spot} spot Its row is midway between the spots that it is the first to lead to. */
  function place(spot) {
    const own = [];
    for (const next of spot.next) {
      if (Number.isNaN(next.row)) {
        place(next);
        own.push(next.row);
      }
    }
    spot.row = own.length > 0 ? (own[0] + own[own.length - 1]) / 2 : rows++;
  }
  const linked = new Set(paths.flat());
  spots.filter((spot) => spot.column === 0 && linked.has(spot)).forEach(place);
  return { spots, paths, rows, columns: 1 + Math.max(0, ...spots.map((spot) => spot.column)) };
}

/**
 * The nodes, each before those that it leads to, as far as cycles allow.
 * @param {number} size
 * @param {Edge[]} edges
 */
function flowOrder(size, edges) {
  const seen = new Set();
  /** @type {number[]} */
  const order = [];
  /** @param {number} node */
  function visit(node) {
    if (!seen.has(node)) {
      seen.add(node);
      edges.filter((edge) => edge.from === node).forEach((edge) => visit(edge.to));
      order.unshift(node);
    }
  }
  const nodes = [...Array(size).keys()];
  const sources = nodes.filter((node) => edges.every((edge) => edge.to !== node));
  [...sources, ...nodes].forEach(visit);
  return order;
}

/**
 * @param {Spot} start
 * @param {Spot} end
 */
function connect(start, end) {
  /** @type {Spot[]} */
  const path = [start];
  for (let column = start.column + 1; column <= end.column; column += 1) {
    const next = column === end.column ? end : { column, row: NaN, next: [] };
    path[path.length - 1].next.push(next);
    path.push(next);
  }
  return path;
}
