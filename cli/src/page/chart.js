// A job's lag over time, against its SLA.

const CHART_SPANS = [60, 120, 300, 600, 900];
/** Points further apart than this were not watched, and no line joins them. */
const CHART_GAP_SECONDS = 20;

/** The shortest span that holds every job's history, so that all charts share a time axis. */
function chartSpan(status) {
  const oldest = Math.min(status.time, ...status.jobs.map((job) => job.lag_history[0]?.[0] ?? Infinity));
  return CHART_SPANS.find((span) => span >= status.time - oldest) ?? CHART_SPANS.at(-1);
}

/** A round number of seconds, minutes, hours or days at or above `seconds`. */
function axisTop(seconds) {
  const unit = [86400, 3600, 60].find((size) => seconds > 2 * size) ?? 1;
  const power = 10 ** Math.floor(Math.log10(seconds / unit));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * power * unit).find((top) => top >= seconds);
}

function unbrokenRuns(points) {
  const runs = [];
  points.forEach((point, index) => {
    if (index === 0 || point[0] - points[index - 1][0] > CHART_GAP_SECONDS) runs.push([]);
    runs.at(-1).push(point);
  });
  return runs;
}

function lagChart(job, now, span) {
  const history = job.lag_history.filter(([time]) => time >= now - span && time < now);
  const points = [...history, [now, job.lag_seconds]];
  const peak = Math.max(...points.map(([, lag]) => lag));
  const sla = job.sla_seconds;
  const top = axisTop(Math.max(peak * 1.05, (sla ?? 0) * 1.2, 0.2));
  // Both axes run from 0 to 100, so the same numbers serve paths and percentages.
  const x = (time) => (100 - ((now - time) / span) * 100).toFixed(2);
  const y = (lag) => (100 - (lag / top) * 100).toFixed(2);

  const runs = unbrokenRuns(points);
  const trace = (run) => `M${run.map(([time, lag]) => `${x(time)} ${y(lag)}`).join('L')}`;
  const line = runs.map(trace).join('');
  const area = runs.map((run) => `${trace(run)}V100H${x(run[0][0])}Z`).join('');
  const curveDownTo = (height, kind) => svg(
    'svg', { class: kind, height: `${height}%`, viewBox: `0 0 100 ${height}`, preserveAspectRatio: 'none' },
    svg('path', { class: 'area', d: area }),
    svg('path', { class: 'line', d: line }),
  );
  const rule = (lag, kind) => svg('line', { class: kind, x1: 0, x2: '100%', y1: `${y(lag)}%`, y2: `${y(lag)}%` });
  const lagTick = (lag) => svg('text', { x: -8, y: `${y(lag)}%`, dy: 4, 'text-anchor': 'end' }, duration(lag));
  const timeTick = (at, anchor, text) => svg('text', { x: at, y: '100%', dy: 18, 'text-anchor': anchor }, text);
  const isJudged = sla !== null && job.sla !== 'catching_up';
  const summary = `Lag over the last ${duration(span)}, at most ${duration(peak)}`;

  return html('div.chart', svg(
    'svg', { role: 'img', 'aria-label': summary },
    svg('title', {}, summary),
    [0, top / 2, top].map((lag) => [rule(lag, 'grid'), lagTick(lag)]),
    timeTick('0%', 'start', `${span / 60} min ago`),
    timeTick('100%', 'end', 'now'),
    curveDownTo(100, 'within'),
    isJudged && peak > sla && curveDownTo(y(sla), 'over'),
    sla !== null && [
      rule(sla, 'limit'),
      svg('text', { class: 'limit-label', x: 2, y: `${y(sla)}%`, dy: -6 }, `SLA ${duration(sla)}`),
    ],
    svg('circle', { class: job.sla === 'breached' ? 'over' : 'within', cx: '100%', cy: `${y(job.lag_seconds)}%`, r: 3.5 }),
  ));
}
