// Package config reads quern.toml.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// DefaultFile is read from the current directory if no other is named.
const DefaultFile = "quern.toml"

// The variables of the environment that have the tokens of the dashboard and of the cluster.
const (
	TokenVariable        = "QUERN_HTTP_TOKEN"
	ClusterTokenVariable = "QUERN_CLUSTER_TOKEN"
)

const maxSize = 1 << 20

var moduleParameter = regexp.MustCompile(`[ \t]+[\w-]+=`)

// Config is every setting that a file can hold. A zero value asks for the default.
type Config struct {
	Kernel        string   `toml:"kernel"`
	Workdir       string   `toml:"workdir"`
	Descriptions  []string `toml:"descriptions"`
	Duration      Duration `toml:"duration"`
	Programs      uint64   `toml:"programs"`
	VMs           uint16   `toml:"vms"`
	Seed          uint64   `toml:"seed"`
	FailOnFinding bool     `toml:"fail_on_finding"`
	Calls         []string `toml:"calls"`
	SkipCalls     []string `toml:"skip_calls"`
	Disable       []string `toml:"disable"`
	Enable        []string `toml:"enable"`
	Signal        string   `toml:"signal"`
	Weights       string   `toml:"weights"`
	Findings      uint16   `toml:"findings"`
	Suppress      []string `toml:"suppress"`
	OnFinding     string   `toml:"on_finding"`
	Sandbox       string   `toml:"sandbox"`
	Modules       []string `toml:"modules"`
	BenchFile     string   `toml:"bench_file"`
	Focus         []string `toml:"focus"`
	MinReached    float64  `toml:"min_reached"`
	RarePercent   float64  `toml:"rare_percent"`
	Base          string   `toml:"base"`
	JUnit         string   `toml:"junit"`
	Solver        string   `toml:"solver"`
	Sampling      bool     `toml:"sampling"`
	HTTP          string   `toml:"http"`
	HTTPHosts     []string `toml:"http_hosts"`
	// Boost is nil for the default, which is on.
	Boost *bool `toml:"boost"`
	// Distil is nil for the default, which is on.
	Distil *bool `toml:"distil"`
	// ReproShare is nil for the default, since zero switches reproduction off.
	ReproShare *float64 `toml:"repro_share"`
	VM         VM       `toml:"vm"`
	Race       Race     `toml:"race"`
	Cluster    Cluster  `toml:"cluster"`
	// ManagerCorpus is the corpus.db of a syzkaller manager whose file this is. Campaigns import it.
	ManagerCorpus string `toml:"-"`
}

// VM is the table of that name.
type VM struct {
	Accel          string   `toml:"accel"`
	CPUs           uint8    `toml:"cpus"`
	MemoryMB       uint32   `toml:"memory_mb"`
	QEMU           string   `toml:"qemu"`
	Cmdline        string   `toml:"cmdline"`
	Devices        []string `toml:"devices"`
	Disk           string   `toml:"disk"`
	RebootAfter    uint32   `toml:"reboot_after"`
	ProgramTimeout Duration `toml:"program_timeout"`
	SilenceTimeout Duration `toml:"silence_timeout"`
}

// Race is the table of that name.
type Race struct {
	Targets     []string `toml:"targets"`
	Sequences   uint8    `toml:"sequences"`
	Disable     []string `toml:"disable"`
	ModelURL    string   `toml:"model_url"`
	Model       string   `toml:"model"`
	ModelTokens uint64   `toml:"model_tokens"`
}

// Cluster is the table of that name.
type Cluster struct {
	URL         string `toml:"url"`
	Campaign    string `toml:"campaign"`
	Role        string `toml:"role"`
	Credentials string `toml:"creds"`
	CA          string `toml:"tls_ca"`
	Cert        string `toml:"tls_cert"`
	Key         string `toml:"tls_key"`
	Replicas    uint8  `toml:"replicas"`
}

// Duration is a length of time, written as "90s" or "2h30m". It is a struct so that a bare number
// is not taken for nanoseconds.
type Duration struct{ time.Duration }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed < 0 {
		return fmt.Errorf(`%q is not a length of time such as "90s", "10m" or "2h30m"`, text)
	}
	d.Duration = parsed
	return nil
}

// Set implements a command-line flag.
func (d *Duration) Set(text string) error { return d.UnmarshalText([]byte(text)) }

// Type implements a command-line flag.
func (*Duration) Type() string { return "duration" }

// Read returns the text of a configuration file of any kind.
func Read(path string) ([]byte, error) { return userinput.ReadText(path, maxSize) }

// Decode takes the text of the file at path. Paths in it count from that file's directory.
func Decode(path string, text []byte) (Config, error) {
	cfg, err := Parse[Config](path, text)
	if err != nil {
		return Config{}, userinput.Bad(err)
	}
	paths := []*string{&cfg.Kernel, &cfg.Workdir, &cfg.BenchFile, &cfg.Weights, &cfg.VM.Disk, &cfg.Base, &cfg.JUnit,
		&cfg.Cluster.Credentials, &cfg.Cluster.CA, &cfg.Cluster.Cert, &cfg.Cluster.Key}
	parameters := make([]string, len(cfg.Modules))
	for i, module := range cfg.Modules {
		if at := moduleParameter.FindStringIndex(module); at != nil {
			cfg.Modules[i], parameters[i] = module[:at[0]], module[at[0]:]
		}
		// A bare name is a module of the kernel's own.
		if what := cfg.Modules[i]; strings.Contains(what, "/") || strings.HasSuffix(what, ".ko") {
			paths = append(paths, &cfg.Modules[i])
		}
	}
	for i, dir := range cfg.Descriptions {
		if dir != descriptions.Name {
			paths = append(paths, &cfg.Descriptions[i])
		}
	}
	for i, name := range cfg.Race.Targets {
		if strings.HasSuffix(name, ".toml") {
			paths = append(paths, &cfg.Race.Targets[i])
		}
	}
	for i, name := range cfg.Focus {
		// Any other is a function, a git range, or a path in the kernel's tree.
		if _, err := os.Stat(filepath.Join(filepath.Dir(path), name)); err == nil {
			paths = append(paths, &cfg.Focus[i])
		}
	}
	if strings.Contains(cfg.VM.QEMU, "/") {
		paths = append(paths, &cfg.VM.QEMU)
	}
	for _, p := range paths {
		if *p != "" && !filepath.IsAbs(*p) {
			if *p, err = filepath.Abs(filepath.Join(filepath.Dir(path), *p)); err != nil {
				return Config{}, err
			}
		}
	}
	for i := range cfg.Modules {
		cfg.Modules[i] += parameters[i]
	}
	return cfg, nil
}

// Parse reads any TOML text that has only the keys of T. Its errors name the file and the place.
func Parse[T any](name string, text []byte) (T, error) {
	var cfg T
	err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&cfg)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		var all []error
		for _, e := range unknown.Errors {
			line, column := e.Position()
			all = append(all, fmt.Errorf("%s:%d:%d: unknown key %q", name, line, column, strings.Join(e.Key(), ".")))
		}
		return cfg, errors.Join(all...)
	}
	if e, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := e.Position()
		return cfg, fmt.Errorf("%s:%d:%d: %s", name, line, column, strings.TrimPrefix(e.Error(), "toml: "))
	}
	if err != nil {
		return cfg, fmt.Errorf("%s: %w", name, err)
	}
	return cfg, nil
}
