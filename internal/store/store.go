// Package store keeps a work directory: one SQLite database, and a lock for each kind of campaign.
//
// Every write is one transaction that is on disk when its method returns, so whatever a campaign
// announces after that survives a kill. Readers need no lease, and see a running campaign's work.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
	"github.com/pressly/goose/v3"
	"golang.org/x/sys/unix"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// File is the database's name in a work directory.
const File = "quern.db"

//go:embed migrations
var migrations embed.FS

// Store is an open work directory. It is safe for concurrent use.
type Store struct {
	db   *sql.DB
	path string
	// readOnly is set in another user's directory.
	readOnly bool
}

// Create opens a work directory, and makes it if there is none.
func Create(dir string) (*Store, error) {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil, userinput.Errorf("the work directory %s is a file", dir)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, fmt.Errorf("cannot make the work directory: %w", err)
	}
	return open(dir)
}

// Open opens a work directory that exists.
func Open(dir string) (*Store, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, userinput.Errorf("no work directory at %s: %w; 'quern fuzz' makes one, and --workdir names it", dir, errors.Unwrap(err))
	}
	// A campaign that was killed at once leaves an empty one.
	if _, err := os.Stat(filepath.Join(dir, File)); err != nil && len(entries) > 0 {
		return nil, userinput.Errorf("%s is not a work directory: it has no %s", dir, File)
	}
	return open(dir)
}

func open(dir string) (*Store, error) {
	s := &Store{path: filepath.Join(dir, File)}
	abs, err := filepath.Abs(s.path)
	if err != nil {
		return nil, err
	}
	// SQLite would only say that it is unable to.
	file, err := os.OpenFile(abs, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o644)
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	options := url.Values{
		"_pragma": {"busy_timeout(30000)", "journal_mode(wal)", "synchronous(full)", "foreign_keys(on)"},
		"_txlock": {"immediate"},
	}
	// SQLite cannot make its log in another user's directory, and needs none to read a closed database.
	readOnly := unix.Access(dir, unix.W_OK) != nil
	s.readOnly = readOnly
	if _, err := os.Stat(abs + "-wal"); readOnly && err != nil {
		options = url.Values{"immutable": {"1"}}
	}
	name := url.URL{Scheme: "file", Path: abs, RawQuery: options.Encode()}
	if s.db, err = sql.Open("sqlite", name.String()); err != nil {
		return nil, s.explain(err)
	}
	s.db.SetMaxOpenConns(1)
	if err := s.migrate(readOnly); err != nil {
		return nil, errors.Join(s.explain(err), s.db.Close())
	}
	return s, nil
}

// tablesAfter has, for each format but the newest, empty stand-ins for the tables that the next adds.
var tablesAfter = []string{
	`CREATE TEMP TABLE modules (kernel, name, base, size)`,
	`CREATE TEMP TABLE observations (claim, feedback, outcomes); CREATE TEMP TABLE lessons (kind, lessons)`,
	`CREATE TEMP TABLE sketches (kernel, node, sketches); CREATE TEMP TABLE denials (kernel, misses, denied); CREATE TEMP TABLE rarities (finding, rarity);
	CREATE TEMP TABLE loads (kernel, modules)`,
	`CREATE TEMP TABLE races (finding, race); CREATE TEMP TABLE race_queues (kernel, queue)`,
	`CREATE TEMP TABLE statuses (kind, status); CREATE TEMP TABLE details (kind, calls, focus); CREATE TEMP TABLE samples (kind, number, sample);
	CREATE TEMP TABLE marks (finding, mark, kernels); CREATE TEMP TABLE listings (finding, listing)`,
	`CREATE TEMP TABLE positions (name, position); CREATE TEMP TABLE shared (log, subject); CREATE TEMP TABLE tallies (finding, node, count)`,
}

func (s *Store) migrate(readOnly bool) error {
	if !readOnly {
		// Two processes must not both find a step to do.
		lock := s.lockFor("open")
		if err := lock.Lock(); err != nil {
			return err
		}
		defer lock.Close()
	}
	steps, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, s.db, steps, goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	have, known, err := provider.GetVersions(context.Background())
	if err != nil {
		return err
	}
	if have > known {
		return userinput.Errorf("it has format version %d, and this Quern knows only up to %d; use a newer one", have, known)
	}
	// Another user's directory cannot be brought up to date, and to a reader an older format only lacks some tables.
	if readOnly && have > 0 && have < known {
		_, err = s.db.Exec(strings.Join(tablesAfter[have-1:], ";"))
		return err
	}
	_, err = provider.Up(context.Background())
	return err
}

func (s *Store) lockFor(name string) *flock.Flock {
	return flock.New(filepath.Join(filepath.Dir(s.path), name+".lock"), flock.SetPermissions(0o644))
}

// Again opens the same work directory, for reading that should keep nobody waiting.
func (s *Store) Again() (*Store, error) { return open(filepath.Dir(s.path)) }

// Close closes the database.
func (s *Store) Close() error { return s.explain(s.db.Close()) }

// explain names the file in an error, and says what to do where that is known.
func (s *Store) explain(err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%s: %w", s.path, err)
	if cause, ok := errors.AsType[*sqlite.Error](err); ok {
		switch primary := cause.Code() & 0xff; primary {
		case sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR:
			return fmt.Errorf("%w\nIs the disk full? What was stored is intact; make room and run the command again", err)
		case sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT:
			return userinput.Bad(err)
		}
	}
	return err
}

// writer runs statements until one fails.
type writer struct {
	tx  *sql.Tx
	err error
}

// exec returns the id of the row that it inserted.
func (w *writer) exec(statement string, args ...any) (id int64) {
	if w.err == nil {
		var result sql.Result
		if result, w.err = w.tx.Exec(statement, args...); w.err == nil {
			id, w.err = result.LastInsertId()
		}
	}
	return id
}

// row reads the one row of a query, and reports whether there is one.
func (w *writer) row(into *string, query string, args ...any) bool {
	if w.err != nil {
		return false
	}
	err := w.tx.QueryRow(query, args...).Scan(into)
	if !errors.Is(err, sql.ErrNoRows) {
		w.err = err
	}
	return err == nil
}

// write takes no context: what was found is stored even while the campaign is stopping.
func (s *Store) write(do func(*writer)) error {
	tx, err := s.db.Begin()
	if err != nil {
		return s.explain(err)
	}
	w := writer{tx: tx}
	if do(&w); w.err != nil {
		_ = tx.Rollback() // after a full disk, SQLite has done so itself
		return s.explain(w.err)
	}
	return s.explain(tx.Commit())
}

// each calls visit for every row of a query.
func (s *Store) each(visit func(*sql.Rows) error, query string, args ...any) error {
	rows, err := s.db.Query(query, args...)
	if err != nil {
		return s.explain(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := visit(rows); err != nil {
			return s.explain(err)
		}
	}
	return s.explain(rows.Err())
}

// eachBlob is each for a query of one column of bytes.
func (s *Store) eachBlob(visit func([]byte) error, query string, args ...any) error {
	return s.each(func(rows *sql.Rows) error {
		var packed []byte
		if err := rows.Scan(&packed); err != nil {
			return err
		}
		return visit(packed)
	}, query, args...)
}

// blob keeps a nil slice from being stored as NULL.
func blob(b []byte) []byte {
	if b == nil {
		return []byte{}
	}
	return b
}
