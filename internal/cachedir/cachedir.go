// Package cachedir locates the directory where Quern keeps what it can make again.
package cachedir

import (
	"fmt"
	"os"
	"path/filepath"
)

// Path creates a directory in the cache and returns its absolute path. The cache is $QUERN_CACHE,
// or else "quern" in the user's cache directory.
func Path(elem ...string) (string, error) {
	root := os.Getenv("QUERN_CACHE")
	if root == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("no cache directory: %w; set QUERN_CACHE", err)
		}
		root = filepath.Join(user, "quern")
	}
	dir, err := filepath.Abs(filepath.Join(root, filepath.Join(elem...)))
	if err == nil {
		err = os.MkdirAll(dir, 0o755)
	}
	if err != nil {
		return "", fmt.Errorf("cannot create the cache: %w; QUERN_CACHE moves it", err)
	}
	return dir, nil
}
