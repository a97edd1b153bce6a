# make demo, make fuzz and make test install what they need; the other targets need only Go and a C compiler.

DURATION ?= 10m

export CGO_ENABLED = 0
# The property tests draw the same cases each time. With 0 they draw new ones.
export RAPID_SEED ?= 1

# The steps of a target depend on those before them.
.NOTPARALLEL:
.PHONY: build setup kernel demo fuzz test short lint

build:
	go build -o bin/quern ./cmd/quern

setup:
	scripts/setup.sh

kernel: setup build
	bin/quern kernel build

demo: setup build
	@echo "Finding a planted bug, once the kernel is built. A first build takes 10 to 20 minutes on two cores."
	scripts/demo.sh

fuzz: setup build
	@echo "Fuzzing for $(DURATION), once the kernel is built. A first build takes 10 to 20 minutes on two cores."
	bin/quern kernel build
	bin/quern fuzz --duration $(DURATION)

# One package at a time, since the tests of each start VMs on every core.
test: setup lint kernel
	scripts/setup.sh test
	go test -p 1 -timeout 3h ./...

short:
	go test -short ./...

lint:
	scripts/lint.sh
