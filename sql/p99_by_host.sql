-- The 99th percentile of each call's time on storage, by host.
-- It is the nearest rank, spelled out because the engines' own functions differ.
WITH ranked AS (
    SELECT host, op, duration_ns,
           row_number() OVER (PARTITION BY host, op ORDER BY duration_ns) AS place,
           count(*) OVER (PARTITION BY host, op) AS calls
    FROM operations
    WHERE layer IN ('call', 'aio', 'io_uring') AND class <> 'other'
      AND kind IN ('file', 'directory', 'block-device') AND duration_ns IS NOT NULL
)
SELECT host, op, calls, min(duration_ns) AS p99_ns
FROM ranked
WHERE place * 100 >= calls * 99
GROUP BY host, op, calls
ORDER BY p99_ns DESC, host, op
