#!/usr/bin/env bash
# run.sh [SECONDS] [TARGET...]: fuzzes each target on a core of its own, by default all of them for ten minutes each.
# Inputs, faults and totals gather in $CKPT_DOCTOR_FUZZ_WORK, so a later run goes on from an earlier one.
# With 0 seconds it only prints the totals. Exits 1 while a target's faults/ folder holds an input.
set -euo pipefail
shopt -s nullglob

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
program=$here/../../build-fuzz/tests/fuzz/fuzzers
work=${CKPT_DOCTOR_FUZZ_WORK:-$here/../../build-fuzz/work}
cores=${CKPT_DOCTOR_FUZZ_CORES:-$(getconf _NPROCESSORS_ONLN)}
seconds=600
if [[ ${1:-} =~ ^[0-9]+$ ]]; then seconds=$1 && shift; fi
targets=("$@")
((${#targets[@]})) || mapfile -t targets < <("$program")

# A fault ends libFuzzer, so it is started again until the time is spent. The entropic schedule is off, because in
# clang 14 its bookkeeping takes up to half the time.
fuzz() {
  local folder=$work/$1 end=$((SECONDS + seconds)) TIMEFORMAT='%R %U %S' times executions
  mkdir -p "$folder"/{inputs,faults}
  ln -f "$program" "$folder/fuzz_$1" 2>/dev/null || cp -f "$program" "$folder/fuzz_$1"
  # Recording the stack of each allocation is slow, and a replay shows it.
  export CKPT_DOCTOR_SEEDS=$folder/inputs ASAN_OPTIONS=malloc_context_size=0 TMPDIR
  # In memory where possible, because each repair syncs its files.
  TMPDIR=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
  while ((SECONDS < end)); do
    if ! times=$({ time "$folder/fuzz_$1" "$folder/inputs" -max_total_time=$((end - SECONDS)) -max_len=65536 \
      -entropic=0 -timeout=30 -malloc_limit_mb=512 -dict="$here/words.dict" -artifact_prefix="$folder/faults/" \
      -print_final_stats=1 >"$folder/log" 2>&1; } 2>&1); then
      tail -n 200 "$folder/log" >>"$folder/faults.log"
      sleep 1
    fi
    executions=$(sed -n 's/^stat::number_of_executed_units: *//p' "$folder/log")
    echo "${executions:-0} ${times##*$'\n'}" >>"$folder/runs"
    unset CKPT_DOCTOR_SEEDS
  done
  rm -rf "$TMPDIR"
}

if ((seconds > 0)); then
  for target in "${targets[@]}"; do
    (($(jobs -rp | wc -l) < cores)) || wait -n
    fuzz "$target" &
  done
  wait
fi

status=0
printf '%-12s %12s %8s %8s %7s\n' target executions 'wall s' 'CPU s' faults
for target in "${targets[@]}"; do
  [[ -f $work/$target/runs ]] || continue
  faults=("$work/$target"/faults/{crash,leak,oom,timeout}-*)
  awk -v target="$target" -v faults=${#faults[@]} '{ runs += $1; wall += $2; cpu += $3 + $4 }
    END { printf "%-12s %12d %8d %8d %7d\n", target, runs, wall, cpu, faults }' "$work/$target/runs"
  ((${#faults[@]} == 0)) || status=1
done
((status == 0)) || echo "To replay a fault: $work/TARGET/fuzz_TARGET $work/TARGET/faults/FILE" >&2
exit $status
