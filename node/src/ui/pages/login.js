// The login form.

import { ApiError } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { logIn } from '../lib/session.js';
import { required } from '../forms/fields.js';
import { form } from '../forms/form.js';

/** Readable texts for the API's errors, which are RabbitMQ's and meant for programs. */
const ERROR_TEXTS = new Map([
  ['Not_Authorized', 'The user name or the password is wrong.'],
  ['Not management user', 'This user has no tag that opens the console, such as “management”.'],
  ['User can only log in via localhost', 'This user may log in only from the machine that the node runs on.'],
]);

export function loginPage() {
  const name = required('User name', { errorPattern: /^This user/, attributes: { autocomplete: 'username' } });
  const password = required('Password', {
    errorPattern: /is wrong/,
    attributes: { type: 'password', autocomplete: 'current-password' },
  });
  const run = () =>
    logIn(name.value(), password.value()).catch((error) => {
      throw error instanceof ApiError ? new Error(ERROR_TEXTS.get(error.message) ?? error.message) : error;
    });
  return h(
    'main',
    { class: 'login' },
    h('img', { src: 'ui/icon.svg', alt: '' }),
    h('h1', {}, 'Log in to Warren'),
    form({ verb: 'Log in', fields: [name, password], run }),
  );
}
