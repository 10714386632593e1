-- The syncs in each second of each trace, busiest first. Seconds count from the trace's start.
SELECT host, trace, CAST(floor(start_ns / 1000000000) AS BIGINT) AS second, count(*) AS syncs
FROM operations
WHERE layer IN ('call', 'aio', 'io_uring') AND class = 'sync'
GROUP BY host, trace, CAST(floor(start_ns / 1000000000) AS BIGINT)
ORDER BY syncs DESC, host, trace, second
