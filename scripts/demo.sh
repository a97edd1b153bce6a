#!/bin/sh
# Plants a bug in a kernel, lets Quern find it, and shows the report and the reproducers.
set -eu
cd "$(dirname "$0")/.."

work=demo-workdir
run() {
	printf '\n$ quern %s\n' "$*" >&2
	bin/quern "$@"
}

kernel=$(run kernel build --patch internal/yardstick/planted.patch)
# The demo's own, from an earlier run.
rm -rf "$work"
run fuzz --kernel "$kernel" --cmdline planted.mqueue=1 --calls 'mq_*' --workdir "$work" --findings 1
id=$(bin/quern findings --workdir "$work" | awk 'NR == 2 { print $1 }')
run findings show "$id" --workdir "$work"

cat <<END

Next, write a folder for the maintainers, and test the same kernel without the bug:

  bin/quern findings export $id --workdir $work
  bin/quern verify $id --workdir $work --kernel '$kernel' --cmdline ''
END
