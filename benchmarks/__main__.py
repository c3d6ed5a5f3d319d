"""Every comparison with a peer, then the same work at ten times the size. `make bench` runs this."""

import subprocess
import sys

from benchmarks.measure import command_line

parser = command_line(__doc__)
parser.add_argument("--locomo", help="LoCoMo's JSON file, without which the import rows are left out")
parser.add_argument("--mem0", required=True, help="an interpreter with Keepworth and requirements-mem0.txt")
parser.add_argument("--quix", required=True, help="an interpreter with Keepworth and requirements-kafka.txt")
options = parser.parse_args()
locomo = ["--locomo", options.locomo] if options.locomo else []
for python, module, extra in (
    (options.mem0, "versus_mem0", locomo),
    (sys.executable, "whole_path", ["--quix", options.quix]),
    (sys.executable, "growth", locomo),
):
    subprocess.run([python, "-m", f"benchmarks.{module}", *extra, *["--quick"] * options.quick], check=True)
    print()
