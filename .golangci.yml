version: "2"

run:
  tests: true
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      - linters: [errcheck]
        source: '^\s*defer .*\.Close\(\)'

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
