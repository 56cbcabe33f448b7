"""Times the extraction of each binary's blocks in a new process, beside `objdump -d` if it is there, and prints JSON.

python benchmarks/extract.py BINARY ...
"""

import argparse
import json
import shutil
import subprocess
import sys
import time

EXTRACT = """
import sys
from blockmeter_workers.x86.extract import extract_blocks
print(sum(1 for _ in extract_blocks(sys.argv[1:])))
"""


def timed(*command: str) -> tuple[float, bytes]:
    start = time.perf_counter()
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return time.perf_counter() - start, output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", nargs="+")
    for binary in parser.parse_args().binaries:
        seconds, blocks = timed(sys.executable, "-c", EXTRACT, binary)
        report = {"binary": binary, "distinct_blocks": int(blocks), "seconds": round(seconds, 2)}
        if shutil.which("objdump"):
            baseline, _ = timed("objdump", "-d", binary)
            report |= {"objdump_seconds": round(baseline, 2), "ratio": round(seconds / baseline, 2)}
        print(json.dumps(report))


if __name__ == "__main__":
    main()
