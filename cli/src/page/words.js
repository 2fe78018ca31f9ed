// Figures and names as people read them. `headrace status` uses the same words.

const STAGES = {
  spool: { title: 'Spool', place: 'in the spool' },
  kafka: { title: 'Kafka', place: 'in Kafka' },
  join: { title: 'Join', place: 'in the join' },
  table: { title: 'Table', place: 'at the table' },
  derive: { title: 'Derive', place: 'at the deriver' },
  workers: { title: 'Workers', place: 'at the workers' },
  trainer: { title: 'Trainer', place: 'at the trainer' },
  model: { title: 'Model', place: 'at the server' },
};

const ROLES = { ingest: 'Ingest', compactor: 'Compactor', deriver: 'Deriver' };

const BOTTLENECKS = {
  no_new_data: 'no new data',
  storage: 'storage',
  worker_cpu: 'worker CPU',
  network: 'network',
  trainer: 'the trainer',
  derive: 'the deriver',
};

const exact = new Intl.NumberFormat('en').format;
const finePercent = new Intl.NumberFormat('en', { style: 'percent', maximumSignificantDigits: 2 }).format;
const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 }).format;

function duration(seconds) {
  const units = [[2 * 86400, 86400, 'd'], [2 * 3600, 3600, 'h'], [120, 60, 'min'], [0, 1, 's']];
  const [, size, unit] = units.find(([from]) => seconds >= from) ?? units.at(-1);
  const amount = Math.max(seconds, 0) / size;
  return `${Number(amount.toFixed(amount < 1 ? 2 : amount < 10 ? 1 : 0))} ${unit}`;
}

function counted(count, plural) {
  return `${exact(count)} ${count === 1 ? plural.slice(0, -1) : plural}`;
}

function quantity(count, unit) {
  return count < 10000 ? counted(count, unit) : `${compact(count)} ${unit}`;
}

const rate = (perSecond) => compact(perSecond < 10 ? perSecond.toFixed(1) : Math.round(perSecond));
const percent = (share) => `${Math.round(share * 100)}%`;
const withMinutes = new Intl.DateTimeFormat('en', { hour: '2-digit', minute: '2-digit', hourCycle: 'h23' }).format;
const withSeconds = new Intl.DateTimeFormat('en', { timeStyle: 'medium', hourCycle: 'h23' }).format;
const dayOfYear = new Intl.DateTimeFormat('en', { month: 'short', day: 'numeric' }).format;
const timeOfDay = (seconds, isPrecise) => (isPrecise ? withSeconds : withMinutes)(seconds * 1000);

/** In the browser's time zone, with the date if that is not today's, or that of `beside`. */
function clock(seconds, beside = Date.now() / 1000) {
  const day = dayOfYear(seconds * 1000);
  return `${day === dayOfYear(beside * 1000) ? '' : `${day}, `}${timeOfDay(seconds, true)}`;
}

/** Text from users, with the characters that would hide or reorder its neighbours spelled out. */
function visible(text) {
  const hidden = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;
  return text.replace(hidden, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
}

const named = (text) => html('bdi', visible(text));

/** The master puts commands between backticks. */
const withCommands = (text) => text.split('`').map((part, index) => (index % 2 ? html('code', named(part)) : named(part)));
