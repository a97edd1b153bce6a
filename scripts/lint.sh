#!/bin/sh
# Checks the formatting, the Go code with its tests, and the guest's C.
set -eu
cd "$(dirname "$0")/.."

version=v2.15.0
tools=${QUERN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/quern}/tools/golangci-lint-$version
if [ ! -x "$tools/golangci-lint" ]; then
	echo "Installing golangci-lint $version in $tools"
	mkdir -p "$tools"
	GOBIN=$(cd "$tools" && pwd) go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$version"
fi

echo gofmt
# Named by package, so that a kernel tree or a work directory here is not searched.
packages=$(go list -f '{{.Dir}}' ./...)
unformatted=$(echo "$packages" | while read -r dir; do gofmt -l "$dir"/*.go || exit; done)
if [ -n "$unformatted" ]; then
	printf 'These files need gofmt:\n%s\n' "$unformatted" >&2
	exit 1
fi

echo go vet
go vet ./...

echo golangci-lint
"$tools/golangci-lint" run ./...

# With optimization, since some warnings need it. The race runtime needs a kernel, so its build checks it.
echo "the guest's C"
files=$(find guest -name '*.c' -not -path 'guest/runtime/*' | sort)
[ -n "$files" ]
for file in $files; do
	"${CC:-cc}" -O2 -D_GNU_SOURCE -Wall -Wextra -Werror -c -o /dev/null "$file"
done
