-- +goose Up

-- A kernel with modules is a row of kernels of its own, whose build_id covers theirs: signal is
-- hashes of edges, some of which lead from one module to another, and cannot be taken apart.
-- This is where each module's blocks start among those of the whole. The machine of a sighting
-- now also has the modules' files, the devices, the disk and the sandbox.
CREATE TABLE modules (
	kernel TEXT NOT NULL REFERENCES kernels,
	name   TEXT NOT NULL,
	base   INTEGER NOT NULL,
	size   INTEGER NOT NULL,
	PRIMARY KEY (kernel, name)
) STRICT;

-- Seeds and imported programs that have run and added nothing, by the hash of the text that ran. That
-- holds only for one set of enabled calls, since fewer leave other inputs out.
CREATE TABLE spent (
	kernel  TEXT NOT NULL REFERENCES kernels,
	kind    TEXT NOT NULL,
	calls   TEXT NOT NULL,
	program TEXT NOT NULL,
	PRIMARY KEY (kernel, kind, calls, program)
) STRICT, WITHOUT ROWID;
