"""Creates topics on the real broker and writes to them, as other programs would."""

import json

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic

from testbed.process import wait_for


def create_topic(brokers, topic, partitions=1):
    admin = AdminClient({"bootstrap.servers": brokers})
    admin.create_topics([NewTopic(topic, partitions)])[topic].result(60)
    wait_until_listed(admin, topic, partitions)


def grow_topic(brokers, topic, partitions):
    admin = AdminClient({"bootstrap.servers": brokers})
    admin.create_partitions([NewPartitions(topic, partitions)])[topic].result(60)
    wait_until_listed(admin, topic, partitions)


def delete_topic(brokers, topic):
    admin = AdminClient({"bootstrap.servers": brokers})
    admin.delete_topics([topic])[topic].result(60)
    wait_until_listed(admin, topic, 0)


def topic_settings(brokers, topic):
    admin = AdminClient({"bootstrap.servers": brokers})
    (described,) = admin.describe_configs([ConfigResource("topic", topic)]).values()
    return described.result(60)


def wait_until_listed(admin, topic, partitions):
    """The controller confirms a change before the broker knows of it."""

    def listed():
        known = admin.list_topics(topic, timeout=60).topics[topic].partitions.values()
        return sum(partition.leader >= 0 for partition in known) == partitions

    wait_for(listed, f"the broker to list {partitions} partitions of {topic}")


def produce(brokers, topic, values, keys=None, **placement):
    """Returns once the broker has stored every value, in order."""
    producer = Producer({"bootstrap.servers": brokers, "max.in.flight": 1})
    errors = []
    for value, key in zip(values, keys or [None] * len(values), strict=True):
        producer.produce(
            topic, value, key, on_delivery=lambda error, _: errors.append(error), **placement
        )
    # A flush also ends when a record has been refused, so only the reports tell.
    producer.flush(60)
    assert errors == [None] * len(values)


def produce_ids(brokers, topic, ids, **placement):
    produce(brokers, topic, [json.dumps({"id": id}) for id in ids], **placement)
