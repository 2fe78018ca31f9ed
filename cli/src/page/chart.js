// A figure over time, above an axis of clock times.

/** The spans to choose from, by the part of the address that chooses them. */
const RANGES = { '#15min': ['15 min', 900], '#1h': ['1 h', 3600], '#6h': ['6 h', 21600], '#24h': ['24 h', 86400] };
/** The shortest range narrows to one of these while there is little to show. */
const SHORT_SPANS = [60, 120, 300, 600, 900];
const TICK_SECONDS = [60, 120, 300, 900, 1800, 3600, 7200, 14400, 21600, 43200];

const chosenRange = () => (Object.hasOwn(RANGES, location.hash) ? location.hash : '#15min');
const chosenSeconds = () => RANGES[chosenRange()][1];

function rangePicker() {
  const link = ([href, [title]]) => fill(html('a'), { href, 'aria-current': href === chosenRange() }, [title]);
  return fill(html('nav.ranges'), { 'aria-label': 'How far back the charts reach' }, Object.entries(RANGES).map(link));
}

/** The time axis that all charts share. `pointedAt` is the share of its width at which the pointer is. */
function timeAxis(status, history, pointedAt) {
  const isShort = chosenSeconds() === SHORT_SPANS.at(-1);
  const series = [...status.jobs.map((job) => job.lag_history), ...(history?.stages ?? []).map((stage) => stage.points), history?.rejected ?? []];
  const oldest = Math.min(status.time, ...series.map((points) => points[0]?.[0] ?? Infinity));
  const span = (isShort && SHORT_SPANS.find((short) => short >= status.time - oldest)) || chosenSeconds();
  const start = status.time - span;
  return { isShort, start, span, now: status.time, step: isShort ? 5 : 60, pointed: pointedAt === null ? null : start + pointedAt * span };
}

function roundedUp(figure) {
  const power = 10 ** Math.floor(Math.log10(figure));
  return [1, 2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= figure);
}

/** A round number of seconds, minutes, hours or days at or above `seconds`. */
function roundedDuration(seconds) {
  const unit = [86400, 3600, 60].find((size) => seconds > 2 * size) ?? 1;
  return roundedUp(seconds / unit) * unit;
}

/** Points more than a few steps apart were not watched, and no line joins them. */
function unbrokenRuns(points, step) {
  const runs = [];
  points.forEach((point, index) => {
    if (index === 0 || point[0] - points[index - 1][0] > Math.max(20, 2.5 * step)) runs.push([]);
    runs.at(-1).push(point);
  });
  return runs;
}

/** Both axes run from 0 to 100, so the same numbers serve paths and percentages. */
function scales(axis, top) {
  const within = (share) => (100 * Math.min(Math.max(share, 0), 1)).toFixed(2);
  return { x: (time) => within((time - axis.start) / axis.span), y: (figure) => within(1 - figure / top) };
}

function timeTicks(axis, most, x) {
  const every = TICK_SECONDS.find((seconds) => axis.span / seconds <= most) ?? TICK_SECONDS.at(-1);
  const zone = new Date(axis.now * 1000).getTimezoneOffset() * 60;
  const ticks = [];
  for (let time = Math.ceil((axis.start - zone) / every) * every + zone; time <= axis.now; time += every) ticks.push(time);
  return ticks.filter((time) => x(time) < 96).map((time) => [
    svg('line', { class: 'grid', x1: `${x(time)}%`, x2: `${x(time)}%`, y1: 0, y2: '100%' }),
    svg('text', { class: 'time', x: `${x(time)}%`, y: '100%', dy: 18, 'text-anchor': 'middle' }, timeOfDay(time)),
  ]);
}

/** The point under the pointer, in words. */
function readout(axis, points, step, describe, x) {
  if (axis.pointed === null) return false;
  const point = points.findLast(([time]) => time <= axis.pointed && axis.pointed - time <= step);
  const [at, isLeft] = [`${x(axis.pointed)}%`, x(axis.pointed) < 50];
  return [
    svg('line', { class: 'pointer', x1: at, x2: at, y1: 0, y2: '100%' }),
    svg('text', { class: 'readout', x: at, dx: isLeft ? 6 : -6, y: 12, 'text-anchor': isLeft ? 'start' : 'end' },
      `${timeOfDay(point?.[0] ?? axis.pointed, step < 60)} · ${point ? describe(point) : 'none'}`),
  ];
}

function frame(axis, { top, format, summary, ticks }, ...marks) {
  const { x, y } = scales(axis, top);
  const level = (figure) => [
    svg('line', { class: 'grid', x1: 0, x2: '100%', y1: `${y(figure)}%`, y2: `${y(figure)}%` }),
    svg('text', { x: -8, y: `${y(figure)}%`, dy: 4, 'text-anchor': 'end' }, format(figure)),
  ];
  return html('div.chart', svg('svg', { role: 'img', 'aria-label': summary }, [0, top / 2, top].map(level), timeTicks(axis, ticks, x), marks));
}

/** The curve, cut off `height` percent of the way down. */
function curve(points, axis, { x, y }, kind, height = 100) {
  const runs = unbrokenRuns(points, axis.step);
  const trace = (run) => `M${run.map(([time, figure]) => `${x(time)} ${y(figure)}`).join('L')}h0`;
  return svg(
    'svg', { class: kind, height: `${height}%`, viewBox: `0 0 100 ${height}`, preserveAspectRatio: 'none' },
    svg('path', { class: 'area', d: runs.map((run) => `${trace(run)}V100H${x(run[0][0])}Z`).join('') }),
    svg('path', { class: 'line', d: runs.map(trace).join('') }),
  );
}

const onAxis = (points, axis) => points.filter(([time]) => time >= axis.start && time < axis.now);
const peakOf = (points) => Math.max(0, ...points.map(([, figure]) => figure));

function lagChart(job, history, axis) {
  const past = axis.isShort ? job.lag_history : history?.jobs.find(({ name }) => name === job.name)?.points ?? [];
  return slaChart(job, past, axis);
}

/** The lag of a job or a model, with the line of its SLA. */
function slaChart(subject, past, axis) {
  const points = [...onAxis(past, axis), [axis.now, subject.lag_seconds, subject.slowest_stage]];
  const [peak, sla] = [peakOf(points), subject.sla_seconds];
  const top = roundedDuration(Math.max(peak * 1.05, (sla ?? 0) * 1.2, 0.2));
  const scale = scales(axis, top);
  const limit = `${scale.y(sla)}%`;
  const isJudged = sla !== null && subject.sla !== 'catching_up';
  const describe = ([, lag, slowest]) => (slowest ? `${duration(lag)}, most ${STAGES[slowest].place}` : duration(lag));
  return frame(
    axis, { top, format: duration, ticks: 5, summary: `Lag over the last ${duration(axis.span)}, at most ${duration(peak)}` },
    curve(points, axis, scale, 'within'),
    isJudged && peak > sla && curve(points, axis, scale, 'over', scale.y(sla)),
    sla !== null && [
      svg('line', { class: 'limit', x1: 0, x2: '100%', y1: limit, y2: limit }),
      svg('text', { class: 'limit-label', x: 2, y: limit, dy: -6 }, `SLA ${duration(sla)}`),
    ],
    svg('circle', { class: subject.sla === 'breached' ? 'over' : 'within', cx: '100%', cy: `${scale.y(subject.lag_seconds)}%`, r: 3.5 }),
    readout(axis, points, axis.step, describe, scale.x),
  );
}

/** A mark on the time axis for as long as each problem lasted. */
function problemMarks(history, axis, x) {
  const shown = (history?.problems ?? []).filter((episode) => episode.until >= axis.start);
  const stretches = shown.map(({ since, until, ongoing }) => `${x(since)} 100H${x(ongoing ? axis.now : until)}`);
  return shown.length && svg('svg', { class: 'marks', viewBox: '0 0 100 100', preserveAspectRatio: 'none' },
    svg('path', { d: `M${[...new Set(stretches)].join('M')}` }));
}

function rateChart(stage, history, axis) {
  const past = history?.stages.find(({ name }) => name === stage.name)?.points ?? [];
  const points = [...onAxis(past, axis).map(([time, , , perSecond]) => [time, perSecond]), [axis.now, stage.rows_per_second]];
  const top = roundedUp(Math.max(peakOf(points) * 1.05, 2));
  const scale = scales(axis, top);
  return frame(
    axis, { top, format: rate, ticks: 4, summary: `At most ${rate(peakOf(points))} rows a second over the last ${duration(axis.span)}` },
    curve(points, axis, scale, 'within'),
    problemMarks(history, axis, scale.x),
    readout(axis, points, axis.step, ([, perSecond]) => `${rate(perSecond)}/s`, scale.x),
  );
}

function rejectsChart(history, axis) {
  const minutes = (history?.rejected ?? []).filter(([time]) => time + 60 > axis.start);
  const top = roundedUp(Math.max(peakOf(minutes) * 1.05, 2));
  const { x, y } = scales(axis, top);
  const bars = minutes.map(([time, rows]) => `M${x(time)} 100V${y(rows)}H${x(time + 60)}V100`);
  return frame(
    axis, { top, format: rate, ticks: 4, summary: `At most ${counted(peakOf(minutes), 'rows')} rejected in a minute over the last ${duration(axis.span)}` },
    svg('svg', { class: 'bars notice', viewBox: '0 0 100 100', preserveAspectRatio: 'none' }, svg('path', { d: bars.join('') })),
    problemMarks(history, axis, x),
    readout(axis, minutes, 60, ([, rows]) => counted(rows, 'rows'), x),
  );
}
