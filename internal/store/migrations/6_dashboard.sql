-- +goose Up

-- In hits and sketches, the node of any search but fuzz now ends in "/" and its kind.

-- JSON: the last word of each search's last campaign. Its details are compressed with Zstandard.
CREATE TABLE statuses (
	kind   TEXT PRIMARY KEY,
	status TEXT NOT NULL
) STRICT;

CREATE TABLE details (
	kind  TEXT PRIMARY KEY,
	calls BLOB NOT NULL,
	focus BLOB NOT NULL
) STRICT;

-- JSON: a time series that thins out with age. A sample goes when the one with the number of its expiry comes.
CREATE TABLE samples (
	kind    TEXT NOT NULL,
	number  INTEGER NOT NULL,
	expires INTEGER NOT NULL,
	sample  TEXT NOT NULL,
	PRIMARY KEY (kind, number)
) STRICT, WITHOUT ROWID;
CREATE INDEX samples_by_expiry ON samples (kind, expires);

-- What the user has said of a finding, and on how many kernels it had been seen by then.
CREATE TABLE marks (
	finding TEXT PRIMARY KEY REFERENCES findings,
	mark    TEXT NOT NULL,
	kernels INTEGER NOT NULL
) STRICT;

-- JSON: an eBPF program, with what the verifier and the witness say of each instruction.
CREATE TABLE listings (
	finding TEXT PRIMARY KEY REFERENCES findings,
	listing TEXT NOT NULL
) STRICT;

CREATE INDEX inputs_by_origin ON inputs (kind, origin);
