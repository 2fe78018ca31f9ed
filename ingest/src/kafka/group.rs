//! Turns what the consumer group assigns into a compactor's [`Share`].
//!
//! The group only divides the work. So a compactor that it has not answered yet reads everything if
//! nobody else is reading, and a lone compactor never waits for a rebalance.

use std::time::Duration;

use headrace_table::Table;
use headrace_table::stages::Stages;
use tokio::sync::watch;

use super::member::{Assignment, Member};
use super::{shard_partition, source_name, spread};
use crate::error::Result;
use crate::pulse::Pulse;
use crate::source::Share;
use crate::{JoinConfig, KafkaConfig};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A compactor that has missed a report or two is not waited for. A mistake only costs a conflict.
const READER_SILENCE: Duration = Duration::from_millis(2_500);
/// A compactor that has been stuck this much longer than its commit interval hands its partitions
/// to the others. Kafka would not notice, since the member's own thread is well.
const STUCK_TIME: Duration = Duration::from_secs(60);

pub(crate) struct Group {
    member: Member,
    table: Table,
    config: KafkaConfig,
    join: Option<JoinConfig>,
    patience: Duration,
}

impl Group {
    pub fn join(
        table: &Table,
        config: &KafkaConfig,
        join: Option<&JoinConfig>,
        commit_interval: Duration,
    ) -> Result<Self> {
        let topics = config.topics().map(String::from).collect();
        Ok(Self {
            member: Member::join(config, table.id(), topics)?,
            table: table.clone(),
            config: config.clone(),
            join: join.cloned(),
            patience: STUCK_TIME.saturating_add(commit_interval),
        })
    }

    /// Keeps `shares` up to date for the compactor `id`. Ends only with an error.
    pub async fn follow(
        &mut self,
        id: &str,
        pulse: &Pulse,
        shares: &watch::Sender<Share>,
    ) -> Result<()> {
        let mut is_settled = false;
        loop {
            self.member.want_work(pulse.silence() < self.patience);
            let assignment = {
                let latest = self.member.assignment.borrow_and_update();
                is_settled &= !latest.has_changed();
                latest.clone()
            };
            let share = match assignment {
                _ if is_settled => None,
                None => self.is_alone(id).await.then_some(Share::All),
                Some(assignment) => match self.share_of(assignment).await {
                    Err(error) if error.is_retryable() => None,
                    share => Some(share?),
                },
            };
            if let Some(share) = share {
                is_settled = true;
                if *shares.borrow() != share {
                    tracing::info!("this compactor now reads {share}");
                    shares.send_replace(share);
                }
            }
            let mut news = self.member.assignment.clone();
            if let Ok(Err(_thread_died)) =
                tokio::time::timeout(CHECK_INTERVAL, news.changed()).await
            {
                tokio::time::sleep(CHECK_INTERVAL).await;
            }
        }
    }

    pub async fn leave(self) {
        self.member.leave().await;
    }

    async fn is_alone(&self, id: &str) -> bool {
        let stages = Stages::read(&self.table).await;
        let lately = self.table.now().saturating_sub(READER_SILENCE);
        !stages.is_ok_and(|stages| stages.has_other_reader(id, lately))
    }

    async fn share_of(&self, assignment: Assignment) -> Result<Share> {
        let Assignment {
            sources,
            partitions,
        } = assignment;
        if sources.is_empty() {
            return Ok(Share::NONE);
        }
        if sources.len() as u32 >= partitions.values().sum() {
            return Ok(Share::All);
        }
        let Some(join) = &self.join else {
            let shards = Vec::new();
            return Ok(Share::Part { sources, shards });
        };
        // Others' topics are not split by the join's key, so one compactor must see them all.
        if !self.config.sources.is_empty() {
            let mut existing = partitions.iter().filter(|&(_, &count)| count > 0);
            let leads =
                (existing.next()).is_some_and(|(t, _)| sources.contains(&source_name(t, 0)));
            return Ok(if leads { Share::All } else { Share::NONE });
        }
        let topic = &self.config.topic;
        let available = partitions.get(topic).copied().unwrap_or(0);
        let spread = spread(&self.table, topic, available).await?;
        let is_here =
            |&shard: &u16| sources.contains(&source_name(topic, shard_partition(shard, spread)));
        let shards = (0..join.shards.get().into()).filter(is_here).collect();
        Ok(Share::Part { sources, shards })
    }
}
