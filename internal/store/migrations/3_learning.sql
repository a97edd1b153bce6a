-- +goose Up

-- More of a claim: the kind of signal that it has, and a byte for each call that says how the call ended.
-- A claim without a row here has edges, and nothing is known of its calls.
CREATE TABLE observations (
	claim    INTEGER PRIMARY KEY REFERENCES claims,
	feedback TEXT NOT NULL,
	outcomes BLOB NOT NULL
) STRICT;

-- JSON: what has paid, by the names of sources, mutators and calls, so that it outlasts kernels and descriptions.
CREATE TABLE lessons (
	kind    TEXT PRIMARY KEY,
	lessons TEXT NOT NULL
) STRICT;
