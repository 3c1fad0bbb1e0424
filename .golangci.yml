version: "2"
run:
  tests: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - usetesting
  settings:
    # A folder imports only from its own layer and those below it; CONTRIBUTING.md has the map.
    depguard:
      rules:
        testkit:
          files: ["!$test", "!${config-path}/internal/testkit/**"]
          deny: [{pkg: github.com/ambit-mesh/ambit/internal/testkit, desc: only tests may import it}]
        load-tests:
          files: ["${config-path}/bench/**", "!$test"]
          deny:
            - {pkg: github.com/ambit-mesh/ambit/internal/cli, desc: a higher layer}
        laboratory:
          files: ["${config-path}/internal/lab/**", "!$test"]
          deny:
            - {pkg: github.com/ambit-mesh/ambit/internal/cli, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/bench, desc: a higher layer}
        running-parts:
          files: ["${config-path}/internal/replica/**", "${config-path}/agent/**", "!$test"]
          deny:
            - {pkg: github.com/ambit-mesh/ambit/internal/cli, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/bench, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/internal/lab, desc: a higher layer}
        answers:
          files: ["${config-path}/internal/analysis/**", "!$test"]
          deny:
            - {pkg: github.com/ambit-mesh/ambit/internal/cli, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/bench, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/internal/lab, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/internal/replica, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/agent, desc: a higher layer}
        pipeline:
          files: ["${config-path}/watcher/**", "${config-path}/pushgen/**", "${config-path}/cache/**", "${config-path}/server/**", "${config-path}/client/**", "!$test"]
          deny:
            - {pkg: github.com/ambit-mesh/ambit/internal/cli, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/bench, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/internal/lab, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/internal/replica, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/agent, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/internal/analysis, desc: a higher layer}
        ground:
          files: ["${config-path}/proto/**", "${config-path}/internal/base/**", "!$test"]
          deny:
            - {pkg: github.com/ambit-mesh/ambit/internal/cli, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/bench, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/internal/lab, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/internal/replica, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/agent, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/internal/analysis, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/watcher, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/pushgen, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/cache, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/server, desc: a higher layer}
            - {pkg: github.com/ambit-mesh/ambit/client, desc: a higher layer}
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: strict
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/ambit-mesh/ambit]
