//! Makes sure that what a reader fetches continues what the table has read.

use std::sync::Arc;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::{SURVEY_RETRIES, TopicReader};
use crate::error::{Cut, Gap, PipelineError, Result};
use crate::kafka::Prober;
use crate::kafka::history::Landmark;

impl TopicReader {
    /// Returns the record's source, if the record is new.
    pub(super) async fn take(&mut self, number: i32, record: Landmark) -> Result<Option<Arc<str>>> {
        self.settle_doubt(number, record.offset).await?;
        let Some(partition) = self.partitions.get_mut(&number) else {
            return Ok(None);
        };
        match partition.take(record) {
            Ok(is_new) => Ok(is_new.then(|| Arc::clone(&partition.source))),
            // A closer look can say whether the topic was recreated, or where it was cut.
            Err(gap) => match self.look_for_gap(&[number]).await {
                Err(better @ PipelineError::Gap(_)) => Err(better),
                _ => Err(gap.into()),
            },
        }
    }

    pub(super) async fn settle_doubt(&mut self, number: i32, reached: u64) -> Result<()> {
        let partition = self.partitions.get_mut(&number);
        if partition.is_some_and(|partition| partition.take_doubt(reached)) {
            self.look_for_gap(&[number]).await?;
        }
        Ok(())
    }

    /// Passes over errors that librdkafka will retry.
    pub(super) async fn judge(&mut self, error: KafkaError) -> Result<()> {
        use RDKafkaErrorCode::{AutoOffsetReset, LogTruncation, OffsetOutOfRange};
        match error {
            KafkaError::MessageConsumption(AutoOffsetReset | OffsetOutOfRange | LogTruncation)
            | KafkaError::MessageConsumptionFatal(_) => {
                // The error does not say which partition it is about.
                let numbers = Vec::from_iter(self.partitions.keys().copied());
                self.look_for_gap(&numbers).await?;
                Err(self.unavailable(error))
            }
            other => {
                self.consumer.context().warn(other);
                Ok(())
            }
        }
    }

    /// Succeeds only if these partitions still hold all that was read, and all that is to be read.
    async fn look_for_gap(&mut self, numbers: &[i32]) -> Result<()> {
        let survey = self.surveyor.survey_available().await?;
        self.check_same_topic(survey.topic_id.as_deref())?;
        let prober = Prober::new(&self.config, &self.reading.topic)?;
        let mut extents = survey.extents;
        extents.retain(|extent| numbers.contains(&extent.partition));
        for extent in &extents {
            let partition = &self.partitions[&extent.partition];
            partition.check_held_by(extent)?;
            if let Some(offset) = prober.truncation(extent, &partition.history).await? {
                return Err(partition.truncated(Cut::At(offset)).into());
            }
        }
        match extents.len() == numbers.len() {
            true => Ok(()),
            false => Err(self.unavailable("a partition has no leader that answers")),
        }
    }

    /// librdkafka reads on in a recreated topic without a word. Had the table taken its records
    /// for the old topic's, `--accept-gap` would add them a second time.
    pub(super) async fn check_fetched_from_same_topic(&mut self, leader: i32) -> Result<()> {
        if !self.reading.is_known_by_offset {
            return Ok(());
        }
        // The broker that served the records is up, and knows their topic.
        let mut broker = Some(leader);
        let (surveyor, reporter) = (&self.surveyor, self.consumer.context());
        let asking = SURVEY_RETRIES.retry(|| surveyor.topic_id(broker.take()));
        let id = asking.notify(|error, _| reporter.warn(error)).await?;
        Ok(self.check_same_topic(id.as_deref())?)
    }

    pub(super) fn check_same_topic(&self, id: Option<&str>) -> Result<(), Gap> {
        let being_read = self.partitions.values().map(|partition| &partition.history);
        let mut histories = self.stored.values().chain(being_read);
        let Some(old) = histories.find(|history| history.is_of_another_topic(id)) else {
            return Ok(());
        };
        Err(Gap::TopicRecreated {
            topic: self.reading.topic.clone(),
            id: id.unwrap_or_default().into(),
            old_id: old.topic_id.clone().unwrap_or_default(),
        })
    }

    fn unavailable(&self, cause: impl std::fmt::Display) -> PipelineError {
        let topic = &self.reading.topic;
        PipelineError::Unavailable(format!("cannot read on in topic {topic:?}: {cause}"))
    }
}
