// Asks the server for its status, and says so plainly when there is no answer.

const POLL_MILLISECONDS = 1000;
const ANSWER_SECONDS = 5;
/** The token is kept for this tab only, and goes nowhere but into `Authorization`. */
const TOKEN_KEY = 'headrace-token';

const unlock = document.getElementById('unlock');
const tokenField = document.getElementById('token');
let lastAnswered = null;

function announce(verdict) {
  show('verdict', verdictView(verdict));
  document.title = `${verdict.headline} · Headrace`;
}

function showStatus(status) {
  lastAnswered = Date.now() / 1000;
  announce(verdictOf(status));
  show('table', html('strong', named(status.table.name)), counted(status.table.rows, 'rows'));
  show('updated', `Updated ${clock(lastAnswered)}`);
  show('status', statusView(status));
  document.body.classList.remove('stale');
}

function showFailure(headline, cause) {
  const age = lastAnswered && `What is below is from ${clock(lastAnswered)}, and may no longer be true.`;
  announce({ tone: 'down', headline, details: [cause, age].filter(Boolean) });
  show('updated', lastAnswered && `No update for ${duration(Math.round(Date.now() / 1000 - lastAnswered))}`);
  document.body.classList.add('stale');
}

function askForToken(httpStatus, wasSent) {
  sessionStorage.removeItem(TOKEN_KEY);
  lastAnswered = null;
  for (const id of ['table', 'updated', 'status']) show(id);
  const refusal = httpStatus === 403 ? 'That token lacks the observe role' : 'That token is not known here';
  announce({
    tone: 'lock',
    headline: wasSent ? refusal : 'This page needs a token',
    details: ['Enter one with the observe role. It is forgotten when this tab closes.'],
  });
  unlock.hidden = false;
  tokenField.focus();
}

async function askServer(token) {
  const response = await fetch('v1/status', {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    cache: 'no-store',
    signal: AbortSignal.timeout(ANSWER_SECONDS * 1000),
  });
  return { httpStatus: response.status, body: await response.text() };
}

function showAnswer({ httpStatus, body }) {
  if (httpStatus !== 200) {
    showFailure('The server cannot give its status', [`HTTP ${httpStatus}: `, named(body.trim().slice(0, 300))]);
    return;
  }
  try {
    showStatus(JSON.parse(body));
  } catch {
    showFailure('This page cannot read the status', 'The server may have been upgraded. Reload the page.');
  }
}

async function poll() {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const answer = await askServer(token).catch((error) => {
    const how = error.name === 'TimeoutError' ? `has not answered in ${ANSWER_SECONDS} s` : 'does not answer';
    showFailure('Cannot reach the server', `${location.host} ${how}. This page keeps trying.`);
  });
  if (answer?.httpStatus === 401 || (answer?.httpStatus === 403 && token)) {
    askForToken(answer.httpStatus, Boolean(token));
    return;
  }
  if (answer) showAnswer(answer);
  setTimeout(poll, POLL_MILLISECONDS);
}

unlock.addEventListener('submit', (event) => {
  event.preventDefault();
  sessionStorage.setItem(TOKEN_KEY, tokenField.value.trim());
  unlock.reset();
  unlock.hidden = true;
  poll();
});

poll();
