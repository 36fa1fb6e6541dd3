# Twenty independent tasks, each counting the primes in its own range, and then their sum.
name: primes
stages:
  - name: count
    tasks: 20
    pausable: true          # they make way for a starved gang, and lose no work
    retries: 1
    time_limit: 10m
    env: {STEP: 5000}
    run: seq $((GANGWAY_TASK * STEP + 1)) $(((GANGWAY_TASK + 1) * STEP)) | factor | awk 'NF == 2' | wc -l
  - name: sum
    from: count
    run: awk '{ primes += $1 } END { print primes, "primes below 100000" }'
