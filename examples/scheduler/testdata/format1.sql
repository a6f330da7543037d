-- A table as format 1 stored it. Never edit this file: every later release must open it.
CREATE TABLE scheduled_events (
    source_topic     text    NOT NULL,
    source_partition integer NOT NULL,
    source_offset    bigint  NOT NULL,
    source_millis    bigint  NOT NULL,
    due_at        timestamptz NOT NULL,
    topic         text        NOT NULL,
    key           bytea,
    value         bytea,
    header_names  bytea[]     NOT NULL,
    header_values bytea[]     NOT NULL,
    try_at     timestamptz NOT NULL,
    failures   integer     NOT NULL DEFAULT 0,
    last_error text,
    sent_at    timestamptz,
    PRIMARY KEY (source_topic, source_partition, source_offset, source_millis),
    CHECK (try_at >= due_at),
    CHECK (cardinality(header_names) = cardinality(header_values))
);
CREATE INDEX scheduled_events_unsent ON scheduled_events (try_at) WHERE sent_at IS NULL;
CREATE INDEX scheduled_events_sent ON scheduled_events (sent_at) WHERE sent_at IS NOT NULL;
COMMENT ON TABLE scheduled_events IS 'sluice scheduler, format 1';

INSERT INTO scheduled_events VALUES
    ('requests', 2, 40, 1700000000000, '2024-01-01T00:00:00Z', 'reminders', '\x6b', NULL, '{"\\x61"}', '{"\\x00ff"}', '2024-01-01T00:00:05Z', 2, 'timed out', NULL),
    ('requests', 2, 41, 1700000000001, '2024-01-01T00:00:00Z', 'reminders', NULL, '\x01', '{}', '{}', '2024-01-01T00:00:00Z', 0, NULL, now() - interval '7 days'),
    ('requests', 2, 42, 1700000000002, '2024-01-01T00:00:00Z', 'reminders', NULL, '\x02', '{}', '{}', '2024-01-01T00:00:00Z', 0, NULL, now() - interval '9 days'),
    ('requests', 2, 43, 1700000000003, '9000-01-01T00:00:00Z', 'reminders', NULL, '\x03', '{}', '{}', '9000-01-01T00:00:00Z', 0, NULL, NULL);
