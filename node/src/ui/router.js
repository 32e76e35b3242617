// Shows the page that the address names.

import { byId, fill } from './lib/dom.js';
import { here } from './lib/location.js';
import { hasTag, session } from './lib/session.js';
import { empty, failure } from './parts/blocks.js';
import { markSection } from './parts/shell.js';
import { MENU } from './routes.js';

let visit = new AbortController();

export function leavePage() {
  visit.abort();
  document.querySelectorAll('dialog').forEach((dialog) => dialog.close());
}

export async function showPage() {
  leavePage();
  visit = new AbortController();
  const { signal } = visit;
  const { id, names, query } = here();
  const section = MENU.flatMap((group) => group.sections).find((it) => it.id === id);
  document.title = [names.at(-1), section?.title, session().cluster_name].filter(Boolean).join(' · ');
  markSection(id);

  const main = byId('page');
  fill(main);
  const content = await draw(section, { names, query, signal }).catch(failure);
  if (!signal.aborted) {
    fill(main, content);
    main.focus({ preventScroll: true });
  }
}

/**
 * @param {import('./routes.js').Section | undefined} section
 * @param {Visit} shown
 */
async function draw(section, shown) {
  const page = section?.pages[shown.names.length];
  if (!page) {
    return empty('There is no such page', 'Choose one from the menu.');
  }
  if (section.needs && !hasTag(section.needs)) {
    return empty('This page is not open to you', `It needs the tag “${section.needs}”.`);
  }
  return page(shown);
}
