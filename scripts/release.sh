#!/bin/sh
# Writes an archive with the static binary, the manual, completions and the systemd unit, and prints its path.
set -eu
cd "$(dirname "$0")/.."

out=${1:-dist}
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

CGO_ENABLED=0 GOOS=linux GOARCH=amd64 go build -buildvcs=auto -trimpath -ldflags '-s -w' -o "$stage/quern" ./cmd/quern
version=$("$stage/quern" --version | sed 's/^quern \([^,]*\),.*/\1/' | tr -d '()')
name=quern-$version-linux-amd64
mkdir -p "$stage/$name/completions" "$stage/$name/scripts" "$out"
for shell in bash zsh fish; do
	"$stage/quern" completion "$shell" >"$stage/$name/completions/quern.$shell"
done
mv "$stage/quern" "$stage/$name"
cp -r LICENSE README.md docs examples packaging "$stage/$name"
cp scripts/setup.sh "$stage/$name/scripts"

# The licences of the libraries in the binary ask for their texts to go with it.
go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/quern | sort -u | while read -r module dir; do
	for file in "$dir"/LICEN[CS]E* "$dir"/COPYING* "$dir"/NOTICE* "$dir"/UNLICENSE*; do
		[ ! -f "$file" ] || printf '\n==== %s ====\n\n%s\n' "$module" "$(cat "$file")"
	done
done >"$stage/$name/LIBRARIES"

tar -C "$stage" --owner=0 --group=0 --sort=name -czf "$out/$name.tar.gz" "$name"
(cd "$out" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$out/$name.tar.gz"
