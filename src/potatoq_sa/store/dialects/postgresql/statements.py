"""The statements that every job passes through. Each is one round trip, whatever the batch size.

Lists travel as one text parameter, which every driver sends alike and quickly.
"""

from sqlalchemy import TextClause, text

from potatoq_sa.store.dialects.portable import COPIED_TO_HISTORY
from potatoq_sa.store.dialects.postgresql.direct import Statement
from potatoq_sa.store.dialects.postgresql.inserting import COLUMNS

# NOTIFY holds a global lock through COMMIT, so only one transaction at a time notifies for a queue.
# Workers find the others' jobs by polling again soon after.
_WAKE = """
SELECT pg_notify(:channel, stream)
FROM json_to_recordset(CAST(CAST(:wakes AS text) AS json)) AS wakes(key bigint, stream text)
WHERE pg_try_advisory_xact_lock(key)
"""

_SPLIT = ", ".join(
    f"unnest(CAST(string_to_array(columns[{place}], CAST(:cell AS text), '') AS {kind}[])) AS {name}"
    for place, (name, kind) in enumerate(COLUMNS.items(), 1)
)

# OFFSET keeps the planner from splitting the whole text again for each column.
_INSERT = f"""
INSERT INTO {{jobs}} (app, queue, task, route, priority, id, payload, state, meta, workflow, after_id,
                      pending, lane, concurrency_key, order_key, unique_key, run_at, expires_at)
SELECT coalesce(app, ''), coalesce(queue, ''), coalesce(task, ''), route, priority, coalesce(id, ''),
       coalesce(payload, ''), coalesce(state, 'ready'), meta, workflow, after_id, pending,
       lane, concurrency_key, order_key, unique_key,
       greatest(due_at, statement_timestamp() + make_interval(secs => coalesce(due_in, 0))),
       coalesce(expiry_at, statement_timestamp() + make_interval(secs => expiry_in))
FROM (SELECT {_SPLIT}
      FROM (SELECT string_to_array(CAST(:rows AS text), CAST(:column AS text)) AS columns OFFSET 0) AS given
) AS new
"""

_STREAM = "app, queue, task, route, priority"

_INSERT_BARE = f"""
INSERT INTO {{jobs}} ({_STREAM}, id, payload) VALUES (:app, :queue, :task, :route, :priority, :id, :payload)
RETURNING CASE WHEN pg_try_advisory_xact_lock(:key) THEN pg_notify(:channel, :notice) END
"""

# Python has no 'infinity', which people write to put a job off for good.
_HEADS = f"""
WITH RECURSIVE heads AS (
    SELECT first.* FROM json_array_elements_text(CAST(CAST(:apps AS text) AS json)) AS apps(name), LATERAL (
        SELECT {_STREAM}, run_at, seq FROM {{jobs}} WHERE state = 'ready' AND app = apps.name
        ORDER BY {_STREAM}, run_at, seq LIMIT 1) AS first
    UNION ALL
    SELECT next.* FROM heads, LATERAL (
        SELECT {_STREAM}, run_at, seq FROM {{jobs}} WHERE state = 'ready' AND app = heads.app
        AND (queue, task, route, priority) > (heads.queue, heads.task, heads.route, heads.priority)
        ORDER BY {_STREAM}, run_at, seq LIMIT 1) AS next)
SELECT {_STREAM}, due, seq, date_part('epoch', due - statement_timestamp())
FROM heads, least(run_at, '9000-01-01') AS due
"""

# ARRAY(...) is evaluated once. A join could run the LIMIT again and claim more than was asked for.
_CLAIM = f"""
WITH claimed AS (
    UPDATE {{jobs}}
    SET state = 'running', worker = :worker, claim = :claim, started_at = statement_timestamp()
    WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM (
            SELECT due.ctid, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before
            FROM json_to_recordset(CAST(CAST(:orders AS text) AS json)) AS orders(
                app text, queue text, task text, route smallint, priority smallint,
                size integer, run_at timestamptz, seq bigint), LATERAL (
                SELECT ctid, octet_length(payload) + coalesce(octet_length(input), 0) AS bytes FROM {{jobs}}
                WHERE state = 'ready'
                AND ({_STREAM}) = (orders.app, orders.queue, orders.task, orders.route, orders.priority)
                AND (run_at, seq) >= (orders.run_at, orders.seq) AND run_at <= statement_timestamp()
                ORDER BY run_at, seq LIMIT orders.size FOR UPDATE SKIP LOCKED) AS due) AS weighed
        WHERE bytes_before < :room))
    RETURNING {_STREAM}, run_at, seq, id, payload, retries, crashes, losses, meta, input,
              coalesce(expires_at < statement_timestamp(), false) AS expired)
SELECT {_STREAM}, max(run_at), CASE WHEN min(run_at) = max(run_at) THEN max(seq) ELSE 0 END,
       sum(octet_length(payload) + coalesce(octet_length(input), 0)),
       array_agg(payload), CAST(json_build_array(
           array_agg(seq), array_agg(id),
           json_agg(json_build_array(seq, retries, crashes, losses, meta, input, expired))
           FILTER (WHERE retries + crashes + losses > 0 OR meta IS NOT NULL OR input IS NOT NULL OR expired)
       ) AS text)
FROM claimed GROUP BY {_STREAM}
"""

_IN_STREAM = f"""
state = 'ready' AND ({_STREAM}) = (:app, :queue, :task, :route, :priority) AND run_at <= statement_timestamp()
"""

_LANES = f"""
WITH RECURSIVE lanes(name) AS (
    SELECT CAST(:after AS text) COLLATE "C"
    UNION ALL
    SELECT (SELECT lane FROM {{jobs}} WHERE {_IN_STREAM} AND lane > name ORDER BY lane LIMIT 1)
    FROM lanes WHERE name IS NOT NULL)
SELECT name FROM lanes WHERE name > :after LIMIT :limit
"""

_LANE_FRONTS = f"""
SELECT fronts.* FROM json_each_text(CAST(CAST(:sizes AS text) AS json)) AS sizes, LATERAL (
    SELECT {_STREAM}, seq, id, payload, claim, retries, crashes, losses, meta, input,
           expires_at < statement_timestamp(), lane, concurrency_key, order_key, unique_key
    FROM {{jobs}} WHERE {_IN_STREAM} AND lane BETWEEN sizes.key AND sizes.key
    ORDER BY lane, run_at, seq LIMIT CAST(sizes.value AS integer) FOR UPDATE SKIP LOCKED) AS fronts
"""

_SEQS = "CAST((SELECT CAST(CAST(:seqs AS text) AS bigint[])) AS bigint[])"

# `width_bucket` finds a row's place in the sorted `seqs`, and so the claim that it must still be under.
_DELETE = f"""
DELETE FROM {{jobs}} WHERE seq = ANY({_SEQS})
AND coalesce(claim, 0) = (SELECT CAST(CAST(:claims AS text) AS bigint[]))[width_bucket(seq, {_SEQS})]
"""

_KEPT = ", ".join(name for name in COPIED_TO_HISTORY if name != "result")
_LEFT = "SELECT CAST(to_json(array_agg(seq)) AS text) FROM gone"

_ARCHIVE = f"""
WITH gone AS ({_DELETE} RETURNING result, {_KEPT}), archived AS (
    INSERT INTO {{history}} (finished_at, state, result, {_KEPT})
    SELECT statement_timestamp(), :ending,
           coalesce((SELECT CAST(CAST(:results AS text) AS jsonb)) ->> CAST(seq AS text), result), {_KEPT}
    FROM gone)
{_LEFT}
"""


class Statements:
    def __init__(self, quoted_schema: str) -> None:
        def compiled(template: str) -> TextClause:
            schema = quoted_schema.replace(":", r"\:")
            return text(template.format(jobs=f"{schema}.potatoq_jobs", history=f"{schema}.potatoq_history"))

        self.wake = Statement(compiled(_WAKE))
        self.insert = Statement(compiled(f"WITH inserted AS ({_INSERT}) {_WAKE}"))
        self.insert_bare = Statement(compiled(_INSERT_BARE))
        self.copy_bare = f"COPY {quoted_schema}.potatoq_jobs ({_STREAM}, id, payload) FROM STDIN".encode()
        self.heads = Statement(compiled(_HEADS))
        self.claim = Statement(compiled(_CLAIM))
        self.lanes = compiled(_LANES)
        self.lane_fronts = compiled(_LANE_FRONTS)
        self.archive = Statement(compiled(_ARCHIVE))
        self.delete = Statement(compiled(f"WITH gone AS ({_DELETE} RETURNING seq) {_LEFT}"))
