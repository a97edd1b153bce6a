#!/bin/sh
# Makes the disk images of the seed programs, and writes each over the one in the seeds named after it:
# descriptions/seeds/ext4_NAME_*.syz and loop_NAME.syz. Needs e2fsprogs 1.47 and python3; mounts nothing.
# The same versions of the tools give the same bytes.
set -eu

seeds=$(cd "${1:-$(dirname "$0")/../descriptions/seeds}" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
umask 022

uuid=71756572-6e00-4000-8000-000000000001
export PATH="$PATH:/usr/sbin:/sbin" LC_ALL=C
export E2FSPROGS_FAKE_TIME=1700000000 E2FSCK_TIME=1700000000 MKE2FS_CONFIG="$work/mke2fs.conf"
printf '[fs_types]\next2 = {\nblocksize = 1024\n}\nsmall = {\nblocksize = 1024\n}\n' >mke2fs.conf

text() { yes quern | head -c "$1"; }
text 40 >tiny
text 100 >small
text 600 >value
text 3000 >large
# Six islands: more extents than an inode holds, and far enough out for doubly indirect blocks.
for kib in 0 8 16 24 32 300; do
	text 1024 | dd of=sparse bs=1024 seek=$kib conv=notrunc status=none
done
long=$(text 2000 | tr -d '\n' | head -c 230)

# edit IMAGE runs debugfs commands. debugfs exits with 0 whatever happens, so its complaints are the test.
edit() {
	debugfs -w -f - "$1" >/dev/null 2>errors
	if grep -v '^debugfs [0-9]' errors >&2; then
		echo "$0: debugfs failed on $1" >&2
		exit 1
	fi
}

# The names are those that generated programs use.
contents() {
	cat <<-END
		write large file0
		write sparse file1
		symlink link0 file0
		mkdir file2
		mkdir dir0
		ea_set file0 user.a short
		ea_set -f value file0 trusted.a
		ea_set file2 user.b short
		cd file2
		write tiny file0
		write small file1
		symlink file2 ../././././././././././././././././././././././././././././././file0
		cd ../dir0
		ln ../file0 file0
		set_inode_field file0 links_count 2
		mknod file1 p
	END
	for n in $(seq "$1"); do
		echo "write /dev/null $n$long"
	done
}

# image NAME KIB FEATURES [MKE2FS OPTION...]
image() {
	name=$1 kib=$2 features=$3
	shift 3
	truncate -s "${kib}K" "$name"
	mke2fs -q -F -t ext2 -T small -b 1024 -I 256 -N 64 -m 0 -U $uuid -E "hash_seed=$uuid,root_owner=0:0,nodiscard" \
		-O "none,filetype,sparse_super,large_file,ext_attr,dir_index,$features" "$@" "$name"
	case $name in
	pages) contents 18 ;;
	*) contents 6 ;;
	esac | edit "$name"
	# -D gives dir0 its index. Status 1 says that something was changed.
	e2fsck -fyD "$name" >log 2>&1 || [ $? = 1 ] || { cat log >&2 && exit 1; }
}

# Only one has checksums, which would stop most damage at the door. A journal takes 1,024 blocks at least.
modern=extent,flex_bg,huge_file,dir_nlink,extra_isize
image plain 256 $modern
image indirect 256 ^extent
image inline 256 $modern,inline_data
image bigalloc 512 $modern,bigalloc -C 4096
image xattr 256 $modern,ea_inode
image pages 512 $modern,large_dir -b 4096
image groups 512 $modern,meta_bg,64bit,uninit_bg -g 256
image growable 300 extent,resize_inode -g 256 -E "hash_seed=$uuid,root_owner=0:0,nodiscard,resize=16384"
image journal 2048 $modern,has_journal
image checksums 2560 $modern,has_journal,64bit,metadata_csum,fast_commit,orphan_file
image crashed 2048 has_journal

# Devices with room for the file system to grow.
truncate -s 1M groups growable
# As after a power cut: a transaction and a revocation to replay, and a deleted file that was still open.
edit crashed <<-END
	write large orphan
	set_inode_field orphan links_count 0
	set_super_value last_orphan $(debugfs -R ffi crashed 2>/dev/null | tr -dc 0-9)
	unlink orphan
	journal_open
	journal_write -b 2000,2001 large
	journal_write -r 2001 /dev/null
	journal_close
END

python3 - "$seeds" <<'END'
import base64, pathlib, re, struct, sys, zlib

SECTORS = 128


def dos_table(*entries):
    table = b"".join(struct.pack("<4xB3xII", *entry) for entry in entries)
    return bytes(446) + table.ljust(64, b"\0") + b"\x55\xaa"


def disk(name, sectors):
    image = bytearray(SECTORS * 512)
    for number, data in sectors.items():
        image[number * 512 : number * 512 + len(data)] = data
    pathlib.Path(name).write_bytes(image)


def gpt_header(here, other, entries_at, entries):
    def header(checksum):
        return struct.pack("<8sIII4xQQQQ16sQIII", b"EFI PART", 0x10000, 92, checksum, here, other, 8, SECTORS - 8,
                           b"d" * 16, entries_at, len(entries) // 128, 128, zlib.crc32(entries))

    return header(zlib.crc32(header(0)))


# Two primary partitions, and an extended one with a chain of two.
disk("dos", {
    0: dos_table((0x83, 8, 16), (0xFD, 24, 8), (0x05, 32, 96)),
    32: dos_table((0x83, 8, 16), (0x05, 32, 32)),
    64: dos_table((0x83, 8, 16)),
})
entries = b"".join(
    struct.pack("<16s16sQQQ72s", b"t" * 16, bytes([n]) * 16, 8 * n, 8 * n + 7, 0, "part".encode("utf-16le"))
    for n in (1, 2)
).ljust(512, b"\0")
disk("gpt", {
    0: dos_table((0xEE, 1, SECTORS - 1)),
    1: gpt_header(1, SECTORS - 1, 2, entries),
    2: entries,
    SECTORS - 2: entries,
    SECTORS - 1: gpt_header(SECTORS - 1, 1, SECTORS - 2, entries),
})

# debugfs puts the real time in the journal's commit blocks.
crashed = pathlib.Path("crashed")
commit = rb"(\xc0\x3b\x39\x98\0\0\0\x02.{40}).{12}"
crashed.write_bytes(re.sub(commit, lambda m: m[1] + bytes(12), crashed.read_bytes(), flags=re.S))

seeds = pathlib.Path(sys.argv[1])
for seed in sorted([*seeds.glob("ext4_*.syz"), *seeds.glob("loop_*.syz")]):
    text = seed.read_text()
    if '"$' in text:
        packed = base64.b64encode(zlib.compress(pathlib.Path(seed.stem.split("_")[1]).read_bytes(), 9)).decode()
        seed.write_text(re.sub(r'"\$[^"]*"', f'"${packed}"', text))
END
