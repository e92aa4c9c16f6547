-- The graph and its change log. docs/storage.md explains each table.
-- `bucket` bounds a partition: it is the sum of the named column's bytes, modulo 16.

CREATE TABLE IF NOT EXISTS identity (
    singleton int PRIMARY KEY,
    store_id bigint,
    hash_seed bigint
);

-- The latest version of each record, tombstones included. Bucketed by rkey.
CREATE TABLE IF NOT EXISTS records (
    author text,
    bucket tinyint,
    collection text,
    rkey text,
    rev text,
    seen bigint,
    deleted boolean,
    subject text,
    list text,
    flags tinyint,
    PRIMARY KEY ((author, bucket), collection, rkey)
);

-- Blocks, mutes and list memberships, a row for each record. Bucketed by target.
CREATE TABLE IF NOT EXISTS edges (
    kind text,
    source text,
    bucket tinyint,
    target text,
    rkey text,
    scope tinyint,
    PRIMARY KEY ((kind, source, bucket), target, rkey)
);

-- Direct blocks again, from the blocked account's side. Bucketed by source.
CREATE TABLE IF NOT EXISTS blockers (
    target text,
    bucket tinyint,
    source text,
    rkey text,
    PRIMARY KEY ((target, bucket), source, rkey)
);

-- Subscriptions to lists, and the moderation lists that each account owns.
CREATE TABLE IF NOT EXISTS list_links (
    source text,
    kind text,
    target text,
    rkey text,
    PRIMARY KEY (source, kind, target, rkey)
);

CREATE TABLE IF NOT EXISTS accounts (
    did text PRIMARY KEY,
    status text,
    status_time bigint,
    erased_before bigint,
    floor text
);

-- Resyncs whose replacement records are still awaited.
CREATE TABLE IF NOT EXISTS resyncs (
    did text,
    rev text,
    resync text,
    PRIMARY KEY (did, rev)
);

-- Cursors, gaps and coverage, as JSON.
CREATE TABLE IF NOT EXISTS notes (
    singleton int,
    name text,
    note text,
    PRIMARY KEY (singleton, name)
);

-- Written only with IF NOT EXISTS, and never with a TTL: an expired slot would take a second entry.
CREATE TABLE IF NOT EXISTS log (
    page bigint,
    position bigint,
    entry blob,
    PRIMARY KEY (page, position)
);

-- The last entry applied to the tables above, and the first one not yet trimmed.
CREATE TABLE IF NOT EXISTS log_head (
    singleton int PRIMARY KEY,
    position bigint,
    id bigint,
    written bigint,
    start bigint
);

CREATE TABLE IF NOT EXISTS lease (
    singleton int PRIMARY KEY,
    holder bigint,
    address text
);
