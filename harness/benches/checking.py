"""Times checking itself: `python3 harness/benches/checking.py target/release/opdiff [ANOTHER_OPDIFF]`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

SHAPE, PADDING = [8, 64, 280, 280], [1, 1, 1, 1]
INPUT_BYTES, OUTPUT_BYTES = 4 * 8 * 64 * 280 * 280, 4 * 8 * 64 * 282 * 282
RUNS = 5


def run(*command: str) -> tuple[float, int]:
    """The seconds that it takes, and the most bytes that it holds."""
    start, process = (
        time.perf_counter(),
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def copying() -> tuple[float, float]:
    """The seconds to copy as many bytes as the pad's tensors have: to new memory, and to memory that is in use."""
    source, start = os.urandom(1024) * ((INPUT_BYTES + OUTPUT_BYTES) // 1024), time.perf_counter
    first, copy = start(), bytearray(source)
    second = start()
    memoryview(copy)[:] = source
    return second - first, start() - second


def replay(opdiff: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "x.bin").write_bytes(
            b"".join(os.urandom(1 << 20) for _ in range(1 + (INPUT_BYTES >> 20)))[:INPUT_BYTES]
        )
        inputs = [{"dtype": "f32", "shape": SHAPE, "file": "x.bin"}]
        Path(folder, "pad.json").write_text(
            json.dumps({"op": "replication_pad", "attrs": {"padding": PADDING}, "inputs": inputs})
        )
        runs = [run(opdiff, "replay", f"{folder}/pad.json") for _ in range(RUNS)]
    seconds, memory = map(median, zip(*runs))
    fresh, warm = map(median, zip(*(copying() for _ in range(RUNS))))
    print(f"replay: {seconds:.2f} s, as {seconds / fresh:.1f} copies to new memory, {seconds / warm:.1f} to used")
    print(f"        {memory / 1e6:.0f} MB, {memory / (INPUT_BYTES + OUTPUT_BYTES):.1f} times the tensors")


def fuzz(programs: list[str], cases: int = 30_000) -> None:
    rounds = [
        [run(each, "fuzz", "--seed", str(seed), "--cases", str(cases))[0] for each in programs] for seed in range(RUNS)
    ]
    for program, seconds in zip(programs, zip(*rounds)):
        print(f"fuzz:   {cases / median(seconds):.0f} cases a second with {program}")


replay(sys.argv[1])
fuzz(sys.argv[1:])
