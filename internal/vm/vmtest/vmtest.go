// Package vmtest gives tests a real kernel to run in QEMU.
package vmtest

import (
	"context"
	"sync"
	"testing"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/vm"
)

var defaultKernel = sync.OnceValues(func() (*kernel.Kernel, error) {
	return kernel.Build(context.Background(), kernel.Spec{}, nil)
})

// Config returns the configuration of one VM with the default kernel, which is built unless it is
// cached. It skips the test under -short, and fails it if a tool is missing.
func Config(t testing.TB) vm.Config {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a VM")
	}
	cfg := vm.Config{Count: 1, IsReport: finding.IsReport}
	err := cfg.Complete()
	if err == nil {
		cfg.Kernel, err = defaultKernel()
	}
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}
