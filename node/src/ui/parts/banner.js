// Polls the node, and shows a banner when it or another node stops answering.

import { ApiError, missingNodes } from '../lib/api.js';
import { byId, h, patch } from '../lib/dom.js';
import { clock, listed } from '../lib/format.js';
import { checkSession, isLoggedIn, session } from '../lib/session.js';

const PAUSE_MS = 2000;
const TIMEOUT_MS = 6000;

let lastAnswer = Date.now();

export async function watchNode() {
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), TIMEOUT_MS);
  patch(byId('banner'), await checkSession(controller.signal).then(onAnswer, onNoAnswer));
  clearTimeout(timer);
  setTimeout(watchNode, PAUSE_MS);
}

function onAnswer() {
  lastAnswer = Date.now();
  const missing = isLoggedIn() ? missingNodes() : [];
  const [verb, their] = missing.length === 1 ? ['is', 'its'] : ['are', 'their'];
  return (
    missing.length > 0 &&
    h(
      'p',
      { class: 'warn' },
      h('strong', {}, `${listed(missing)} ${verb} out of reach.`),
      ` The numbers here leave out ${their} clients and queues.`,
    )
  );
}

/** @param {unknown} error */
function onNoAnswer(error) {
  const node = isLoggedIn() ? session().node : 'The node';
  return h(
    'p',
    { class: 'bad' },
    h(
      'strong',
      {},
      `${node} is not answering`,
      error instanceof ApiError && error.status > 0 && ` (${error.message})`,
      '.',
    ),
    isLoggedIn() && ` What you see is from ${clock(lastAnswer)}, and any other node has this console too.`,
    ' Trying again…',
  );
}
