#!/usr/bin/env bash
# Tries the packages, the hooks and the reports outside the checkout, as a user would. Run through
# `./dev test-install [SUITE...]`, which builds the program first.
# shellcheck source-path=SCRIPTDIR
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=harness.sh
source "$here/harness.sh"

suites=("$@")
((${#suites[@]})) || suites=(packages wheel hooks staged lfs_digests manual reports)
for suite in "${suites[@]}"; do
  [[ -f $here/suites/$suite.sh ]] || { echo "There is no suite $suite in $here/suites." >&2 && exit 2; }
done

prepare_scratch
for suite in "${suites[@]}"; do
  # shellcheck source=/dev/null
  source "$here/suites/$suite.sh"
done
summarize
