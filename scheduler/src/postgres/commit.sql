-- One statement, so that a leader which freezes holds no lock. A leader that has been replaced finds no fence.
WITH fence AS (SELECT FROM gangway_leader WHERE term = $1 FOR KEY SHARE),
counters AS (
    INSERT INTO gangway_counters SELECT given.* FROM fence, unnest($2::text[], $3::bigint[]) AS given
    ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE gangway_counters.value <> excluded.value
),
entries AS (
    INSERT INTO gangway_jobs SELECT given.* FROM fence, unnest($4::bigint[], $5::bigint[], $6::bytea[]) AS given
),
removed_jobs AS (DELETE FROM gangway_jobs USING fence WHERE job = ANY ($7::bigint[])),
executors AS (
    INSERT INTO gangway_executors SELECT given.* FROM fence, unnest($8::bigint[], $9::bytea[]) AS given
    ON CONFLICT (id) DO UPDATE SET stored = excluded.stored
),
removed_executors AS (DELETE FROM gangway_executors USING fence WHERE id = ANY ($10::bigint[])),
removed_reports AS (DELETE FROM gangway_reports USING fence WHERE id = ANY ($10::bigint[])),
reports AS (
    INSERT INTO gangway_reports SELECT given.* FROM fence, unnest($11::bigint[], $12::bigint[]) AS given
    ON CONFLICT (id) DO UPDATE SET applied = excluded.applied
),
launches AS (
    INSERT INTO gangway_launches SELECT given.* FROM fence, unnest($13::text[], $14::bytea[]) AS given
    ON CONFLICT (name) DO UPDATE SET stored = excluded.stored
),
removed_launches AS (DELETE FROM gangway_launches USING fence WHERE name = ANY ($15::text[])),
files AS (
    INSERT INTO gangway_files (name) SELECT DISTINCT name FROM fence, unnest($16::text[]) AS name
    ON CONFLICT DO NOTHING
),
pieces AS (
    INSERT INTO gangway_pieces SELECT given.* FROM fence, unnest($16::text[], $17::bigint[], $18::bytea[]) AS given
),
tapes AS (
    INSERT INTO gangway_tapes SELECT given.* FROM fence, unnest($19::bigint[], $20::bigint[], $21::bytea[]) AS given
    ON CONFLICT (job, key) DO UPDATE SET stored = excluded.stored
),
removed_rows AS (
    DELETE FROM gangway_tapes AS tapes USING fence, unnest($22::bigint[], $23::bigint[]) AS given (job, key)
    WHERE (tapes.job, tapes.key) = (given.job, given.key)
),
removed_tapes AS (DELETE FROM gangway_tapes USING fence WHERE job = ANY ($7::bigint[]))
SELECT FROM fence
