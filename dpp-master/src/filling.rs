//! How far each derived section is filled, and whether that is moving. Pure: it is given the time.
//!
//! The figures come from the commit log, so they are right even if no deriver has ever run. The
//! derivers' reports add only who is at work, and what they have seen of the rows.

use std::collections::BTreeMap;
use std::time::Duration;

use headrace_table::stages::DeriverReport;
use headrace_table::{Position, SectionId, Timestamp};

use crate::recent::Rate;
use crate::{DeriveStatus, SectionStatus};

/// How often a section that is far behind is checked for whether it gains. It is first read when it
/// lags by this much, so the first verdict is there before the lag can fail the check.
const TREND_PERIOD: Duration = Duration::from_secs(120);

/// Where one section's filled rows end.
#[derive(Clone, Debug)]
pub struct Frontier {
    pub id: SectionId,
    pub name: String,
    /// The first row that lacks the section, or the head.
    pub position: Position,
    pub rows_behind: u64,
    /// When that row was committed.
    pub waiting_since: Option<Timestamp>,
    /// When the oldest unfilled row was committed, of those that came after the section was added.
    /// Its time in a spool or in Kafka is not the deriver's doing.
    pub oldest_new_row: Option<Timestamp>,
    /// The filled share of the rows that came before, unless that is all of them.
    pub backfill: Option<f64>,
}

#[derive(Default)]
pub struct Filling {
    sections: BTreeMap<SectionId, Motion>,
    assessed: Timestamp,
}

struct Motion {
    position: Position,
    rows_to_load: u64,
    /// When rows were last seen to be filled, or state to be loaded.
    moved: Option<Timestamp>,
    rows: Rate,
    trend: Option<Trend>,
}

/// The last reading of a section that is far behind.
#[derive(Clone, Copy)]
struct Trend {
    read: Timestamp,
    lag: Duration,
    rows_behind: u64,
    is_losing: bool,
}

impl Trend {
    /// Either figure may show a gain: while a deriver works through rows that were committed
    /// together their lag rises, and while it passes sparse old rows their number may.
    fn after(last: Option<Self>, lag: Duration, rows_behind: u64, now: Timestamp) -> Option<Self> {
        match last {
            _ if lag < TREND_PERIOD => None,
            Some(last) if now.since(last.read) < TREND_PERIOD => Some(last),
            _ => Some(Self {
                read: now,
                lag,
                rows_behind,
                is_losing: last
                    .is_some_and(|last| lag >= last.lag && rows_behind >= last.rows_behind),
            }),
        }
    }
}

impl Filling {
    /// `derivers` are those that are running. None if the table has no derived columns.
    pub fn assess(
        &mut self,
        frontiers: &[Frontier],
        derivers: &[DeriverReport],
        now: Timestamp,
    ) -> Option<DeriveStatus> {
        (self.sections).retain(|&id, _| frontiers.iter().any(|frontier| frontier.id == id));
        let elapsed = now.since(std::mem::replace(&mut self.assessed, now));
        let sections = frontiers.iter();
        let sections = sections.map(|frontier| self.section(frontier, derivers, elapsed, now));
        let sum = |count: fn(&DeriverReport) -> u64| {
            (derivers.iter().map(count)).fold(0, u64::saturating_add)
        };
        let share = |part: u64, all: u64| (all > 0).then(|| (part as f64 / all as f64).min(1.0));
        let (recent_rows, recent_served) = (sum(|d| d.recent_rows), sum(|d| d.recent_served));
        (!frontiers.is_empty()).then(|| DeriveStatus {
            sections: sections.collect(),
            rows_to_load: sum(|d| d.rows_to_load),
            recent_rows,
            out_of_order_share: share(sum(|d| d.recent_out_of_order), recent_rows),
            recent_served,
            served_differently_share: share(sum(|d| d.recent_served_differently), recent_served),
        })
    }

    fn section(
        &mut self,
        frontier: &Frontier,
        derivers: &[DeriverReport],
        elapsed: Duration,
        now: Timestamp,
    ) -> SectionStatus {
        let own = || (derivers.iter()).filter(|deriver| deriver.sections.contains(&frontier.name));
        let rows_to_load = own().map(|deriver| deriver.rows_to_load).min();
        let motion = self.sections.entry(frontier.id).or_insert_with(|| Motion {
            position: frontier.position,
            rows_to_load: 0,
            // A backfill's rows have been there for long, which says nothing of the deriver.
            moved: frontier.backfill.map(|_| now),
            rows: Rate::default(),
            trend: None,
        });
        let has_loaded = rows_to_load.is_some_and(|rows| rows < motion.rows_to_load);
        if frontier.position > motion.position || has_loaded {
            motion.moved = Some(now);
        }
        motion.position = motion.position.max(frontier.position);
        motion.rows_to_load = rows_to_load.unwrap_or(0);
        motion.rows.observe(motion.position.0 as f64, elapsed);
        let stalled =
            (frontier.waiting_since).map(|since| since.max(motion.moved.unwrap_or(since)));
        let lag = now.since(frontier.oldest_new_row.unwrap_or(now));
        motion.trend = Trend::after(motion.trend, lag, frontier.rows_behind, now);
        let age = |time: Option<Timestamp>| time.map_or(0.0, |time| now.since(time).as_secs_f64());
        SectionStatus {
            name: frontier.name.clone(),
            derivers: own().count() as u32,
            blocked: own().count() > 0 && own().all(|one| one.blocked.contains(&frontier.name)),
            rows_behind: frontier.rows_behind,
            lag_seconds: lag.as_secs_f64(),
            losing_ground: motion.trend.is_some_and(|trend| trend.is_losing),
            backfill: frontier.backfill,
            stalled_seconds: age(stalled),
            rows_per_second: motion.rows.per_second(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp(seconds * 1_000_000)
    }

    /// Row n was committed at n seconds, and the table has 1,000.
    fn frontier(position: u64, backfill: Option<f64>) -> Frontier {
        let since = (position < 1000).then(|| at(position as i64));
        Frontier {
            id: SectionId(1),
            name: "clicked".into(),
            position: Position(position),
            rows_behind: 1000 - position,
            waiting_since: since,
            oldest_new_row: since.filter(|_| backfill.is_none()),
            backfill,
        }
    }

    fn deriver(section: &str, rows_to_load: u64) -> DeriverReport {
        DeriverReport {
            sections: vec![section.into()],
            rows_to_load,
            ..DeriverReport::default()
        }
    }

    #[test]
    fn a_master_that_has_just_started_knows_how_long_rows_have_waited() {
        let (frontiers, others) = ([frontier(400, None)], [deriver("another", 0)]);
        let status = Filling::default().assess(&frontiers, &others, at(1000));
        let section = &status.unwrap().sections[0];
        assert_eq!(
            (section.lag_seconds, section.stalled_seconds),
            (600.0, 600.0)
        );
        assert!(section.is_unattended());
    }

    #[test]
    fn filling_and_loading_are_progress_and_starting_over_is_not() {
        let mut filling = Filling::default();
        let mut stalled = |position, rows_to_load, now| {
            let derivers = [deriver("clicked", rows_to_load)];
            let status = filling.assess(&[frontier(position, Some(0.1))], &derivers, at(now));
            status.unwrap().sections[0].stalled_seconds
        };
        assert_eq!(stalled(100, 50, 5000), 0.0);
        assert_eq!(stalled(100, 50, 5010), 10.0);
        assert_eq!(stalled(100, 40, 5020), 0.0);
        assert_eq!(stalled(100, 100, 5030), 10.0);
        assert_eq!(stalled(200, 100, 5040), 0.0);
        assert_eq!(stalled(1000, 0, 5050), 0.0);
        assert_eq!(stalled(1000, 0, 9000), 0.0);
    }

    #[test]
    fn a_section_loses_ground_only_if_neither_its_lag_nor_its_backlog_falls() {
        let mut filling = Filling::default();
        let mut is_losing = |lag: i64, rows_behind, now: i64| {
            let frontiers = [Frontier {
                rows_behind,
                oldest_new_row: Some(at(now - lag)),
                ..frontier(0, None)
            }];
            let status = filling.assess(&frontiers, &[deriver("clicked", 0)], at(now));
            status.unwrap().sections[0].losing_ground
        };
        // A backlog is committed all at once, and the deriver works through it.
        assert!(!is_losing(0, 0, 1000));
        assert!(!is_losing(120, 900, 1120));
        assert!(!is_losing(360, 800, 1360));
        assert!(!is_losing(340, 850, 1480));
        // It falls behind. One fill does not undo the verdict, and catching up does.
        assert!(is_losing(400, 900, 1600));
        assert!(is_losing(330, 800, 1601));
        assert!(!is_losing(1, 5, 1602));
    }

    #[test]
    fn shares_are_of_all_derivers_and_null_of_no_rows() {
        let reports = [(30, 3), (10, 7)].map(|(recent_rows, recent_out_of_order)| DeriverReport {
            recent_rows,
            recent_out_of_order,
            ..DeriverReport::default()
        });
        let mut filling = Filling::default();
        let status = filling.assess(&[frontier(1000, None)], &reports, at(1000));
        let status = status.unwrap();
        assert_eq!(status.out_of_order_share, Some(0.25));
        assert_eq!(status.served_differently_share, None);
        assert!(filling.assess(&[], &reports, at(1001)).is_none());
    }
}
