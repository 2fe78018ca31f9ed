//! Two facts that librdkafka knows and the `rdkafka` crate does not pass on: a record's leader
//! epoch, and a topic's id. All of this crate's unsafe code is here.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr::null_mut;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;

/// The epoch of the leader that first stored the record, or -1 if the broker does not say.
pub(super) fn leader_epoch(record: &BorrowedMessage<'_>) -> i32 {
    // SAFETY: the pointer is to a fetched record, which lives as long as `record`.
    unsafe { c::rd_kafka_message_leader_epoch(record.ptr()) }
}

/// Asks `broker`, or any, and blocks. The id is zero on brokers older than Kafka 2.8.
pub(super) fn topic_id<Context: ClientContext>(
    client: &Client<Context>,
    topic: &str,
    broker: Option<i32>,
    timeout: Duration,
) -> KafkaResult<u128> {
    const DESCRIBE: c::rd_kafka_admin_op_t =
        c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
    let (client, name) = (client.native_ptr(), CString::new(topic)?);
    let millis = i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX);

    // SAFETY: the client is borrowed until all that is made from it here has been destroyed, and
    // each object is given the function that destroys its type. The collection copies the one
    // name. librdkafka writes no error text into a buffer of size zero.
    let (queue, options, topics) = unsafe {
        let queue = Owned::new(c::rd_kafka_queue_new(client), c::rd_kafka_queue_destroy)?;
        let options = c::rd_kafka_AdminOptions_new(client, DESCRIBE);
        let options = Owned::new(options, c::rd_kafka_AdminOptions_destroy)?;
        check(c::rd_kafka_AdminOptions_set_request_timeout(
            options.pointer,
            millis,
            null_mut(),
            0,
        ))?;
        if let Some(broker) = broker {
            check(c::rd_kafka_AdminOptions_set_broker(
                options.pointer,
                broker,
                null_mut(),
                0,
            ))?;
        }
        let topics = c::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        let topics = Owned::new(topics, c::rd_kafka_TopicCollection_destroy)?;
        (queue, options, topics)
    };

    // SAFETY: all four pointers are live. The request copies its arguments and keeps its own
    // reference to the queue, so a reply that comes after we have gone is only discarded.
    let reply = unsafe {
        c::rd_kafka_DescribeTopics(client, topics.pointer, options.pointer, queue.pointer);
        let reply = c::rd_kafka_queue_poll(queue.pointer, millis.saturating_mul(2));
        Owned::new(reply, c::rd_kafka_event_destroy)?
    };

    // SAFETY: every pointer here is into `reply`, which outlives the block, and is read only after
    // it has been checked for null, or its array for length.
    unsafe {
        check(c::rd_kafka_event_error(reply.pointer))?;
        let result = present(c::rd_kafka_event_DescribeTopics_result(reply.pointer))?;
        let mut count = 0;
        let descriptions = c::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
        if count != 1 {
            return Err(KafkaError::NoMessageReceived);
        }
        let description = present(*descriptions)?;
        let error = c::rd_kafka_TopicDescription_error(description);
        if !error.is_null() {
            check(c::rd_kafka_error_code(error))?;
        }
        let id = present(c::rd_kafka_TopicDescription_topic_id(description))?;
        let high = c::rd_kafka_Uuid_most_significant_bits(id) as u64;
        let low = c::rd_kafka_Uuid_least_significant_bits(id) as u64;
        Ok(u128::from(high) << 64 | u128::from(low))
    }
}

fn check(code: RDKafkaRespErr) -> KafkaResult<()> {
    match code {
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
        code => Err(KafkaError::MetadataFetch(code.into())),
    }
}

fn present<T>(pointer: *const T) -> KafkaResult<*const T> {
    match pointer.is_null() {
        true => Err(KafkaError::NoMessageReceived),
        false => Ok(pointer),
    }
}

/// An object of librdkafka's, destroyed when this is dropped.
struct Owned<T> {
    pointer: *mut T,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    ///
    /// `pointer` must be null, or an object that nothing else will destroy and `destroy` can.
    unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> KafkaResult<Self> {
        present(pointer)?;
        Ok(Self { pointer, destroy })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` requires it, and this runs once.
        unsafe { (self.destroy)(self.pointer) }
    }
}
