// Connections: all of them, and one.

import { get, path } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { bytes, bytesPerSecond, duration, fromNow, moment } from '../lib/format.js';
import { badge, card, columns, facts, fields, heading, link } from '../parts/blocks.js';
import { rangeChoice, rateChart } from '../parts/chart.js';
import { clientColumns, clientState, closeButton, visibleScope } from '../parts/clients.js';
import { pagedList } from '../parts/list.js';
import { live } from '../parts/live.js';
import { amount } from '../parts/table.js';
import { channelList } from './channels.js';

/** @type {import('../parts/table.js').Column<Connection>[]} */
const COLUMNS = [
  {
    title: 'Name',
    kind: 'name',
    sort: 'name',
    cell: (it) => [
      link(path`connections/${it.name}`, it.user_provided_name || it.name),
      it.ssl_protocol && [' ', badge('TLS', it.ssl_protocol)],
      it.user_provided_name && h('small', {}, it.name),
    ],
  },
  ...clientColumns(),
  { title: 'Channels', kind: 'number', sort: 'channels', cell: (it) => amount(it.channels) },
  {
    title: 'From client',
    kind: 'number',
    sort: 'recv_oct_details.rate',
    cell: (it) => amount(it.recv_oct_details?.rate, bytesPerSecond),
  },
  {
    title: 'To client',
    kind: 'number',
    sort: 'send_oct_details.rate',
    cell: (it) => amount(it.send_oct_details?.rate, bytesPerSecond),
  },
  { title: 'Opened', kind: 'number', sort: 'connected_at', cell: (it) => fromNow(it.connected_at) },
  { title: '', kind: 'actions', cell: (it) => closeButton('Close', it.name, it.user, 'quiet danger') },
];

/** @param {Visit} visit */
export function connectionsPage({ query }) {
  const advice = 'Clients show here while they are connected, to any node.';
  return [
    heading('Connections', visibleScope()),
    pagedList({
      noun: 'connection',
      path: 'connections',
      search: 'Search by name or address',
      columns: COLUMNS,
      advice,
      query,
    }),
  ];
}

/** @param {Visit} visit */
export async function connectionPage({ names: [name] }) {
  const target = path`connections/${name}`;
  /** @type {Connection} */
  const { user, user_provided_name: given } = await get(target);
  const range = rangeChoice();
  return [
    heading(
      given || name,
      [link('connections', 'Connection'), given && ` ${name}`],
      range.element,
      closeButton('Close', name, user, 'danger'),
    ),
    live(() => get(target, range.query()), details),
    card('Channels', channelList(`${target}/channels`)),
  ];
}

/** @param {Connection} it */
function details(it) {
  const about = facts([
    ['State', clientState(it)],
    ['User', `${it.user}, by ${it.auth_mechanism}`],
    ['Virtual host', it.vhost],
    ['Node', it.node],
    ['Protocol', [it.protocol, it.ssl_protocol && `, over ${it.ssl_protocol}`]],
    ['Heartbeat', it.timeout > 0 ? duration(1000 * it.timeout) : 'None'],
    ['Largest frame', bytes(it.frame_max)],
    ['Opened', moment(it.connected_at)],
  ]);
  const traffic = { 'From client': it.recv_oct_details, 'To client': it.send_oct_details };
  return [
    columns(rateChart('Traffic', traffic, bytesPerSecond), card('Details', about)),
    card('Client properties', fields(it.client_properties)),
  ];
}
