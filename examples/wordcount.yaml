# Counts words. The three stages run at once and stream, on two vcores.
name: wordcount
mode: pipelined
fallback_after: 30s         # not placed by then: run it as blocking
stages:
  - name: words
    input: books/*.txt      # cut at line ends, and fed to the tasks' stdin
    tasks: 2
    run: tr -cs A-Za-z '\n' | tr A-Z a-z | sed '/^$/d'
  - name: counts
    from: words             # that stage's stdout is this one's stdin
    partition: hash         # equal lines go to the same task
    tasks: 2
    run: sort | uniq -c
  - name: top
    from: counts
    run: sort -k1,1rn -k2 | sed -n 1,10p   # `head` would cut `sort` off, which is a failure
