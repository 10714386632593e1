-- The files that moved the most bytes, across all hosts and traces.
-- A copy reads from path and writes to path2. Page faults are left out, as in `iotape stats`.
WITH transfers AS (
    SELECT path, kind, 1 AS is_read, bytes_read AS bytes, layer
    FROM operations WHERE bytes_read IS NOT NULL
    UNION ALL
    SELECT coalesce(path2, path), coalesce(kind2, kind), 0, bytes_written, layer
    FROM operations WHERE bytes_written IS NOT NULL
), totals AS (
    SELECT path, sum(is_read * bytes) AS bytes_read, sum((1 - is_read) * bytes) AS bytes_written
    FROM transfers
    WHERE layer IN ('call', 'aio', 'io_uring') AND kind IN ('file', 'block-device')
    GROUP BY path
)
SELECT * FROM totals
WHERE bytes_read + bytes_written > 0
ORDER BY bytes_read + bytes_written DESC, path
LIMIT 100
