# shellcheck shell=bash disable=SC2154 # harness.sh sets the variables
# The reports of every fixture, against their schemas.

validate() { "$tools/bin/python" "$root/tests/packaging/validate_reports.py" "$@"; }

# Writes reports of checks, plans and repairs of all fixtures.
write_reports() {
  local check=("$program" check --format "$1")
  cp -R "$fixtures" cases
  "${check[@]}" cases --deep >check.json || (($? == 1))
  "${check[@]}" cases --fix --recursive --dry-run >plan.json || (($? == 1))
  "${check[@]}" "$PWD/cases/pickle/sharded/model" --fix --output converted >output.json
  "${check[@]}" cases --fix --recursive --unsafe-fixes >repair.json || (($? == 1))
}

json_reports_follow_our_schema() {
  write_reports json
  validate --closed "$root/docs/report.schema.json" ./*.json
  sed 's/"repairable"/"mendable"/' check.json >wrong
  exits 1 validate "$root/docs/report.schema.json" wrong
  says mendable
  sed 's/"remarks":/"undocumented": 0, &/' check.json >wrong
  exits 1 validate --closed "$root/docs/report.schema.json" wrong
  says undocumented
}

sarif_reports_follow_their_schema() {
  write_reports sarif
  validate "$tools/sarif.schema.json" ./*.json
  sed 's/"level": "error"/"level": "fatal"/' check.json >wrong
  exits 1 validate "$tools/sarif.schema.json" wrong
  says fatal
}

trial json_reports_follow_our_schema
trial sarif_reports_follow_their_schema
