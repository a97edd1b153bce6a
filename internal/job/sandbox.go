package job

import (
	"fmt"
	"strings"
)

// Sandbox says with what rights all the jobs of a VM run. Its zero value is NoSandbox.
type Sandbox string

// The sandboxes.
const (
	// NoSandbox is root.
	NoSandbox Sandbox = ""
	// Setuid is the user nobody, with no capabilities.
	Setuid Sandbox = "setuid"
	// Namespace is root of a user namespace, which owns the network, the mounts and IPC.
	Namespace Sandbox = "namespace"
)

// ParseSandbox takes a name as String gives it, or "".
func ParseSandbox(name string) (Sandbox, error) {
	switch s := Sandbox(strings.TrimSpace(name)); s {
	case NoSandbox, Setuid, Namespace:
		return s, nil
	case "none":
		return NoSandbox, nil
	}
	return NoSandbox, fmt.Errorf("the sandbox is %.80q, not one of none, setuid and namespace", name)
}

func (s Sandbox) String() string {
	if s == NoSandbox {
		return "none"
	}
	return string(s)
}
