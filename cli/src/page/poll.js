// Asks the server for its status and history, and says so plainly when there is no answer.

const POLL_MILLISECONDS = 1000;
const ANSWER_SECONDS = 5;
/** The token is kept for this tab only, and goes nowhere but into `Authorization`. */
const TOKEN_KEY = 'headrace-token';
/** What any header can hold. A request with more would fail before the server could refuse it. */
const TOKEN_FORM = /^[!-~]{1,4096}$/;

const unlock = document.getElementById('unlock');
const tokenField = document.getElementById('token');
let token = null;
let lastAnswered = null;
/** The latest answers: `status`, `history`, `historyFault` and `example`. */
let known = {};
/** What the history was last asked for, and when. */
let historyAsked = {};
let pointedAt = null;

/** A browser may forbid storage, and the token then lasts until the page is reloaded. */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

function announce(verdict) {
  show('verdict', verdictView(verdict));
  document.title = `${visible(verdict.headline)} · Headrace`;
}

function draw() {
  const { status, history, historyFault, example } = known;
  if (!status) return;
  show('status', needsExample(status) && startView(status, example, Boolean(token)), statusView(status, history, historyFault, pointedAt));
}

function showStatus(status) {
  announce(verdictOf(status));
  known.status = status;
  draw();
  lastAnswered = Date.now() / 1000;
  show('table', html('strong', named(status.table.name)), counted(status.table.rows, 'rows'));
  show('updated', `Updated ${clock(lastAnswered)}`);
  document.body.classList.remove('stale');
}

function showFailure(headline, cause) {
  const age = lastAnswered && `What is below is from ${clock(lastAnswered)}, and may no longer be true.`;
  announce({ tone: 'down', headline, details: [cause, age].filter(Boolean) });
  show('updated', lastAnswered && `No update for ${duration(Math.round(Date.now() / 1000 - lastAnswered))}`);
  document.body.classList.add('stale');
}

function askForToken(headline, hint = 'Enter one with the observe role. It is forgotten when this tab closes.') {
  withStorage((storage) => storage.removeItem(TOKEN_KEY));
  [token, lastAnswered, known, historyAsked] = [null, null, {}, {}];
  for (const id of ['table', 'updated', 'status']) show(id);
  announce({ tone: 'lock', headline, details: [hint] });
  unlock.hidden = false;
  tokenField.focus();
}

/** Why the answer calls for another token, if it does. A proxy answers a long header with 400 or 431. */
function refusalOf(httpStatus) {
  if (!token) return httpStatus === 401 && 'This page needs a token';
  const unfit = 'The server cannot take that token';
  return { 400: unfit, 401: 'That token is not known here', 403: 'That token lacks the observe role', 431: unfit }[httpStatus];
}

async function askServer(path, seconds = ANSWER_SECONDS) {
  const response = await fetch(path, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    cache: 'no-store',
    signal: AbortSignal.timeout(seconds * 1000),
  });
  return { httpStatus: response.status, body: await response.text() };
}

/** For what the status can do without. */
async function askForMore(path) {
  const { httpStatus, body } = await askServer(path, 4 * ANSWER_SECONDS);
  if (httpStatus !== 200) throw new Error(`HTTP ${httpStatus}`);
  return JSON.parse(body);
}

/** The history changes slowly, so it is asked for only now and then, or when a problem ends. */
async function updateHistory() {
  const [answers, seconds] = [known, chosenSeconds()];
  const subject = `${seconds} ${answers.status.past_problems[0]?.until}`;
  const isFresh = historyAsked.isPending || Date.now() - historyAsked.at < (seconds > 900 ? 30000 : 5000);
  if (historyAsked.subject === subject && isFresh) return;
  const asked = { subject, at: Date.now(), isPending: true };
  historyAsked = asked;
  const history = await askForMore(`v1/history?minutes=${seconds / 60}`).catch((error) => ({ error: error.message }));
  asked.isPending = false;
  if (historyAsked !== asked) return;
  answers.historyFault = history.error;
  if (history.stages) answers.history = history;
  draw();
}

async function updateExample() {
  const answers = known;
  if (answers.example || !hasNoEvents(answers.status)) return;
  answers.example = await askForMore('v1/example').then((example) => ({ ...example, time: Math.floor(answers.status.time) }), () => null);
  draw();
}

function showAnswer({ httpStatus, body }) {
  if (httpStatus !== 200) {
    showFailure('The server cannot give its status', [`HTTP ${httpStatus}: `, named(body.trim().slice(0, 300))]);
    return;
  }
  try {
    showStatus(JSON.parse(body));
  } catch {
    known = {};
    showFailure('This page cannot read the status', 'The server may have been upgraded. Reload the page.');
    return;
  }
  updateHistory();
  updateColumns();
  updateExample();
}

async function poll() {
  const answer = await askServer('v1/status').catch((error) => {
    const how = error.name === 'TimeoutError' ? `has not answered in ${ANSWER_SECONDS} s` : 'does not answer';
    showFailure('Cannot reach the server', `${location.host} ${how}. This page keeps trying.`);
  });
  const refusal = answer && refusalOf(answer.httpStatus);
  if (refusal) {
    askForToken(refusal);
    return;
  }
  if (answer) showAnswer(answer);
  setTimeout(poll, POLL_MILLISECONDS);
}

function tryToken(text) {
  if (!TOKEN_FORM.test(text)) {
    askForToken('That is not a token', 'A token is one line of at most 4,096 characters, with no spaces or accents. Paste only the token.');
    return;
  }
  token = text;
  withStorage((storage) => storage.setItem(TOKEN_KEY, text));
  unlock.hidden = true;
  poll();
}

function pointAt(event) {
  const box = event.type !== 'pointerleave' && event.target.closest('.chart')?.firstChild.getBoundingClientRect();
  const share = box ? (event.clientX - box.left) / box.width : -1;
  const wanted = share >= 0 && share <= 1 ? share : null;
  if (wanted === pointedAt) return;
  pointedAt = wanted;
  draw();
}

unlock.addEventListener('submit', (event) => {
  event.preventDefault();
  const text = tokenField.value.trim();
  unlock.reset();
  tryToken(text);
});
for (const type of ['pointermove', 'pointerleave']) document.getElementById('status').addEventListener(type, pointAt);
window.addEventListener('hashchange', () => {
  if (!known.status) return;
  draw();
  updateHistory();
});

const storedToken = withStorage((storage) => storage.getItem(TOKEN_KEY));
if (storedToken) tryToken(storedToken);
else poll();
