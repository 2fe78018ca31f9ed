//! A stand-in for the consumer group. Its two members hear of each rebalance at different times or
//! not at all, so a partition may have two readers, or none.

use std::sync::Arc;

use tokio::sync::watch;

use super::faults::Dice;
use super::upstream::PARTITIONS;
use crate::JoinConfig;
use crate::source::Share;

pub struct Group {
    /// Otherwise a member has every partition or none.
    pub splits: bool,
    members: [watch::Sender<Share>; 2],
    shards: u16,
    dice: Arc<Dice>,
}

impl Group {
    pub fn new(dice: &Arc<Dice>, join: Option<&JoinConfig>) -> Self {
        Self {
            splits: dice.roll(0..3) > 0,
            members: [0, 1].map(|_| watch::Sender::new(Share::All)),
            shards: join.map_or(0, |join| join.shards.get().into()),
            dice: Arc::clone(dice),
        }
    }

    pub fn members(&self) -> [watch::Receiver<Share>; 2] {
        self.members.each_ref().map(watch::Sender::subscribe)
    }

    /// The last rebalance, once the faults have stopped, reaches both.
    pub async fn keep_rebalancing(&self) {
        let mut is_last = false;
        while !is_last {
            self.dice.pause(200..4_000).await;
            is_last = !self.dice.fault(1);
            let shares = match self.dice.roll(0..if self.splits { 5 } else { 2 }) {
                0 => [Share::All, Share::All],
                1 => [Share::All, Share::NONE],
                2 => [self.partition(1), self.partition(0)],
                _ => [self.partition(0), self.partition(1)],
            };
            for (member, share) in self.members.iter().zip(shares) {
                if (is_last || !self.dice.fault(5)) && *member.borrow() != share {
                    member.send_replace(share);
                }
                self.dice.pause(0..400).await;
            }
        }
        std::future::pending().await
    }

    fn partition(&self, partition: usize) -> Share {
        let is_here = |&shard: &u16| usize::from(shard) % PARTITIONS == partition;
        Share::Part {
            sources: [partition.to_string()].into(),
            shards: (0..self.shards).filter(is_here).collect(),
        }
    }
}
