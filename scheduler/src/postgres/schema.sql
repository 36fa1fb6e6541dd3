-- A stored format. The lock is for schedulers that start together.
SELECT pg_advisory_xact_lock(7480);
SET LOCAL client_min_messages = warning;

-- One row. `term` is a key, so that a takeover waits for a fenced write and a renewal does not.
CREATE TABLE IF NOT EXISTS gangway_leader (
    one boolean PRIMARY KEY DEFAULT true CHECK (one),
    term bigint NOT NULL UNIQUE,
    holder text NOT NULL,
    address text NOT NULL,
    expires timestamptz NOT NULL
);
INSERT INTO gangway_leader SELECT true, 0, '', '', '-infinity' WHERE NOT EXISTS (SELECT FROM gangway_leader);

CREATE TABLE IF NOT EXISTS gangway_schedulers (address text PRIMARY KEY, seen timestamptz NOT NULL);
CREATE TABLE IF NOT EXISTS gangway_secrets (name text PRIMARY KEY, value text NOT NULL);

CREATE TABLE IF NOT EXISTS gangway_counters (name text PRIMARY KEY, value bigint NOT NULL);
CREATE TABLE IF NOT EXISTS gangway_jobs (job bigint, commit bigint, entries bytea NOT NULL, PRIMARY KEY (job, commit));
CREATE TABLE IF NOT EXISTS gangway_tapes (job bigint, key bigint, stored bytea NOT NULL, PRIMARY KEY (job, key));
CREATE TABLE IF NOT EXISTS gangway_executors (id bigint PRIMARY KEY, stored bytea NOT NULL);
CREATE TABLE IF NOT EXISTS gangway_reports (id bigint PRIMARY KEY, applied bigint NOT NULL);
CREATE TABLE IF NOT EXISTS gangway_launches (name text PRIMARY KEY, stored bytea NOT NULL);

-- Output and uploads. A file is at `uri`, or else in pieces. `bytes` is set once it is whole.
CREATE TABLE IF NOT EXISTS gangway_files (
    name text PRIMARY KEY,
    bytes bigint,
    uri text,
    touched timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE IF NOT EXISTS gangway_pieces (name text, start bigint, data bytea NOT NULL, PRIMARY KEY (name, start));

-- What each `start` of a command pool has printed, which its `stop` needs on whichever scheduler leads by then.
CREATE TABLE IF NOT EXISTS gangway_receipts (launch text PRIMARY KEY, printed bytea NOT NULL);
