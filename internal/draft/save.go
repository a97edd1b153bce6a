package draft

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// seal puts a checksum above a draft, by which a later run knows that nobody has edited it.
func seal(body string) string {
	sum := sha256.Sum256([]byte(body))
	return fmt.Sprintf("# Drafted by quern describe draft (%x). Edit it: it is then replaced only with --force.\n%s", sum[:6], body)
}

func unedited(text string) bool {
	text = strings.ReplaceAll(text, "\r\n", "\n")
	_, body, _ := strings.Cut(text, "\n")
	return seal(body) == text
}

// checkReplaceable refuses to lose anything that a person wrote.
func (r Request) checkReplaceable() error {
	if r.Force {
		return nil
	}
	for _, file := range []struct {
		path      string
		generated func(string) bool
	}{
		{r.file(), unedited},
		{r.file() + ".const", func(text string) bool { return strings.HasPrefix(text, "# Code generated") }},
	} {
		text, err := readText(file.path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case !file.generated(text):
			return userinput.Errorf("%s has been edited, or is no draft; give --force to replace it, or another -o or --name", file.path)
		}
	}
	return nil
}

// save writes the constants first, since a description does not load without them.
func (r Request) save(text, constants []byte) error {
	// The file may have been edited while the compiler ran.
	if err := r.checkReplaceable(); err != nil {
		return err
	}
	if err := os.MkdirAll(r.Dir, 0o755); err != nil {
		return userinput.Bad(err)
	}
	staging, err := os.MkdirTemp(r.Dir, ".draft-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(staging) }()
	newText, newConstants := filepath.Join(staging, "text"), filepath.Join(staging, "constants")
	if err := errors.Join(writeSynced(newText, text), writeSynced(newConstants, constants)); err != nil {
		return err
	}
	if err := os.Rename(newConstants, r.file()+".const"); err != nil {
		return err
	}
	return os.Rename(newText, r.file())
}

func writeSynced(path string, data []byte) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Sync(), f.Close())
}

const maxFileSize = 8 << 20

func readText(path string) (string, error) {
	// Opening a named pipe would block.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", userinput.Errorf("%s is not a regular file", path)
	}
	text, err := userinput.ReadText(path, maxFileSize)
	return string(text), err
}
