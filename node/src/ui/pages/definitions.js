// Exporting and importing definitions.

import { path, request } from '../lib/api.js';
import { download, fill, h } from '../lib/dom.js';
import { plural } from '../lib/format.js';
import { namesAt } from '../lib/session.js';
import { choice, required } from '../forms/fields.js';
import { form, openDialog } from '../forms/form.js';
import { card, columns, heading } from '../parts/blocks.js';
import { table } from '../parts/table.js';

export async function definitionsPage() {
  const vhosts = await namesAt('vhosts');
  const report = h('div');
  return [
    heading(
      'Definitions',
      'Queues, exchanges, bindings, users and policies as a file that RabbitMQ knows too. No messages.',
    ),
    columns(card('Export', exportForm(vhosts)), card('Import', importForm(vhosts, report))),
    report,
  ];
}

/**
 * @param {string} label
 * @param {string[]} vhosts
 * @param {string} help
 */
function scope(label, vhosts, help) {
  const field = choice(label, ['', ...vhosts], { help, blank: 'The whole cluster' });
  return { ...field, target: () => path`definitions/${field.value()}` };
}

/** @param {string[]} vhosts */
function exportForm(vhosts) {
  const from = scope(
    'Export from',
    vhosts,
    'The file of the whole cluster has the hashes of all passwords. Keep it safe.',
  );
  async function run() {
    const file = await (await request('GET', from.target())).blob();
    download(`warren-definitions-${new Date().toISOString().slice(0, 10)}.json`, file);
  }
  return form({ verb: 'Download', fields: [from], run });
}

/**
 * @param {string[]} vhosts
 * @param {Element} report
 */
function importForm(vhosts, report) {
  const into = scope('Import into', vhosts, 'A file with an error changes nothing.');
  const picker = required('File', { attributes: { type: 'file', accept: '.json,application/json' } });

  /** @param {File} file */
  async function upload(file) {
    const response = await request('POST', into.target(), { body: file });
    /** @type {{ item: string, reason: string }[]} */
    const skipped = response.status === 204 ? [] : (await response.json()).skipped;
    fill(
      report,
      skipped.length > 0 &&
        card(
          'Skipped',
          table(
            [
              { title: 'Item', kind: 'name', cell: (it) => it.item },
              { title: 'Why', kind: 'name', cell: (it) => it.reason },
            ],
            skipped,
          ),
        ),
    );
    return skipped.length > 0
      ? `Imported ${file.name}, but for ${plural(skipped.length, 'item')}.`
      : `Imported ${file.name}.`;
  }

  async function run() {
    const [file] = /** @type {HTMLInputElement} */ (picker.control).files ?? [];
    const consequence =
      'Users, permissions and policies in the file replace those of the same names. Nothing is deleted.';
    openDialog(`Import ${file.name}?`, consequence, { verb: 'Import', run: () => upload(file) });
  }
  return form({ verb: 'Import', fields: [into, picker], run });
}
