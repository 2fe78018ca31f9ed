// The models that servers are using: how old their weights are, and each of their followers.

const MODEL_DELAYS = { training: 'training', saving: 'saving checkpoints', refreshing: 'refreshing the server' };

function followerView(follower, now) {
  const weights = follower.checkpoint === null ? 'No checkpoint yet' : `Checkpoint ${exact(follower.checkpoint)}`;
  const state = follower.state === 'up' && follower.error ? badge('down', 'Cannot refresh') : presenceBadge(follower, now);
  return html('li', entry(html('code', named(follower.id)), `${weights} · ${duration(follower.lag_seconds)} behind`, state));
}

function modelView(model, now, history, axis) {
  const { tone, word } = SLA_STATES[model.sla];
  const points = history?.models?.find(({ name }) => name === model.name)?.points ?? [];
  const { followers } = model;
  const more = followers.length > MOST_FOLLOWERS && html('li.quiet', `and ${exact(followers.length - MOST_FOLLOWERS)} more`);
  return html(
    `article.model.${tone}`,
    html('div.job-summary',
      html('h3', named(model.name)),
      html('p.lag', html('strong', duration(model.lag_seconds)), ' behind'),
      badge(tone, word)),
    slaChart(model, points, axis),
    html('ul.listing.followers', followers.slice(0, MOST_FOLLOWERS).map((follower) => followerView(follower, now)), more),
    facts({
      'Newest event in the weights': model.age_seconds !== null && `${duration(model.age_seconds)} old`,
      'Rows since': quantity(model.rows_behind, 'rows'),
      Job: model.job !== null && named(model.job),
      'Longest wait': MODEL_DELAYS[model.cause],
    }),
  );
}

function modelsView({ models, time }, history, axis) {
  const worstFirst = models.toSorted((a, b) => urgency(a) - urgency(b));
  return section('models', 'Served models', '', html('div.card', worstFirst.map((model) => modelView(model, time, history, axis))));
}
