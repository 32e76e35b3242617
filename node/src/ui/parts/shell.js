// What is around every page: the menu, and who is logged in where.

import { reasonOf } from '../lib/api.js';
import { byId, h } from '../lib/dom.js';
import { href } from '../lib/location.js';
import { hasTag, logOut, session } from '../lib/session.js';
import { MENU } from '../routes.js';
import { iconButton } from './blocks.js';
import { icon } from './icons.js';
import { toggleTheme } from './theme.js';
import { toast } from './toast.js';

export function shell() {
  const { name, node, cluster_name: cluster } = session();
  const leave = () => logOut().catch((error) => toast(`The logout was not recorded. ${reasonOf(error)}`, 'bad'));
  return h(
    'div',
    { class: 'shell' },
    h('button', { class: 'skip', onclick: () => byId('page').focus() }, 'Skip to the page'),
    h(
      'aside',
      { id: 'sidebar' },
      h(
        'header',
        {},
        h('img', { src: 'ui/icon.svg', alt: '' }),
        h('div', {}, h('strong', {}, 'Warren'), h('small', { 'data-tip': `The cluster ${cluster}` }, cluster)),
        h(
          'button',
          { id: 'menu', class: 'quiet', 'aria-label': 'Menu', onclick: () => openMenu(!isMenuOpen()) },
          icon('menu'),
        ),
      ),
      h('nav', { 'aria-label': 'Sections' }, MENU.map(group)),
      h(
        'footer',
        {},
        h('div', {}, h('strong', {}, name), h('small', {}, `on ${node}`)),
        iconButton('theme', 'Switch between light and dark', toggleTheme),
        iconButton('logout', 'Log out', leave),
      ),
    ),
    h('main', { id: 'page', class: 'stack', tabindex: -1 }),
  );
}

/** @param {typeof MENU[number]} group */
function group({ heading, sections }) {
  const open = sections.filter(({ needs }) => !needs || hasTag(needs));
  return [
    heading && h('h2', {}, heading),
    open.map(({ id, title }) => h('a', { href: href(id), 'data-section': id }, icon(id), title)),
  ];
}

function isMenuOpen() {
  return byId('menu').getAttribute('aria-expanded') === 'true';
}

/** @param {boolean} open On a wide screen the menu shows either way. */
function openMenu(open) {
  byId('menu').setAttribute('aria-expanded', String(open));
}

/** @param {string} id */
export function markSection(id) {
  openMenu(false);
  for (const link of byId('sidebar').querySelectorAll('nav a')) {
    link.setAttribute('aria-current', link.getAttribute('data-section') === id ? 'page' : 'false');
  }
}
