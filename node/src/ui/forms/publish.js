// Publishing one message.

import { pathOf, send } from '../lib/api.js';
import { exchangeName } from '../lib/format.js';
import { entries } from './entries.js';
import { checkbox, lines, text } from './fields.js';
import { openDialog } from './form.js';
import { HEADERS, PROPERTIES } from './known.js';

/**
 * @param {Named} exchange
 * @param {string} [queue] The one queue that it is for, by way of the default exchange.
 */
export function publish(exchange, queue) {
  const key = text('Routing key', { value: queue, errorPattern: /routing_key|access to topic|No binding/ });
  const body = lines('Body', { errorPattern: /payload|message size/ });
  const isBase64 = checkbox('Base64', 'The body above is base64, and stands for binary data.');
  const headers = entries('Headers', HEADERS);
  const properties = entries('Properties', PROPERTIES);

  async function run() {
    const table = headers.value();
    const { routed } = await send('POST', `${pathOf('exchange', exchange)}/publish`, {
      routing_key: queue ?? key.value(),
      payload: body.value(),
      payload_encoding: isBase64.value() ? 'base64' : 'string',
      properties: { ...properties.value(), ...(Object.keys(table).length > 0 && { headers: table }) },
    });
    if (!routed) {
      throw new Error('No binding matches, so the message reached no queue.');
    }
    return 'Published, and confirmed.';
  }

  const fields = [...(queue ? [] : [key]), body, isBase64, headers, properties];
  openDialog(`Publish to ${queue ?? exchangeName(exchange.name)}`, '', { verb: 'Publish', fields, run });
}
