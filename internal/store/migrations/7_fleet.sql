-- +goose Up

-- How far something has got, by a name of its own: a node in a cluster's log, or distillation in the campaigns' time.
CREATE TABLE positions (
	name     TEXT PRIMARY KEY,
	position INTEGER NOT NULL
) STRICT;

-- The messages about findings that a cluster's log is known to have.
CREATE TABLE shared (
	log     TEXT NOT NULL,
	subject TEXT NOT NULL,
	PRIMARY KEY (log, subject)
) STRICT, WITHOUT ROWID;

-- The part of a finding's count that other nodes have seen.
CREATE TABLE tallies (
	finding TEXT NOT NULL REFERENCES findings,
	node    TEXT NOT NULL,
	count   INTEGER NOT NULL,
	PRIMARY KEY (finding, node)
) STRICT, WITHOUT ROWID;

-- Without it, dropping an input reads all claims.
CREATE INDEX claims_by_input ON claims (kind, input);
