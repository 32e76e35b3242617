// Shows the `data-tip` of whatever the pointer or the keyboard is on.

import { byId } from '../lib/dom.js';

const GAP_PX = 8;

export function enableTooltips() {
  addEventListener('pointerover', ({ target }) =>
    show(target instanceof Element ? target.closest('[data-tip]') : null),
  );
  addEventListener('focusin', () => show(document.querySelector('[data-tip]:focus-visible')));
  for (const event of ['keydown', 'scroll', 'hashchange']) {
    addEventListener(event, () => show(null), { capture: true });
  }
}

/** @param {Element | null} subject */
function show(subject) {
  const tooltip = byId('tooltip');
  tooltip.togglePopover(Boolean(subject));
  if (!subject) {
    return;
  }
  tooltip.textContent = subject.getAttribute('data-tip');
  tooltip.style.left = '0';
  const [at, size] = [subject.getBoundingClientRect(), tooltip.getBoundingClientRect()];
  const centred = at.left + (at.width - size.width) / 2;
  const above = at.top - size.height - GAP_PX;
  tooltip.style.left = `${Math.max(GAP_PX, Math.min(centred, innerWidth - size.width - GAP_PX))}px`;
  tooltip.style.top = `${above > 0 ? above : at.bottom + GAP_PX}px`;
}
