-- +goose Up

-- The distinct inputs of each block, beside its hits. Compressed with Zstandard: for each block a varint, which is
-- its distance from the last, and a cover.Sketch. Blocks are placed as the table of modules says.
CREATE TABLE sketches (
	kernel   TEXT NOT NULL REFERENCES kernels,
	node     TEXT NOT NULL,
	sketches BLOB NOT NULL,
	PRIMARY KEY (kernel, node)
) STRICT;

-- Tallies by block: the rounds in a row in which boosting missed it, and for a denied one its counts at that time.
CREATE TABLE denials (
	kernel TEXT PRIMARY KEY REFERENCES kernels,
	misses BLOB NOT NULL,
	denied BLOB NOT NULL
) STRICT;

-- JSON: how much the code of a finding had run when it was first seen.
CREATE TABLE rarities (
	finding TEXT PRIMARY KEY REFERENCES findings,
	rarity  TEXT NOT NULL
) STRICT;

-- JSON: the modules that a kernel has loaded, with their files.
CREATE TABLE loads (
	kernel  TEXT PRIMARY KEY REFERENCES kernels,
	modules TEXT NOT NULL
) STRICT;
