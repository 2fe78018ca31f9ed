// For a table with no events or no jobs: commands that work on this server as they stand.

const hasNoEvents = (status) => status.table.rows === 0 && status.last_event === null;
const needsExample = (status) => hasNoEvents(status) || !status.jobs.length;

function sampleOf(type, now) {
  const item = type.match(/^list<(.*)>$/)?.[1];
  if (item) return [sampleOf(item, now)];
  return { bool: true, float32: 0.5, float64: 0.5, string: 'a', timestamp: new Date(now * 1000).toISOString() }[type] ?? 1;
}

/** JSON in plain ASCII with no apostrophe, so that no name can end the shell's quotes or hide in them. */
function quotedJson(event) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  const json = (value) => JSON.stringify(value).replace(/[^ -&(-~]/g, escape);
  return `'{\n${event.map(([name, value]) => `  ${json(name)}: ${json(value)}`).join(',\n')}\n}'`;
}

function sendCommand({ columns, takes_events: takesEvents, time }, hasToken) {
  const event = columns.map(({ name, type }) => [name, sampleOf(type, time)]);
  const url = takesEvents ? new URL('v1/events', location.href).href : `${location.protocol}//INGEST_NODE:7400/v1/events`;
  return [
    `curl '${url.replaceAll("'", '%27')}'`,
    hasToken && '\\\n  --header "Authorization: Bearer $HEADRACE_TOKEN"',
    `--data-binary ${quotedJson(event)}`,
  ].filter(Boolean).join(' ');
}

const loaderProgram = () => `import headrace

job = {"name": "first", "passthrough": ["*"],
       "follow": True, "max_wait": "1s"}
with headrace.Loader(${JSON.stringify(location.origin)}, job) as loader:
    for batch in loader:
        print(batch.passthrough, flush=True)`;

function startView(status, example, hasToken) {
  const step = (kind, title, notes, code) => html(`div.card.step.${kind}`,
    html('h3', title), html('p.quiet', withCommands(notes.filter(Boolean).join(' '))), html('pre', html('code', code)));
  const token = (role) => hasToken && `Set \`HEADRACE_TOKEN\` to one from \`headrace tokens add NAME --role ${role}\`.`;
  return section('start', 'Get started', '', html('div.steps',
    hasNoEvents(status) && example && step('send', 'Send an event', [
      'It becomes a row of this table. For a file, use `headrace import FILE`.',
      !example.takes_events && 'This master takes no events itself: give the address of a `headrace ingest`.',
      token('produce'),
    ], sendCommand(example, hasToken)),
    !status.jobs.length && step('read', 'Open a loader', ['Its job appears here, with how far behind it is.', token('train')], loaderProgram())));
}
