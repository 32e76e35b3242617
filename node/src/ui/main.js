// Starts the console, and shows the login form or the page that the address names.

import { byId, fill } from './lib/dom.js';
import { onNavigation } from './lib/location.js';
import { isLoggedIn, onSessionChange } from './lib/session.js';
import { loginPage } from './pages/login.js';
import { watchNode } from './parts/banner.js';
import { shell } from './parts/shell.js';
import { applyTheme } from './parts/theme.js';
import { enableTooltips } from './parts/tooltip.js';
import { leavePage, showPage } from './router.js';

onSessionChange(() => {
  leavePage();
  fill(byId('app'), isLoggedIn() ? shell() : loginPage());
  if (isLoggedIn()) {
    showPage();
  } else {
    document.title = 'Warren';
    document.querySelector('input')?.focus();
  }
});

onNavigation(() => isLoggedIn() && showPage());

addEventListener('keydown', (event) => {
  const search = document.querySelector('input[type=search]');
  const isTyping = document.activeElement?.matches('input, textarea, select, dialog *');
  if (event.key === '/' && !isTyping && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
});

applyTheme();
enableTooltips();
watchNode();
