package guest

import (
	"regexp"
	"strconv"
	"sync"
)

func executorFile(name string) string {
	text, err := sources.ReadFile("executor/" + name)
	if err != nil {
		panic(err) // it is embedded
	}
	return string(text)
}

// Shared returns the C that the executor and the C reproducers share: the set-up and the
// pseudo-calls. Each file comes after those that it uses.
func Shared() []string {
	names := []string{"setup.h", "devices.h", "pseudo_process.h", "pseudo_net.h", "pseudo_uring.h", "pseudo_image.h", "pseudo_bluetooth.h", "pseudo_bpf.h"}
	for i, name := range names {
		names[i] = executorFile(name)
	}
	return names
}

// PseudoCall is one that the executor has.
type PseudoCall struct {
	// Index is its place in the executor's list.
	Index     int
	Arguments int
}

// PseudoCalls returns them by name. The result is shared.
var PseudoCalls = sync.OnceValue(func() map[string]PseudoCall {
	calls := map[string]PseudoCall{}
	for i, m := range regexp.MustCompile(`X\((syz_\w+), (\d)\)`).FindAllStringSubmatch(executorFile("pseudo.h"), -1) {
		arguments, _ := strconv.Atoi(m[2]) // one digit
		calls[m[1]] = PseudoCall{i, arguments}
	}
	return calls
})

// Devices returns the network devices that are made when a program names them, in the executor's order.
// The result is shared.
var Devices = sync.OnceValue(func() []string {
	var names []string
	for _, m := range regexp.MustCompile(`(?m)^\t\{ "(\w+)", `).FindAllStringSubmatch(executorFile("devices.h"), -1) {
		names = append(names, m[1])
	}
	return names
})
