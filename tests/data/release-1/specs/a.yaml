tests:
  - {name: passes, run: echo fine}
  - {name: fails, each: device, run: "test {{ device }} = 0"}
  - {name: skipped, run: "true", skip: not yet}
  - {name: hangs, run: [sh, -c, 'test -z "$HANG" || { touch "$HANG"; sleep 60; }'], inherit_env: HANG}
