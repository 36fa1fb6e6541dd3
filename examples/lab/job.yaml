# Takes 300 samples through two steps each, and merges the results. One sample is bad.
#
#     examples/lab/make-samples.sh
#     job=$(gangway submit examples/lab/job.yaml); gangway wait $job
#     gangway status $job --failed
#     gangway logs $job --item samples/S042.fasta
#     sed -i 's/?//' examples/lab/samples/S042.fasta
#     gangway retry $job; gangway output $job
name: lab
on_failure: continue
stages:
  - name: clean
    each: {glob: samples/*.fasta}
    run: |
      awk '/^>/ { next }
           /[^ACGTNacgtn]/ { print FILENAME ", line " NR ": not a base" > "/dev/stderr"; exit 1 }
           { gsub(/[Nn]/, ""); print toupper($0) }' "$GANGWAY_ITEM"

  # Each task starts as soon as its own sample is clean.
  - name: measure
    from: clean
    partition: forward
    after: {stage: clean, each: true}
    run: |
      awk -v sample="$(basename "$GANGWAY_ITEM" .fasta)" '
        { bases += length; gc += gsub(/[GC]/, "") }
        END { printf "%s,%d,%.3f\n", sample, bases, gc / bases }'

  - name: merge
    from: measure
    run: echo sample,bases,gc; cat
