package focus

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// Request is what a user has named, as far as that can be read without a kernel.
type Request struct {
	// words are paths, which may have lines, and functions.
	words []word
	// patchNames has what the patches were named by.
	patchNames []string
	patches    kernel.Patches
}

type word struct {
	text string
	// first is zero for a whole file.
	first, last int
}

var (
	sourceFile = regexp.MustCompile(`\.([chS]|rs)$`)
	withLines  = regexp.MustCompile(`^(.+):(\d{1,9})(?:-(\d{1,9}))?$`)
	// A path has two dots only as a whole element.
	gitRange  = regexp.MustCompile(`[^/.]\.\.|\.\.[^/.]`)
	gitCommit = regexp.MustCompile(`^(HEAD|[0-9a-f]{7,64})$|[~^]`)
)

// Parse reads the patches among some names, and asks git in repository for the ranges and commits.
func Parse(ctx context.Context, names []string, repository string) (*Request, error) {
	r := &Request{}
	for _, name := range names {
		if err := r.add(ctx, name, repository); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (r *Request) add(ctx context.Context, name, repository string) error {
	info, err := os.Stat(name)
	switch m := withLines.FindStringSubmatch(name); {
	case strings.TrimSpace(name) == "":
		return userinput.Errorf("--focus is empty")
	case err == nil && info.IsDir():
		return r.addDirectory(name)
	case err == nil && !sourceFile.MatchString(name):
		r.patchNames = append(r.patchNames, name)
		return r.patches.Read(name)
	case err != nil && (gitRange.MatchString(name) || gitCommit.MatchString(name)):
		r.patchNames = append(r.patchNames, name)
		return r.addGit(ctx, name, repository)
	case m != nil:
		w := word{text: m[1]}
		w.first, _ = strconv.Atoi(m[2]) // digits that fit
		if w.last, _ = strconv.Atoi(m[3]); m[3] == "" {
			w.last = w.first
		}
		if w.first == 0 || w.last < w.first {
			return userinput.Errorf("--focus %s: lines count from 1, and the first comes first", name)
		}
		r.words = append(r.words, w)
	default:
		r.words = append(r.words, word{text: name})
	}
	return nil
}

// addDirectory takes one that git format-patch has filled for its series. A driver's may have stray patches too.
func (r *Request) addDirectory(name string) error {
	entries, err := os.ReadDir(name)
	if err != nil {
		return userinput.Bad(err)
	}
	var series []string
	for _, e := range entries {
		if file := e.Name(); sourceFile.MatchString(file) || file == "Makefile" {
			series = nil
			break
		} else if strings.HasSuffix(file, ".patch") && !strings.HasSuffix(file, "-cover-letter.patch") {
			series = append(series, filepath.Join(name, file))
		}
	}
	if series == nil {
		r.words = append(r.words, word{text: name})
		return nil
	}
	r.patchNames = append(r.patchNames, name)
	for _, file := range series {
		if err := r.patches.Read(file); err != nil {
			return err
		}
	}
	return nil
}

func (r *Request) addGit(ctx context.Context, name, repository string) error {
	revisions := name
	switch {
	case strings.Contains(name, "...") || strings.HasSuffix(name, "^!"):
	case strings.Contains(name, ".."):
		// To git diff, two dots would also undo what the first has gained since they parted.
		revisions = strings.Replace(name, "..", "...", 1)
	default:
		revisions += "^!"
	}
	// Outside a repository, git diff would take it for a path.
	text, err := git(ctx, repository, "rev-parse")
	if err == nil {
		text, err = git(ctx, repository, "diff", "--no-color", "--no-ext-diff", "--no-textconv", "--unified=3",
			"--src-prefix=a/", "--dst-prefix=b/", "--relative", "--find-renames", "--end-of-options", revisions, "--")
	}
	if err != nil {
		return userinput.Errorf("--focus %s: git cannot show it in the directory %q: %w", name, repository, err)
	}
	return r.patches.Parse(name, text)
}

func git(ctx context.Context, repository string, args ...string) ([]byte, error) {
	text, err := exec.CommandContext(ctx, "git", append([]string{"-C", repository}, args...)...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		cause, _, _ := strings.Cut(string(exit.Stderr), "\n")
		return nil, errors.New(cause)
	}
	return text, err
}
