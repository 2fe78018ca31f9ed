// Followed lakes: how far the table is behind each, and the files that are stuck.

function lakeState(lake, now) {
  if (lake.failed) return badge('down', 'Stopped on an error');
  if (lake.state !== 'up') return presenceBadge(lake, now);
  if (lake.stuck_files > 0) return badge('down', `${counted(lake.stuck_files, 'files')} stuck`);
  return lake.waiting_files > 0 ? badge('busy', 'Loading') : badge('good', 'Following');
}

function lakesView({ lakes, time }) {
  const stuck = lakes.flatMap((lake) => lake.stuck);
  const followed = listing(lakes, '', (lake) => entry(
    html('code', named(lake.location)),
    `${counted(lake.waiting_files, 'files')} to load · lag ${duration(lake.lag_seconds)}`,
    lakeState(lake, time),
  ));
  return section('lakes', 'Lakes', '', stuck.length === 0 ? followed : html('div.pair',
    followed,
    listing(stuck, '', (file) => entry(html('code', named(file.path)), named(`It ${file.reason}`), badge('down', 'Stuck')))));
}
