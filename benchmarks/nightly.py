"""A table with a Parquet or CSV file a day: the first build, and then the night of day 61."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import scalehsic as sh
from scalehsic.data.open import as_source
from scalehsic.data.work import Work
from scalehsic.files import locate

DAYS = pd.date_range("2030-01-01", periods=61).strftime("%Y-%m-%d")


def write_day(folder, day, rows, columns, csv):
    rng = np.random.default_rng(day)
    frame = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    frame["x1"] += 0.05 * frame["x0"] ** 2
    frame["region"] = rng.choice(["AS", "EU", "US"], rows)
    (folder / f"day={DAYS[day]}").mkdir(parents=True)
    if csv:
        pyarrow.csv.write_csv(pa.table(frame.round(4)), folder / f"day={DAYS[day]}" / "0.csv")
    else:
        frame.to_parquet(folder / f"day={DAYS[day]}" / "0.parquet")


def timed(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="in each day")
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--csv", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, tasks = Path(name), []
        days, shape = folder / "events", (options.rows, options.columns, options.csv)
        events = days / "*/*.csv" if options.csv else days
        read = pyarrow.csv.read_csv if options.csv else pq.read_table

        def spread(label, function, keys):
            results = []
            tasks.extend(timed(lambda key=key: results.append(function(key))) for key in keys)
            return results

        def in_a_job():
            as_source(events, "x", Work(workdir=lambda: locate(folder / "work"), spread=spread))

        def ingest(out="copy"):
            sh.ingest(
                events, folder / out, runtime=sh.Runtime(workers=1, workdir=folder / f"{out}-work")
            )

        def screen(data, work):
            runtime = sh.Runtime(workdir=folder / work)
            return sh.screen(sh.open_data(data, columns=["x0", "x1", "region"]), runtime=runtime)

        for day in range(60):
            write_day(days, day, *shape)
        reader = timed(lambda: [read(file).shape for file in days.glob("*/*")])
        print(f"60 days of {options.rows:,} rows. Arrow's reader alone: {reader:.2f} s of CPU")
        first = timed(in_a_job)
        print(f"largest task {max(tasks) / first:.1%}, driver {1 - sum(tasks) / first:.1%}")
        builds = {"in a job": (in_a_job, first)}
        if not options.csv:  # `ingest` reads text again whole
            builds["ingest"] = ingest, timed(ingest)
        write_day(days, 60, *shape)
        for label, (call, before) in builds.items():
            after = timed(call)
            print(f"{label}: first {before:.2f} s, day 61 {after:.2f} s ({after / before:.1%})")
        pairs = [(screen(events, "work"), screen(events, "new"))]
        if not options.csv:
            ingest("fresh")
            pairs.append((screen(folder / "copy", "work"), screen(folder / "fresh", "work")))
        print("the bits of a fresh run:", all(a.pairs.equals(b.pairs) for a, b in pairs))


if __name__ == "__main__":
    main()
