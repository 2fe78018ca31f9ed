// What is wrong and what mends it, as the master has decided, and what was wrong before.

const MOST_PROBLEMS = 6;
const MOST_EPISODES = 30;
/** From this age of the last event, the master's headline says that the stream is idle. */
const IDLE_SECONDS = 30;

function verdictView({ tone, headline, details = [], problems = false }) {
  const lines = details.map((line) => html('p', line));
  return html(`div.verdict.${tone}`, icon(tone), html('div', html('h1', named(headline)), lines), problems);
}

function verdictOf(status) {
  const { headline, problems, last_event: lastEvent, table, time } = status;
  const isIdle = lastEvent !== null && time - lastEvent >= IDLE_SECONDS;
  const tones = [
    problems.some((problem) => problem.fails_check) && 'bad',
    problems.length && 'notice',
    (isIdle || needsExample(status)) && 'plain',
    'good',
  ];
  return {
    tone: tones.find(Boolean),
    headline,
    details: [isIdle && `The last event came at ${clock(lastEvent)}.`, table.advice && withCommands(table.advice)].filter(Boolean),
    problems: problems.length && problemsView(status),
  };
}

function problemsView({ problems, time }) {
  const more = problems.length > MOST_PROBLEMS
    && html('li.more.quiet', withCommands(`and ${exact(problems.length - MOST_PROBLEMS)} more, which \`headrace status\` lists`));
  return html('ul.problems.card', problems.slice(0, MOST_PROBLEMS).map((problem) => html(
    problem.fails_check ? 'li.problem.bad' : 'li.problem.notice',
    problem.fails_check ? badge('bad', 'Problem') : badge('notice', 'Notice'),
    html('div', html('p.message', named(problem.message)), html('p.remedy', withCommands(problem.remedy))),
    html('div.figure.quiet', html('p', `Since ${clock(problem.since)}`), html('p', duration(Math.round(time - problem.since)))),
  )), more);
}

function episodeView(episode) {
  const lasted = duration(Math.max(Math.round(episode.until - episode.since), 1));
  const peak = episode.peak_lag_seconds;
  const notes = [episode.times > 1 ? `${exact(episode.times)} times in ${lasted}` : `For ${lasted}`, peak !== null && `lag reached ${duration(peak)}`];
  return html(
    'li.episode',
    html('div.when', html('p', `${clock(episode.since)} – ${clock(episode.until, episode.since)}`), html('p.quiet', notes.filter(Boolean).join(', '))),
    html('p', named(episode.message)),
  );
}

function pastProblemsView(history) {
  const past = history.problems.filter((episode) => !episode.ongoing);
  const more = past.length > MOST_EPISODES
    && html('li.quiet', html('p', withCommands(`and ${exact(past.length - MOST_EPISODES)} earlier, which \`GET /v1/history\` lists`)));
  const zone = `Times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}`;
  return section('past', 'Past problems', zone, past.length
    ? html('ul.card.listing', past.slice(0, MOST_EPISODES).map(episodeView), more)
    : html('p.card.empty', 'None has ended in the last 24 hours.'));
}
