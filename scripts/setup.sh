#!/bin/sh
# Installs the system packages that Quern needs and that are missing. Without apt, names them.
# With the argument "test", also those that only the tests need.
set -eu

has() { command -v "$1" >/dev/null; }
has_header() { gcc -E -include "$1" -x c /dev/null >/dev/null 2>&1; }
has_static_libc() { [ -f "$(gcc -print-file-name=libc.a 2>/dev/null)" ]; }
tools=${QUERN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/quern}/tools
has_tool() { has "$1" || [ -x "$tools/$1" ]; }
has_source() { ls /usr/src/linux-source-"$1"*.tar.* >/dev/null 2>&1; }

missing=
want() {
	package=$1
	shift
	"$@" || missing="$missing $package"
}

want qemu-system-x86 has qemu-system-x86_64
want e2fsprogs test -x /sbin/mke2fs
want gcc has gcc
want libc6-dev has_static_libc
want make has make
want flex has flex
want bison has bison
want bc has bc
want libelf-dev has_header gelf.h
want libssl-dev has_header openssl/bio.h
want xz-utils has xz
want lz4 has lz4
want patch has patch
want gdb has gdb
want z3 has z3
if [ "${1:-}" = test ]; then
	want clang has clang
	want f2fs-tools test -x /sbin/mkfs.f2fs
	want jfsutils test -x /sbin/mkfs.jfs
	want xfsprogs test -x /sbin/mkfs.xfs
	want btrfs-progs test -x /sbin/mkfs.btrfs
	want chromium has chromium
	want fonts-dejavu-core test -d /usr/share/fonts/truetype/dejavu
	want lcov has genhtml
	want promtool has_tool promtool
	want nats-server has_tool nats-server
	want iproute2 test -x /sbin/ip
fi

if ! has apt-get || ! has dpkg; then
	want linux-source-6.12 has_source ''
	[ -z "$missing" ] && exit 0
	cat >&2 <<END
Quern needs your system's equivalents of these Debian packages:$missing
The kernel source can be any Linux 6.12 tarball, saved as /usr/src/linux-source-6.12.tar.xz.
END
	exit 3
fi

offered() { LC_ALL=C apt-cache policy "$1" 2>/dev/null | grep -q '^ *Candidate: [0-9]'; }

# Another version of the source will do only where 6.12 is not offered.
source_is_there() { has_source 6.12 || { has_source '' && ! offered linux-source-6.12; }; }

if [ -z "$missing" ] && source_is_there; then
	exit 0
fi

as_root() {
	if [ "$(id -u)" = 0 ]; then
		env DEBIAN_FRONTEND=noninteractive "$@"
	elif has sudo; then
		sudo env DEBIAN_FRONTEND=noninteractive "$@"
	else
		echo "There is no sudo. Run scripts/setup.sh once as root, to install the kernel source and:${missing:- nothing else}" >&2
		exit 3
	fi
}

# One broken repository fails the update, though the others may have all that is needed.
as_root apt-get update -q || echo "apt-get update failed; going on with the lists at hand" >&2

if ! source_is_there; then
	if offered linux-source-6.12; then
		missing="$missing linux-source-6.12"
	else
		missing="$missing linux-source"
		want bzip2 has bzip2 # Ubuntu's tarball needs it
	fi
fi

echo "Installing:$missing" >&2

# Installing these packages would start a service, so only the one program is taken out of each.
unpack() {
	[ "${missing#* "$1"}" != "$missing" ] || return 0
	missing=$(echo "$missing" | sed "s/ $1//")
	unpacked=$(mktemp -d)
	(cd "$unpacked" && apt-get download -q "$2" && dpkg-deb -x ./*.deb .)
	install -D "$unpacked"/usr/*bin/"$1" "$tools/$1"
	rm -rf "$unpacked"
}
unpack nats-server nats-server
offered promtool || unpack promtool prometheus

# shellcheck disable=SC2086 # a list of words
as_root apt-get install -q -y --no-install-recommends $missing
