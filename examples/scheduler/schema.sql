-- This is a stored format: rows outlive the program that wrote them. A change
-- needs a new number in the comment, and a migration in table.go.
CREATE TABLE scheduled_events (
    -- The request. Its timestamp tells it from a record at the same offset of a
    -- topic that was recreated.
    source_topic     text    NOT NULL,
    source_partition integer NOT NULL,
    source_offset    bigint  NOT NULL,
    source_millis    bigint  NOT NULL,

    -- The event. A null key or value is not the same as an empty one.
    due_at        timestamptz NOT NULL,
    topic         text        NOT NULL,
    key           bytea,
    value         bytea,
    header_names  bytea[]     NOT NULL,
    header_values bytea[]     NOT NULL,

    -- Its delivery. try_at is due_at, and later after a failure.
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
