// One exchange.

import { get, pathOf, send } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, exchangeName, perSecond } from '../lib/format.js';
import { go, href } from '../lib/location.js';
import { ownVhosts, rightsOn } from '../lib/session.js';
import { confirm } from '../forms/form.js';
import { publish } from '../forms/publish.js';
import { messageBrowser } from '../messages/browser.js';
import { bindingsInto, bindingsOutOf } from '../parts/bindings.js';
import { button, card, columns, heading, link, statTiles, tabs } from '../parts/blocks.js';
import { rangeChoice, rateChart } from '../parts/chart.js';
import { featureList } from '../parts/features.js';
import { live } from '../parts/live.js';
import { typeOf } from './exchanges.js';

/** @param {Visit} visit */
export async function exchangePage({ names: [vhost, name], query }) {
  const path = pathOf('exchange', { vhost, name });
  /** @type {[Exchange, Rights]} */
  const [exchange, rights] = await Promise.all([get(path), rightsOn({ vhost, name })]);
  const [isDefault, isDelayed] = [exchange.name === '', exchange.type === 'x-delayed-message'];
  const range = rangeChoice();
  const views = tabs(
    path,
    query,
    {
      Overview: () => [
        live(() => get(path, range.query()), overview),
        bindingsOutOf(exchange, rights),
        !isDefault && bindingsInto('exchange', exchange, rights),
      ],
      Messages: isDelayed && rights.read && (() => messageBrowser('exchange', exchange, query, rights.configure)),
    },
    { Overview: range.element },
  );
  const map = href('routing', { vhost, exchange: name, only: 'true' });
  return [
    heading(
      exchangeName(exchange.name),
      [link('exchanges', 'Exchange'), ` in the virtual host “${vhost}”`],
      ownVhosts().includes(vhost) && h('a', { class: 'button', href: map }, 'Show on the map'),
      rights.write && !exchange.internal && button('Publish', () => publish(exchange)),
      rights.configure && !isDefault && !name.startsWith('amq.') && button('Delete', () => remove(exchange), 'danger'),
    ),
    live(() => get(path), totals),
    views,
  ];
}

/** @param {Exchange} exchange */
function totals(exchange) {
  const { message_stats: stats, messages_delayed: delayed } = exchange;
  /** @type {[string, Child][]} */
  const pending = delayed === undefined ? [] : [['Delayed', count(delayed)]];
  return statTiles([
    ['Type', typeOf(exchange)],
    ['In', perSecond(stats?.publish_in_details?.rate ?? 0)],
    ['Out', perSecond(stats?.publish_out_details?.rate ?? 0)],
    ...pending,
  ]);
}

/** @param {Exchange} exchange */
function overview(exchange) {
  const stats = exchange.message_stats;
  return columns(
    rateChart('Rates', { In: stats?.publish_in_details, Out: stats?.publish_out_details }),
    card('Features', featureList(exchange)),
  );
}

/** @param {Named} named */
function remove(named) {
  const consequence =
    'Its bindings, and any messages that it is delaying, are gone for good. Publishing to it will fail.';
  confirm(`Delete ${named.name}?`, consequence, 'Delete', async () => {
    await send('DELETE', pathOf('exchange', named));
    go(href('exchanges'));
    return `Deleted ${named.name}.`;
  });
}
