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
const MOST_FOLLOWERS = 3;

const badge = (tone, word) => html(`span.badge.${tone}`, icon(tone), word);
/** A job is also in breach when the stream has been idle for its `max_idle`, for which no stage is to blame. */
const isLate = (job) => job.sla === 'breached' && job.sla_seconds !== null && job.lag_seconds > job.sla_seconds;
const urgency = ({ sla }) => Object.keys(SLA_STATES).indexOf(String(sla));

function bar(share) {
  const rect = (kind, width) => svg('rect', { class: kind, width, height: '100%', rx: 2 });
  const filled = rect('filled', percent(Math.min(Math.max(share, 0), 1)));
  return svg('svg', { class: 'bar', 'aria-hidden': true }, rect('track', '100%'), filled);
}

function stageView(stage, status) {
  const delayed = status.jobs.filter((job) => isLate(job) && job.slowest_stage === stage.name).length;
  const stale = stage.name === 'model' && status.models.filter((model) => model.sla === 'breached').length;
  const age = stage.age_seconds !== undefined && duration(stage.age_seconds);
  const classes = [stage.state, (delayed || stale) && 'blamed', stage.state === 'up' && stage.rows_per_second > 0 && 'flowing'];
  const figures = stage.state === 'unused' ? html('p.quiet', 'Not in use') : [
    html('p.rate', html('strong', rate(stage.rows_per_second)), ' rows/s'),
    facts({ Backlog: quantity(stage.backlog, stage.backlog_unit), Lag: duration(stage.lag_seconds), Age: age }),
  ];
  return html(
    ['li.stage', ...classes.filter(Boolean)].join('.'),
    html('div.station', icon(stage.name)),
    html('div', html('h3', STAGES[stage.name].title), figures,
      stage.state === 'down' && badge('down', 'Down'),
      stale && badge('bad', `${exact(stale)} stale`),
      delayed && badge('bad', `Delays ${counted(delayed, 'jobs')}`)),
  );
}

function facts(values) {
  return html('dl', Object.entries(values).map(([term, value]) => value && html('div', html('dt', term), html('dd', value))));
}

function jobView(job, status, chart) {
  const { tone, word } = SLA_STATES[job.sla];
  const since = duration(status.time - job.last_seen);
  const isRunning = job.state === 'running';
  // The lag leaves out rows that are too few for a step, so alone it would read as all being well.
  const awaitsBatch = job.rows_awaiting_batch > 0 && job.batch_wait_seconds > Math.max(job.lag_seconds, 1) && !isLate(job);
  const lag = awaitsBatch
    ? [html('strong', duration(job.batch_wait_seconds)), ' waiting', html('span.batch', `${counted(job.rows_awaiting_batch, 'rows')}, too few for a full batch`)]
    : [html('strong', duration(job.lag_seconds)), ' behind'];
  return html(
    `article.job.${tone}`,
    html('div.job-summary',
      html('h3', named(job.name)),
      html('p.lag', lag),
      badge(tone, job.sla === 'breached' && !isLate(job) ? `Idle for over ${duration(job.max_idle_seconds)}` : word),
      job.state === 'gone' && badge('down', `Trainer gone for ${since}`),
      job.state === 'finished' && badge('plain', `Finished ${since} ago`)),
    chart,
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
  const rows = status.stages.filter((stage) => stage.state !== 'unused' && stage.name !== 'model').map(({ name }) => html(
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

/** Of a node or a follower. */
const presenceBadge = ({ state, last_seen: lastSeen }, now) => ({
  up: badge('good', 'Up'),
  silent: badge('down', `Silent for ${duration(now - lastSeen)}`),
  left: badge('plain', 'Left'),
})[state];

function nodesView({ nodes, time, derive }) {
  const order = ['silent', 'up', 'left'];
  const sorted = nodes.toSorted((a, b) => order.indexOf(a.state) - order.indexOf(b.state));
  return section('nodes', derive ? 'Ingest nodes, compactors and derivers' : 'Ingest nodes and compactors', '',
    listing(sorted, 'None has reported.', (node) => entry(
      ROLES[node.role], html('code', named(node.id)), presenceBadge(node, time),
    )));
}

function hotKeysView(shares) {
  const [hottest, ...others] = shares.map((share) => finePercent(share));
  return html('ul.card.listing.hot-keys', html('li', entry(
    'Hottest join key',
    !hottest ? 'No key has 1% of recent events and outcomes' : `Of recent events and outcomes${others.length ? `. The next have ${others.join(', ')}` : ''}`,
    hottest && [html('p', hottest), bar(shares[0])],
  )));
}

function labelsView({ outcomes, outcomes_per_second: arriving, match_rate: matched, hottest_keys: hottest }) {
  const aside = `${rate(arriving)} outcomes/s${matched === null ? '' : `, ${finePercent(matched)} of events matched`}`;
  return section('labels', 'Labels', aside, [
    listing(outcomes.toSorted((a, b) => b.silent - a.silent), 'The join has no outcome columns.', (label) => entry(
      html('code', named(label.name)),
      label.rate === null ? 'No event was written lately' : `On ${finePercent(label.rate)} of recent events`,
      label.silent && badge('down', 'Stopped'),
    )),
    hotKeysView(hottest),
  ]);
}

function rejectsView({ rejects }) {
  const newestFirst = rejects.toSorted((a, b) => (rejects.length > MOST_ROWS ? b.last_seen - a.last_seen : b.count - a.count));
  return section('rejects', 'Rejects in the last day', rejects.length && html('code', 'headrace rejects'),
    listing(newestFirst, 'None.', (reject) => entry(
      reject.column === null ? 'Whole row' : html('code', named(reject.column)),
      named(reject.reason),
      [html('p', counted(reject.count, 'rows')), html('p.quiet', `Last at ${clock(reject.last_seen)}`)],
    )));
}

function trendsView(status, history, fault, axis) {
  const wasUsed = (stage) => stage.state !== 'unused' || history?.stages.some(({ name }) => name === stage.name);
  const entrance = wasUsed(status.stages[0]) ? 'spool' : 'kafka';
  const titles = { [entrance]: 'Events accepted', table: 'Rows committed', trainer: 'Rows to trainers' };
  const trend = (title, unit, chart) => html('figure', html('figcaption', title, html('span.quiet', ` ${unit}`)), chart);
  const hasMarks = history?.problems.some((episode) => episode.until >= axis.start);
  return section('trends', 'Traffic', hasMarks && 'A red line marks a problem', html('div.card',
    fault && html('p.fault.notice', badge('notice', 'History is incomplete'), named(fault)),
    html('div.figures',
      status.stages.filter((stage) => titles[stage.name] && wasUsed(stage)).map((stage) => trend(titles[stage.name], 'a second', rateChart(stage, history, axis))),
      trend('Rows rejected', 'a minute', rejectsChart(history, axis)))));
}

function jobsView(status, history, axis) {
  const isOver = (job) => job.state !== 'running';
  const jobs = status.jobs.toSorted((a, b) => urgency(a) - urgency(b) || isOver(a) - isOver(b));
  const shown = jobs.slice(0, MOST_JOBS).map((job) => jobView(job, status, lagChart(job, history, axis)));
  const more = jobs.length > MOST_JOBS && html('p.empty', `and ${exact(jobs.length - MOST_JOBS)} more, which `, html('code', 'headrace status'), ' lists');
  const none = html('p.card.empty', 'A job appears here when a trainer opens a loader on this address.');
  return section('jobs', 'Jobs', rangePicker(), jobs.length ? html('div.card', shown, more) : none);
}

/** `history` is missing until its first answer. */
function statusView(status, history, historyFault, pointedAt) {
  const axis = timeAxis(status, history, pointedAt);
  return [
    section('pipeline', 'Pipeline', '', html('ol.card', status.stages.map((stage) => stageView(stage, status)))),
    jobsView(status, history, axis),
    status.models?.length && modelsView(status, history, axis),
    status.lakes?.length && lakesView(status),
    status.derive && deriveView(status.derive),
    trendsView(status, history, historyFault, axis),
    columnsView(),
    history && pastProblemsView(history),
    html('div.columns', workersView(status), nodesView(status), status.labels && labelsView(status.labels), rejectsView(status)),
  ];
}
