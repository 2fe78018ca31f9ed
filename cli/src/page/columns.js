// Each column's null share and range over the last day, and whether it has shifted.

const COLUMNS_AT_ONCE = 25;
const COLUMNS_MILLISECONDS = 3000;
/** Which columns the reader has asked for. */
const columnsWanted = { find: '', skip: 0 };
/** What they were last asked for, and when. */
let columnsAsked = {};

/** They are asked for now and then, and at once when the reader or a shift changes what to show. */
async function updateColumns() {
  const answers = known;
  if (!answers.status) return;
  const query = new URLSearchParams({ ...columnsWanted, limit: COLUMNS_AT_ONCE });
  const shifts = answers.status.problems.filter((problem) => problem.kind === 'column_shifted');
  const subject = `${query} ${shifts.length}`;
  const isFresh = columnsAsked.isPending || Date.now() - columnsAsked.at < COLUMNS_MILLISECONDS;
  if (columnsAsked.answers === answers && columnsAsked.subject === subject && isFresh) return;
  const asked = { answers, subject, at: Date.now(), isPending: true };
  columnsAsked = asked;
  const answer = await askForMore(`v1/columns?${query}`).catch((error) => ({ error: error.message }));
  asked.isPending = false;
  if (columnsAsked !== asked) return;
  answers.columns = answer;
  draw();
}

/** Only none and all are shown as 0% and 100%. */
function nullShare(share) {
  if (share === null) return '–';
  if (share > 0.99 && share < 1) return 'over 99%';
  return share > 0 && share < 0.0001 ? 'under 0.01%' : finePercent(share);
}

function hourlyNullsView(shares) {
  const barOf = (share, hour) => {
    const height = Math.max(share * 20, 1);
    return share !== null && svg('rect', { class: share ? 'some' : 'none', x: hour * 5, y: 20 - height, width: 4, height });
  };
  const label = `Null share by hour, at most ${nullShare(Math.max(...shares))}`;
  return svg('svg', { class: 'hours', viewBox: '0 0 119 20', role: 'img', 'aria-label': label },
    svg('rect', { class: 'track', width: 119, height: 20 }), shares.map(barOf));
}

function shiftWords({ kind, factor }) {
  if (kind !== 'scale') return kind === 'null' ? 'Turned null' : 'Turned zero or empty';
  const times = Math.round(Math.max(factor, 1 / factor));
  return `${times < 1e9 ? exact(times) : times.toExponential(0)}× ${factor > 1 ? 'larger' : 'smaller'}`;
}

function rangeWords({ type, range }) {
  if (!range) return '–';
  const short = (text) => {
    if (type.includes('timestamp')) return text.replace(/T(\d\d:\d\d:\d\d).*/, ' $1');
    const number = Number(text);
    if (!type.includes('float') || !Number.isFinite(number)) return text;
    return String(Number(number.toPrecision(6)));
  };
  const ends = range.min === range.max ? short(range.min) : `${short(range.min)} to ${short(range.max)}`;
  return `${ends}${range.of_lengths ? ' bytes long' : ''}${type.includes('timestamp') ? ' UTC' : ''}`;
}

function columnView(column, hasRanges) {
  const { shift } = column;
  return html(shift ? 'tr.shifted' : 'tr',
    html('td', html('code', named(column.name)), html('span.quiet', ` ${column.type}`)),
    html('td.figure.day', nullShare(column.null_share)),
    html('td.figure.latest', nullShare(column.latest_null_share)),
    html('td.by-hour', hourlyNullsView(column.hourly_null_shares)),
    hasRanges && html('td.range', rangeWords(column)),
    html('td.shift', shift && badge('bad', shiftWords(shift.change))));
}

function columnPicker({ matching, columns }) {
  const { find, skip } = columnsWanted;
  const turn = (word, to) => fill(html('button'), { type: 'button', 'data-skip': to }, [word]);
  return html('div.picker',
    fill(html('input'), { id: 'find-column', type: 'search', placeholder: 'Find a column', 'aria-label': 'Find a column', maxlength: 200, value: find }, []),
    html('span.quiet', columns.length ? `${exact(skip + 1)} to ${exact(skip + columns.length)} of ${exact(matching)}` : 'None matches'),
    skip > 0 && turn('Previous', Math.max(skip - COLUMNS_AT_ONCE, 0)),
    skip + columns.length < matching && turn('Next', skip + COLUMNS_AT_ONCE));
}

const RANGES_WITHHELD = {
  role: 'Ranges are values. To see them, use a token that also has the train role.',
  no_keys: 'Ranges are values, and this master holds no keys. `headrace columns` shows them on a machine that does.',
  rereading: 'Rows were erased, amended or expired, so the ranges are being read again.',
};

function columnsView() {
  const answer = known.columns;
  const whole = (aside, body) => section('column-watch', 'Columns in the last day', aside, body);
  const note = (text) => whole('', html('p.card.empty', withCommands(text)));
  if (!answer) return note('Loading.');
  if (answer.error) return whole('', html('p.card.empty', 'They cannot be shown: ', named(answer.error)));
  if (!answer.enabled) return note('They are not watched, because the config turns `[drift]` off.');
  if (!answer.total) return note('None has been read yet. That takes a process with the keys, such as `headrace serve` or a worker.');
  const { rows, rows_read: read, ranges_withheld: withheld } = answer;
  const titles = ['Column', 'Null', 'Null lately', 'Null by hour', !withheld && 'Range', 'Shift'];
  return whole(read < rows ? `From ${exact(read)} of ${counted(rows, 'rows')}` : counted(rows, 'rows'), html('div.card',
    answer.total > COLUMNS_AT_ONCE && columnPicker(answer),
    html('div.scrolls', html('table',
      html('thead', html('tr', titles.map((title) => title && html('th', title)))),
      html('tbody', answer.columns.map((column) => columnView(column, !withheld))))),
    withheld && html('p.withheld.quiet', icon('lock'), html('span', withCommands(RANGES_WITHHELD[withheld])))));
}

document.addEventListener('input', ({ target }) => {
  if (target.id !== 'find-column') return;
  Object.assign(columnsWanted, { find: target.value, skip: 0 });
  updateColumns();
});
document.addEventListener('click', ({ target }) => {
  if (!target.matches('.picker button')) return;
  columnsWanted.skip = Number(target.dataset.skip);
  updateColumns();
});
