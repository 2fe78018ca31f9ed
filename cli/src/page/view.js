// Turns a status into elements. Every state has a word and a shape as well as a colour.

const SLA_STATES = {
  breached: { tone: 'bad', word: 'SLA breached' },
  catching_up: { tone: 'busy', word: 'Catching up' },
  ok: { tone: 'good', word: 'Within SLA' },
  null: { tone: 'plain', word: 'No SLA' },
};
/** Longer lists are cut short, with their most pressing rows first. */
const MOST_ROWS = 12;
const MOST_JOBS = 50;

const badge = (tone, word) => html(`span.badge.${tone}`, icon(tone), word);
const breachedJobs = (status) => status.jobs.filter((job) => job.sla === 'breached');

function bar(share) {
  const rect = (kind, width) => svg('rect', { class: kind, width, height: '100%', rx: 2 });
  const filled = rect('filled', percent(Math.min(Math.max(share, 0), 1)));
  return svg('svg', { class: 'bar', 'aria-hidden': true }, rect('track', '100%'), filled);
}

function verdictView({ tone, headline, details = [] }) {
  const lines = details.map((line) => html('p', line));
  return html(`div.verdict.${tone}`, icon(tone), html('div', html('h1', headline), lines));
}

/** What the person on call needs first: the worst thing that is true, and its causes. */
function verdictOf(status) {
  const breached = breachedJobs(status);
  const down = status.stages.filter((stage) => stage.state === 'down').map((stage) => STAGES[stage.name].title);
  const silent = status.nodes.filter((node) => node.state === 'silent');
  const silentLabels = status.labels?.outcomes.filter((label) => label.silent) ?? [];
  const details = [
    status.table.error && ['The table cannot be read: ', named(status.table.error)],
    ...breached.slice(0, 3).map(blame),
    down.length && `Down: ${down.join(', ')}.`,
    silent.length && `${counted(silent.length, 'nodes')} stopped reporting.`,
    ...silentLabels.map(({ name }) => ['Events keep coming, but ', html('strong', named(name)), ' outcomes have stopped.']),
  ].filter(Boolean);
  if (breached.length) {
    const share = status.jobs.length > 1 ? `${breached.length} of ${status.jobs.length} jobs` : 'The job';
    return { tone: 'bad', headline: `${share} ${breached.length > 1 ? 'are' : 'is'} not getting fresh data`, details };
  }
  if (details.length) return { tone: 'down', headline: 'Part of the pipeline is down', details };
  if (!status.jobs.length) return { tone: 'plain', headline: 'No job is reading this table' };
  const having = (sla) => status.jobs.filter((job) => job.sla === sla).length;
  if (having('ok') === status.jobs.length) return { tone: 'good', headline: 'Every job is getting fresh data' };
  const counts = [[having('ok'), 'within SLA'], [having('catching_up'), 'catching up'], [having(null), 'with no SLA']];
  const summary = counts.filter(([count]) => count).map(([count, state]) => `${count} ${state}`).join(', ');
  return { tone: 'good', headline: 'No job is in breach of its SLA', details: [`${summary}.`] };
}

function blame(job) {
  const cause = job.state === 'gone'
    ? ' Its trainer has gone.'
    : job.slowest_stage && ` The longest wait is ${STAGES[job.slowest_stage].place}.`;
  return [html('strong', named(job.name)), ` is ${duration(job.lag_seconds)} behind, with an SLA of ${duration(job.sla_seconds)}.`, cause];
}

function stageView(stage, status) {
  const delayed = breachedJobs(status).filter((job) => job.slowest_stage === stage.name).length;
  const classes = [stage.state, delayed && 'blamed', stage.state === 'up' && stage.rows_per_second > 0 && 'flowing'];
  const figures = stage.state === 'unused' ? html('p.quiet', 'Not in use') : [
    html('p.rate', html('strong', rate(stage.rows_per_second)), ' rows/s'),
    facts({ Backlog: quantity(stage.backlog, stage.backlog_unit), Lag: duration(stage.lag_seconds) }),
  ];
  return html(
    ['li.stage', ...classes.filter(Boolean)].join('.'),
    html('div.station', icon(stage.name)),
    html('div', html('h3', STAGES[stage.name].title), figures,
      stage.state === 'down' && badge('down', 'Down'),
      delayed && badge('bad', `Delays ${counted(delayed, 'jobs')}`)),
  );
}

function facts(values) {
  return html('dl', Object.entries(values).map(([term, value]) => value && html('div', html('dt', term), html('dd', value))));
}

function jobView(job, status, span) {
  const { tone, word } = SLA_STATES[job.sla];
  const since = duration(status.time - job.last_seen);
  const isRunning = job.state === 'running';
  return html(
    `article.job.${tone}`,
    html('div.job-summary',
      html('h3', named(job.name)),
      html('p.lag', html('strong', duration(job.lag_seconds)), ' behind'),
      badge(tone, word),
      job.state === 'gone' && badge('down', `Trainer gone for ${since}`),
      job.state === 'finished' && badge('plain', `Finished ${since} ago`)),
    lagChart(job, status.time, span),
    lagByStage(job, status),
    facts({
      Position: exact(job.position),
      'To read': quantity(job.rows_behind, 'rows'),
      Ranks: `${job.ranks} of ${job.world_size}`,
      Rate: isRunning && `${rate(job.rows_per_second)} rows/s`,
      'Trainer waits': isRunning && `${percent(job.stall_share)} of the time`,
      Bottleneck: isRunning && BOTTLENECKS[job.bottleneck],
    }),
  );
}

function lagByStage(job, status) {
  const whole = Math.max(job.lag_seconds, job.sla_seconds ?? 0) || 1;
  const rows = status.stages.filter((stage) => stage.state !== 'unused').map(({ name }) => html(
    name === job.slowest_stage ? 'li.slowest' : 'li',
    html('span', STAGES[name].title),
    bar(job.lag_by_stage[name] / whole),
    html('span.figure', duration(job.lag_by_stage[name])),
  ));
  return html('ul.split', rows);
}

function section(id, title, aside, body) {
  return html(`section.${id}`, html('div.heading', html('h2', title), aside && html('span', aside)), body);
}

function listing(items, whenEmpty, row) {
  if (!items.length) return html('p.card.empty', whenEmpty);
  const more = items.length > MOST_ROWS && html('li.quiet', `and ${exact(items.length - MOST_ROWS)} more`);
  return html('ul.card.listing', items.slice(0, MOST_ROWS).map((item) => html('li', row(item))), more);
}

const entry = (title, note, aside) => [html('div', html('p', title), html('p.quiet', note)), html('div.figure', aside)];

function workersView({ workers, workers_wanted: wanted }) {
  const busiestFirst = workers.toSorted((a, b) => (workers.length > MOST_ROWS ? b.load - a.load : 0));
  return section('workers', 'Workers', `${exact(workers.length)} running, ${exact(wanted)} wanted`,
    listing(busiestFirst, 'None. Trainers get nothing until one joins.', (worker) => entry(
      worker.address ? named(worker.address) : 'Beside the master',
      `${counted(worker.threads, 'threads')} · ${counted(worker.splits_done, 'splits')} done`,
      [html('p', `${percent(worker.load)} busy`), bar(worker.load)],
    )));
}

function nodesView({ nodes, time }) {
  const order = ['silent', 'up', 'left'];
  const sorted = nodes.toSorted((a, b) => order.indexOf(a.state) - order.indexOf(b.state));
  const state = (node) => ({
    up: badge('good', 'Up'),
    silent: badge('down', `Silent for ${duration(time - node.last_seen)}`),
    left: badge('plain', 'Left'),
  })[node.state];
  return section('nodes', 'Ingest nodes and compactors', '',
    listing(sorted, 'None has reported.', (node) => entry(
      node.role === 'ingest' ? 'Ingest' : 'Compactor', html('code', named(node.id)), state(node),
    )));
}

function labelsView({ outcomes, outcomes_per_second: arriving, match_rate: matched }) {
  const aside = `${rate(arriving)} outcomes/s${matched === null ? '' : `, ${finePercent(matched)} of events matched`}`;
  return section('labels', 'Labels', aside,
    listing(outcomes.toSorted((a, b) => b.silent - a.silent), 'The join has no outcome columns.', (label) => entry(
      html('code', named(label.name)),
      label.rate === null ? 'No event was written lately' : `On ${finePercent(label.rate)} of recent events`,
      label.silent && badge('down', 'Stopped'),
    )));
}

function rejectsView({ rejects, time }) {
  const newestFirst = rejects.toSorted((a, b) => (rejects.length > MOST_ROWS ? b.last_seen - a.last_seen : b.count - a.count));
  return section('rejects', 'Recent rejects', rejects.length && html('code', 'headrace rejects'),
    listing(newestFirst, 'No row was rejected lately.', (reject) => entry(
      reject.column === null ? 'Whole row' : html('code', named(reject.column)),
      named(reject.reason),
      [html('p', counted(reject.count, 'rows')), html('p.quiet', `${duration(Math.round(time - reject.last_seen))} ago`)],
    )));
}

function statusView(status) {
  const span = chartSpan(status);
  const urgency = (job) => Object.keys(SLA_STATES).indexOf(String(job.sla));
  const isOver = (job) => job.state !== 'running';
  const jobs = status.jobs.toSorted((a, b) => urgency(a) - urgency(b) || isOver(a) - isOver(b));
  const shown = jobs.slice(0, MOST_JOBS).map((job) => jobView(job, status, span));
  const more = jobs.length > MOST_JOBS && html('p.empty', `and ${exact(jobs.length - MOST_JOBS)} more, which `, html('code', 'headrace status'), ' lists');
  const noJobs = html('p.card.empty', 'A job appears here when a trainer opens a loader on this address.');
  return [
    section('pipeline', 'Pipeline', '', html('ol.card', status.stages.map((stage) => stageView(stage, status)))),
    section('jobs', 'Jobs', jobs.length && 'Lag over time, and where it builds up now',
      jobs.length ? html('div.card', shown, more) : noJobs),
    html('div.columns', workersView(status), nodesView(status), status.labels && labelsView(status.labels), rejectsView(status)),
  ];
}
