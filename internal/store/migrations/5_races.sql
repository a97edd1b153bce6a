-- +goose Up

-- JSON: both sides of a race, and its harm.
CREATE TABLE races (
	finding TEXT PRIMARY KEY REFERENCES findings,
	race    TEXT NOT NULL
) STRICT;

-- JSON, compressed with Zstandard: the pairs that are known on a kernel, and the queue of those still to schedule.
CREATE TABLE race_queues (
	kernel TEXT PRIMARY KEY REFERENCES kernels,
	queue  BLOB NOT NULL
) STRICT;
