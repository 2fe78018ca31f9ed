// Derived columns: how far each section is filled, and what the derivers have seen of the rows.

function sectionState({ backfill, blocked, derivers, rows_behind: behind }) {
  if (behind > 0 && derivers === 0) return badge('down', 'No deriver');
  if (blocked) return badge('down', 'Blocked');
  if (backfill !== null) return [html('p', `Backfill, ${Math.floor(backfill * 100)}% done`), bar(backfill)];
  return behind > 0 ? badge('busy', 'Filling') : badge('good', 'Filled');
}

function deriveView({ sections, rows_to_load: toLoad, ...recent }) {
  const hindmostFirst = sections.toSorted((a, b) => (sections.length > MOST_ROWS ? b.rows_behind - a.rows_behind : 0));
  const share = (title, part, rows, whenNone) => html('li', entry(
    title,
    part === null ? whenNone : `Of ${quantity(rows, 'recent rows')}`,
    part !== null && [html('p', finePercent(part)), bar(part)],
  ));
  return section('derived', 'Derived columns', toLoad > 0 && `Loading state: ${quantity(toLoad, 'rows')} to go`, html('div.pair',
    listing(hindmostFirst, '', (one) => entry(
      html('code', named(one.name)),
      `${quantity(one.rows_behind, 'rows')} to fill · lag ${duration(one.lag_seconds)}`,
      sectionState(one),
    )),
    html('ul.card.listing',
      share('Out of time order', recent.out_of_order_share, recent.recent_rows, 'No row was derived lately'),
      share('Served differently than stored', recent.served_differently_share, recent.recent_served, 'No served row was stored lately'))));
}
