-- The record. Every other table can be emptied and rebuilt from it.
CREATE TABLE placet.events (
    index   bigint PRIMARY KEY,
    stream  text COLLATE "C" NOT NULL,
    version integer NOT NULL,
    type    text COLLATE "C" NOT NULL,
    command text COLLATE "C",  -- set on the first event of each command
    body    bytea NOT NULL,    -- canonical bytes, which jsonb would alter
    seal    bytea,             -- a MAC of the body, by which a home knows its own appends
    UNIQUE (stream, version)
);
CREATE UNIQUE INDEX events_by_command ON placet.events (command) WHERE command IS NOT NULL;

-- One row. Its lock puts appends in order, so readers see no gap and no late arrival.
CREATE TABLE placet.head (
    single    boolean PRIMARY KEY DEFAULT true CHECK (single),
    ledger_id text NOT NULL,
    size      bigint NOT NULL
);
INSERT INTO placet.head (ledger_id, size)
VALUES (left(replace(gen_random_uuid()::text, '-', ''), 12), 0);

-- The application role lacks these rights. The trigger also stops the owner's accidents.
CREATE FUNCTION placet.refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE insufficient_privilege USING MESSAGE = 'events are immutable';
END $$;
CREATE TRIGGER events_are_immutable BEFORE UPDATE OR DELETE OR TRUNCATE ON placet.events
FOR EACH STATEMENT EXECUTE FUNCTION placet.refuse_change();

-- Projection: one row for each stream that is listed.
CREATE TABLE placet.summaries (
    stream text COLLATE "C" PRIMARY KEY,
    kind   text COLLATE "C" NOT NULL,
    opened bigint NOT NULL,  -- the index of its first event
    status text COLLATE "C" NOT NULL,
    owner  text COLLATE "C",
    parent text COLLATE "C",
    due_at timestamptz,
    body   bytea NOT NULL
);
CREATE INDEX summaries_in_order ON placet.summaries (kind, opened);
CREATE INDEX summaries_by_status ON placet.summaries (kind, status, opened);
CREATE INDEX summaries_by_owner ON placet.summaries (owner, opened) WHERE owner IS NOT NULL;
CREATE INDEX summaries_by_parent ON placet.summaries (parent, opened) WHERE parent IS NOT NULL;
CREATE INDEX summaries_due ON placet.summaries (due_at) WHERE due_at IS NOT NULL;

-- Projection: exact balances, as reduced fractions.
CREATE TABLE placet.balances (
    account     text COLLATE "C" PRIMARY KEY,
    numerator   numeric NOT NULL,
    denominator numeric NOT NULL
) WITH (fillfactor = 50);
