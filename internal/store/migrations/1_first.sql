-- +goose Up

-- One row: who this work directory is among others.
CREATE TABLE node (id TEXT NOT NULL) STRICT;
INSERT INTO node VALUES (lower(hex(randomblob(8))));

-- Times are Unix seconds.
CREATE TABLE campaigns (
	id       INTEGER PRIMARY KEY,
	kind     TEXT NOT NULL,
	kernel   TEXT NOT NULL REFERENCES kernels,
	seed     INTEGER NOT NULL,
	started  INTEGER NOT NULL,
	seconds  REAL NOT NULL DEFAULT 0,
	programs INTEGER NOT NULL DEFAULT 0,
	calls    INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE kernels (
	build_id TEXT PRIMARY KEY,
	release  TEXT NOT NULL,
	dir      TEXT NOT NULL,
	-- Kept, since the directory may be built over or pruned.
	config   BLOB NOT NULL
) STRICT;

CREATE TABLE inputs (
	hash   TEXT NOT NULL,
	kind   TEXT NOT NULL,
	text   BLOB NOT NULL,
	origin TEXT NOT NULL,
	added  INTEGER NOT NULL,
	PRIMARY KEY (kind, hash)
) STRICT;

-- What an input was seen to do, twice, on a kernel. Sets are portable Roaring bitmaps.
CREATE TABLE claims (
	id      INTEGER PRIMARY KEY,
	kernel  TEXT NOT NULL REFERENCES kernels,
	kind    TEXT NOT NULL,
	input   TEXT NOT NULL,
	micros  INTEGER NOT NULL,
	retires INTEGER NOT NULL,
	-- Only the signal that no earlier claim had.
	signal  BLOB NOT NULL,
	FOREIGN KEY (kind, input) REFERENCES inputs
) STRICT;
CREATE INDEX claims_by_kernel ON claims (kernel, kind, input);

-- Blocks are offsets in a module; the module of vmlinux is ''.
CREATE TABLE coverage (
	claim  INTEGER NOT NULL REFERENCES claims,
	call   INTEGER NOT NULL,
	module TEXT NOT NULL,
	blocks BLOB NOT NULL,
	PRIMARY KEY (claim, call, module)
) STRICT;

-- Cumulative for each node, so that merging a row twice is harmless. Tallies are pairs of
-- varints: the distance from the last key, and the count.
CREATE TABLE hits (
	kernel TEXT NOT NULL REFERENCES kernels,
	node   TEXT NOT NULL,
	module TEXT NOT NULL,
	tally  BLOB NOT NULL,
	PRIMARY KEY (kernel, node, module)
) STRICT;

-- How often each signal has failed to repeat.
CREATE TABLE flaky (
	kernel TEXT NOT NULL REFERENCES kernels,
	kind   TEXT NOT NULL,
	tally  BLOB NOT NULL,
	PRIMARY KEY (kernel, kind)
) STRICT;

CREATE TABLE findings (
	id         TEXT PRIMARY KEY,
	kind       TEXT NOT NULL,
	title      TEXT NOT NULL,
	count      INTEGER NOT NULL,
	first_seen INTEGER NOT NULL,
	last_seen  INTEGER NOT NULL
) STRICT;

-- On one kernel, reports with the same key are one bug, whatever their titles.
CREATE TABLE aliases (
	kernel  TEXT NOT NULL REFERENCES kernels,
	key     TEXT NOT NULL,
	finding TEXT NOT NULL REFERENCES findings,
	PRIMARY KEY (kernel, key)
) STRICT;

CREATE TABLE sightings (
	id      INTEGER PRIMARY KEY AUTOINCREMENT,
	finding TEXT NOT NULL REFERENCES findings,
	kernel  TEXT NOT NULL REFERENCES kernels,
	seen    INTEGER NOT NULL,
	-- JSON: the report as it was read, and the VM's size and command line.
	report  TEXT NOT NULL,
	machine TEXT NOT NULL,
	-- 0 for the best evidence; more for a report with another title, or a garbled one.
	flaws   INTEGER NOT NULL,
	program BLOB NOT NULL,
	log     BLOB NOT NULL,
	-- Compressed with Zstandard.
	history BLOB NOT NULL
) STRICT;
CREATE INDEX sightings_by_finding ON sightings (finding);

-- JSON: a symbolized report, made while its kernel was there.
CREATE TABLE explanations (
	finding     TEXT NOT NULL REFERENCES findings,
	kernel      TEXT NOT NULL REFERENCES kernels,
	explanation TEXT NOT NULL,
	PRIMARY KEY (finding, kernel)
) STRICT;

CREATE TABLE reproductions (
	finding TEXT PRIMARY KEY REFERENCES findings,
	state   TEXT NOT NULL,
	detail  TEXT NOT NULL,
	tries   INTEGER NOT NULL,
	program BLOB NOT NULL,
	calls   INTEGER NOT NULL,
	c       BLOB NOT NULL,
	seconds REAL NOT NULL,
	crashes INTEGER NOT NULL,
	boots   INTEGER NOT NULL
) STRICT;
