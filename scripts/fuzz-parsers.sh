#!/bin/sh
# Runs each 'go test -fuzz' target for some time, and prints its last count. A failure's input is left in its package's testdata.
# Usage: fuzz-parsers.sh [TIME [PATTERN]], where PATTERN chooses among lines of "PACKAGE TARGET".
set -eu
cd "$(dirname "$0")/.."

targets=$(git grep -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | sed 's|/[^/]*:func | |' | grep -E "${2:-.}")
failed=0
while read -r package target; do
	if said=$(go test "./$package" -run '^$' -fuzz "^$target\$" -fuzztime "${1:-10m}" -timeout 0 2>&1); then
		said=$(echo "$said" | grep '^fuzz: ' | tail -n 1)
	else
		said=$(echo "$said" | grep -v '^fuzz: ')
		failed=1
	fi
	echo "$package $target: $said"
done <<END
$targets
END
exit $failed
