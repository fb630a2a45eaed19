#!/usr/bin/env bash
# Builds flimfast, then tests and benchmarks it on an NVIDIA GPU. Run it from the checkout, in an
# environment with the cuda extra's packages, scikit-build-core, pybind11, pytest, pytest-xdist and
# pytest-benchmark. Usage: bench/gpu.sh [FOLDER FOR THE LOGS AND gpu.json]
set -uo pipefail
logs=${1:-build/gpu}
mkdir -p "$logs"
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
failed=0

step() {
    local name=$1 began=$SECONDS
    shift
    "$@" >>"$logs/gpu.log" 2>&1 && outcome=passed || { outcome=FAILED; failed=1; }
    echo "$name $outcome in $((SECONDS - began)) s: $(tail -n 1 "$logs/gpu.log")"
}

python -m pip install -q --no-build-isolation --no-deps -e . || exit
python -m flimfast doctor | tee "$logs/gpu.log"
mapfile -t files < <(grep -rlE 'def test_\w+\(.*\b(device|gpu)\b|mark\.gpu' tests --include 'test_*.py')
step tests python -m pytest -q -m gpu -n logical --maxprocesses 12 "${files[@]}"
for tool in memcheck racecheck; do
    step "$tool" compute-sanitizer --tool "$tool" --error-exitcode 1 python -m tests.backend.every_kernel
done
step benchmarks python -m pytest -q -m gpu --figures="$logs/gpu.json" bench/test_gpu_*.py
exit $failed
