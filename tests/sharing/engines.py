"""Read iotape's exports with the engines that they are meant for, and print JSON.

usage: engines.py duckdb|spark DIRECTORY QUERY_FILE...
       engines.py perfetto FILE
"""

import json
import sys
from pathlib import Path

Rows = list[dict[str, object]]


def with_duckdb(directory: str, queries: list[str]) -> list[Rows]:
    import duckdb

    database = duckdb.connect()
    database.read_parquet(f"{directory}/*.parquet").create_view("operations")
    results = [database.sql(query) for query in queries]
    return [[dict(zip(r.columns, row, strict=True)) for row in r.fetchall()] for r in results]


def with_spark(directory: str, queries: list[str]) -> list[Rows]:
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "4",
        # No job starts before both executors are there.
        "spark.cores.max": "2",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
    }
    spark = (
        SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    )
    spark.read.parquet(directory).createOrReplaceTempView("operations")
    results = [[row.asDict() for row in spark.sql(query).collect()] for query in queries]
    spark.stop()
    return results


def slices(path: str) -> Rows:
    """Each slice. One that begins before the last on its track has ended is an error."""
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

    trace = Trace()
    trace.ParseFromString(Path(path).read_bytes())
    free_from: dict[int, int] = {}
    running: dict[int, dict[str, object]] = {}
    found = []
    for packet in trace.packet:
        event, track = packet.track_event, packet.track_event.track_uuid
        if packet.HasField("track_descriptor"):
            free_from.setdefault(packet.track_descriptor.uuid, 0)
        elif event.type == TrackEvent.TYPE_SLICE_BEGIN:
            if track in running or packet.timestamp < free_from[track]:
                sys.exit(f"slices overlap on track {track}")
            notes = {n.name: getattr(n, n.WhichOneof("value")) for n in event.debug_annotations}
            running[track] = {"name": event.name, **notes}
        elif event.type == TrackEvent.TYPE_SLICE_END:
            found.append(running.pop(track))
            free_from[track] = packet.timestamp
    return found


def main() -> None:
    engine, path, *files = sys.argv[1:]
    if engine == "perfetto":
        print(json.dumps(slices(path)))
        return
    run = {"duckdb": with_duckdb, "spark": with_spark}[engine]
    print(json.dumps(run(path, [Path(file).read_text() for file in files])))


if __name__ == "__main__":
    main()
